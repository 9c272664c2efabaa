//! Which calls never come back. What follows one is often unrelated code, with other things in its registers.

use regraft_ir::{BlockId, Body, Cfa, Component, Flow, Operation, ProcedureId, Row, Target};
use rustc_hash::{FxHashMap, FxHashSet};

/// Past these, a call is taken to come back.
const DEEPEST: usize = 24;
const MOST_VISITS: usize = 2000;

#[derive(Default)]
pub struct Returns {
    known: FxHashMap<ProcedureId, bool>,
    /// The procedures that are being asked about, which are taken not to return until they are seen to.
    open: Vec<ProcedureId>,
    visits: usize,
}

impl Returns {
    /// Whether control may come back from the call that ends a block.
    pub fn after_call(&mut self, component: &Component, owner: ProcedureId, block: BlockId) -> bool {
        let procedure = &component.procedures[owner];
        let body = procedure.body();
        let (Some(call), Some(Target::Block(next))) = (body.terminator(block), body.blocks[block].next) else {
            return false;
        };
        // A call does not change the frame, so code with another frame is not what it returns to.
        let mut following = run_from(body, next).flat_map(|block| body.instructions(block));
        let following = following.find(|&&id| procedure.operation(id) != Operation::Nothing);
        let row = |id| body.row(body.instruction(id).frame);
        following.is_some_and(|&id| row(id).zip(row(call)).is_none_or(|(after, before)| is_same_frame(before, after)))
            && match (body.flow(block), body.target(call)) {
                (Flow::Call, Some(Target::Procedure(callee, 0))) => self.of(component, callee),
                _ => true,
            }
    }

    fn of(&mut self, component: &Component, id: ProcedureId) -> bool {
        self.visits = if self.open.is_empty() { 0 } else { self.visits + 1 };
        match self.known.get(&id) {
            Some(&returns) => return returns,
            None if self.open.contains(&id) => return false,
            None if self.open.len() > DEEPEST || self.visits > MOST_VISITS => return true,
            None => self.open.push(id),
        }
        let returns = self.finds_way_out(component, id);
        self.open.pop();
        if returns || self.open.is_empty() {
            self.known.insert(id, returns);
        }
        returns
    }

    fn finds_way_out(&mut self, component: &Component, id: ProcedureId) -> bool {
        let body = component.procedures[id].body();
        let (mut pending, mut seen) = (body.entries.clone(), FxHashSet::default());
        while let Some(block) = pending.pop() {
            if body.flow(block) == Flow::Return || body.jumps_anywhere(block) {
                return true;
            }
            if !seen.insert(block) {
                continue;
            }
            let goes_on = !body.flow(block).is_call() || self.after_call(component, id, block);
            let mut leaves = false;
            body.for_each_edge(block, |edge| match edge.to {
                _ if body.is_unexpected(block, edge) || (!goes_on && edge.kind == regraft_ir::EdgeKind::Next) => {}
                Target::Block(next) => pending.push(next),
                Target::Procedure(other, 0) => leaves = leaves || self.of(component, other),
                _ => leaves = true,
            });
            if leaves {
                return true;
            }
        }
        body.entries.is_empty()
    }
}

/// An epilogue may start by finding the same frame from another register.
fn is_same_frame(one: &Row, other: &Row) -> bool {
    let has_moved = matches!((one.cfa, other.cfa), (Cfa::Offset(base, _), Cfa::Offset(same, _)) if base == same && one.cfa != other.cfa);
    one.rules == other.rules && !has_moved
}

/// A block, and those that it runs on into.
fn run_from(body: &Body, block: BlockId) -> impl Iterator<Item = BlockId> {
    std::iter::successors(Some(block), |&block| body.blocks[block].next?.block()).take(body.blocks.len())
}
