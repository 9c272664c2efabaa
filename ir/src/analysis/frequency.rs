//! A guess, from the shape of the code alone, at how often each block runs. Only speed may depend on it.

use super::{FlowGraph, Loops};
use crate::{Arena, BlockId, Body, EdgeKind, Flow, Target};

const ROUNDS_OF_A_LOOP: f32 = 6.0;
/// Keeps deep nests finite.
const CEILING: f32 = 1e12;

pub struct Frequencies {
    /// Runs for each entry of the procedure.
    blocks: Arena<BlockId, f32>,
    /// For a block that ends in a branch, how likely that is taken.
    taken: Arena<BlockId, f32>,
}

impl Frequencies {
    pub fn new(body: &Body, flow: &FlowGraph, loops: &Loops) -> Self {
        let count = flow.block_count();
        // Blocks from which control never gets out of the procedure in the ordinary way: error paths.
        let mut is_dead_end = Arena::<BlockId, bool>::filled(count, false);
        for &block in flow.reverse_postorder().iter().rev() {
            let mut has_way_on = matches!(body.flow(block), Flow::Return | Flow::IndirectJump);
            body.for_each_edge(block, |edge| {
                has_way_on |= edge.kind != EdgeKind::Exception
                    && !body.is_unexpected(block, edge)
                    && !edge.to.block().is_some_and(|to| is_dead_end[to]);
            });
            is_dead_end[block] = !has_way_on;
        }

        let mut this = Self { blocks: Arena::filled(count, 0.0), taken: Arena::filled(count, 0.0) };
        for (position, &root) in flow.roots().iter().enumerate() {
            this.blocks[root] += if position == 0 { 1.0 } else { 0.01 };
        }
        for &block in flow.reverse_postorder() {
            if loops.is_header(block) {
                this.blocks[block] = (this.blocks[block] * ROUNDS_OF_A_LOOP).min(CEILING);
            }
            if body.flow(block) == Flow::Branch {
                let weight = |to: Option<Target>| match to.and_then(Target::block) {
                    None => 0.05,
                    Some(to) if is_dead_end[to] => 0.01,
                    Some(to) if loops.depth(to) < loops.depth(block) => 1.0 / (ROUNDS_OF_A_LOOP - 1.0),
                    Some(_) => 1.0,
                };
                // Compilers make the likelier way the one that runs on, unless the other closes a loop.
                let to = body.terminator(block).and_then(|last| body.target(last));
                let goes_back = to.and_then(Target::block).is_some_and(|to| loops.is_back_edge(block, to));
                let taken = weight(to) * if goes_back { 1.5 } else { 0.5 };
                this.taken[block] = taken / (taken + weight(body.blocks[block].next));
            }
            let ways = flow.successors(block).len() as f32;
            if body.flow(block) == Flow::IndirectJump {
                for &to in flow.successors(block).iter().filter(|&&to| !loops.is_back_edge(block, to)) {
                    this.blocks[to] += this.blocks[block] / ways;
                }
                continue;
            }
            body.for_each_edge(block, |edge| {
                if let Some(to) = edge.to.block().filter(|&to| !loops.is_back_edge(block, to)) {
                    this.blocks[to] += this.edge(body, block, edge.kind);
                }
            });
        }
        this
    }

    pub fn block(&self, block: BlockId) -> f32 {
        self.blocks[block]
    }

    /// How often an edge is followed. For a table, how often any of its edges is.
    pub fn edge(&self, body: &Body, from: BlockId, kind: EdgeKind) -> f32 {
        self.blocks[from]
            * match (kind, body.flow(from)) {
                (EdgeKind::Taken, Flow::Branch) => self.taken[from],
                (EdgeKind::Next, Flow::Branch) => 1.0 - self.taken[from],
                (EdgeKind::Exception, _) | (_, Flow::Trap) => 0.001,
                _ => 1.0,
            }
    }
}
