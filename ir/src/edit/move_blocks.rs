//! Moving blocks to another procedure. They still run in the frame of the one that they came from.

use std::collections::{HashMap, HashSet};

use crate::{Block, BlockId, Body, Component, Flow, Id, Procedure, ProcedureId, Target};

/// Gives the new id of each block. The two procedures differ, and neither has an obstacle.
pub fn move_blocks(component: &mut Component, blocks: &[BlockId], from: ProcedureId, to: ProcedureId) -> Vec<BlockId> {
    let [source, destination] =
        component.procedures.values_mut().get_disjoint_mut([from.index(), to.index()]).expect("the procedures differ");
    let (own_entries, their_entries) = (source.entries.len(), destination.entries.len());
    let new = destination.edit().expect("it has no obstacle");
    let mut moved = HashMap::new();
    for &block in blocks {
        let frame = new.adopt_frame(source.body(), source.body().blocks[block].frame);
        moved.entry(block).or_insert_with(|| new.push_block(Block::added(frame)));
    }

    let (mut frames, mut done) = (HashMap::new(), HashSet::new());
    for block in blocks.iter().copied().filter(|&id| done.insert(id)) {
        let translate = |source: &mut Procedure, target: Option<Target>| match target? {
            Target::Block(id) => Some(moved.get(&id).map(|&id| Target::Block(id)).unwrap_or_else(|| {
                Target::Procedure(from, source.edit().expect("it has no obstacle").entry_to(id, own_entries))
            })),
            other => Some(other),
        };
        for id in source.body().instructions(block).to_vec() {
            let (target, frame) = (source.body().target(id), source.body().instruction(id).frame);
            let target = translate(source, target);
            let frame = *frames.entry(frame).or_insert_with(|| new.adopt_frame(source.body(), frame));
            let copy = new.adopt(source, id, target, frame);
            new.append(moved[&block], copy);
        }
        let next = source.body().blocks[block].next;
        new.blocks[moved[&block]].next = translate(source, next);
    }
    let old = source.edit().expect("it has no obstacle");
    let ways = blocks.iter().map(|&block| (block, Target::Procedure(to, new.entry_to(moved[&block], their_entries))));
    forward(old, &ways.collect());
    blocks.iter().map(|block| moved[block]).collect()
}

/// Empties blocks, and makes what led to each lead to its new place. One stays, as a jump, only where an entry or a
/// table names it.
fn forward(body: &mut Body, ways: &HashMap<BlockId, Target>) {
    let onward = |target: Option<Target>| ways.get(&target?.block()?).copied();
    for block in body.layout.clone() {
        if let Some(&way) = ways.get(&block) {
            for position in (body.first_position(block)..body.instructions(block).len()).rev() {
                body.remove(block, position);
            }
            body.blocks[block].next = Some(way);
            continue;
        }
        // A call comes back to code of its own procedure, which has the mark that `longjmp` may need.
        if let Some(way) = onward(body.blocks[block].next).filter(|_| !body.flow(block).is_call()) {
            body.blocks[block].next = Some(way);
        }
        let last = body.terminator(block).filter(|_| matches!(body.flow(block), Flow::Jump | Flow::Branch));
        if let Some((last, way)) = last.and_then(|last| Some((last, onward(body.target(last))?))) {
            body.retarget(last, way);
        }
    }
    let mut named: Vec<BlockId> = body.entries.clone();
    body.code_blocks().for_each(|block| body.for_each_edge(block, |edge| named.extend(edge.to.block())));
    named.sort_unstable();
    body.layout.retain(|block| !ways.contains_key(block) || named.binary_search(block).is_ok());
}
