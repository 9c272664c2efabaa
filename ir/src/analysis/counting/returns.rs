//! Which calls return exactly once, so that as much control comes back from them as goes in.

use crate::analysis::{CallGraph, Returns, returns_to_caller};
use crate::{Arena, BlockId, Body, Component, Flow, ImportId, Memory, Procedure, ProcedureId, Target};
use rayon::prelude::*;

pub struct Callees {
    import_returns_once: Arena<ImportId, bool>,
    may_not_return_once: Arena<ProcedureId, bool>,
}

impl Callees {
    pub fn new(component: &Component, calls: &CallGraph) -> Self {
        let imports = component.imports.values().iter();
        // Recursion returns once too, but a thread that dies in it would put a count off by the recursion's depth.
        let mut this = Self {
            import_returns_once: imports.map(|import| Returns::of_import(&import.name) == Returns::Once).collect(),
            may_not_return_once: calls.recursive(),
        };
        let procedures = component.procedures.values().par_iter().zip(this.may_not_return_once.values());
        let by_itself =
            procedures.map(|(procedure, &is_recursive)| is_recursive || !this.returns_once_itself(procedure));
        this.may_not_return_once = by_itself.collect::<Vec<_>>().into();
        calls.spread_to_callers(&mut this.may_not_return_once, true);
        this
    }

    /// Whether the call that ends a block returns exactly once.
    pub fn returns_once(&self, body: &Body, block: BlockId) -> bool {
        match (body.flow(block), last_target(body, block)) {
            (Flow::Call, Some(Target::Procedure(id, _))) => !self.may_not_return_once[id],
            (Flow::Call, Some(Target::Import(id))) | (Flow::IndirectCall, Some(Target::ImportSlot(id))) => {
                self.import_returns_once[id]
            }
            _ => false,
        }
    }

    /// Whether a procedure returns once, provided that the procedures which it calls and jumps to do.
    fn returns_once_itself(&self, procedure: &Procedure) -> bool {
        let Some(body) = procedure.lifted_body().filter(|_| procedure.obstacle.is_none()) else { return false };
        body.code_blocks().all(|block| self.ends_plainly(body, block))
            && returns_to_caller(procedure)
            && !takes_return_address(procedure)
    }

    /// Whether control leaves a block exactly once, by a way that is known.
    fn ends_plainly(&self, body: &Body, block: BlockId) -> bool {
        let mut is_plain = match (body.flow(block), last_target(body, block)) {
            (Flow::SystemCall | Flow::Trap, _) => false,
            (Flow::Call | Flow::IndirectCall, _) if body.blocks[block].next.is_none() => false,
            (Flow::Call, Some(Target::Procedure(..))) | (Flow::IndirectJump, Some(Target::Table(_))) => true,
            (Flow::Call | Flow::IndirectCall, _) => self.returns_once(body, block),
            (Flow::IndirectJump, Some(Target::ImportSlot(id))) => self.import_returns_once[id],
            (Flow::IndirectJump, _) => false,
            (Flow::Next | Flow::Jump | Flow::Branch | Flow::Return, _) => true,
        };
        body.for_each_edge(block, |edge| {
            is_plain &= match edge.to {
                Target::Block(_) | Target::Procedure(..) => true,
                Target::Import(id) => self.import_returns_once[id],
                Target::ImportSlot(_) | Target::Data(..) | Target::Table(_) => false,
            };
        });
        is_plain
    }
}

fn last_target(body: &Body, block: BlockId) -> Option<Target> {
    body.target(body.terminator(block)?)
}

/// A `setjmp` without a system call in it looks like any leaf, except that it starts by saving its return address.
fn takes_return_address(procedure: &Procedure) -> bool {
    let body = procedure.body();
    let convention = body.architecture.convention();
    let stack = convention.stack_pointer;
    let first_block = body.entries.first().map_or(&[][..], |&entry| body.instructions(entry));
    for &id in first_block.iter().filter(|&&id| body.instruction(id).flow == Flow::Next) {
        let effects = body.instruction(id).effects;
        let takes_it = match convention.link {
            Some(link) => effects.reads.contains(link) && !effects.reads.contains(stack),
            None if effects.reads_memory && effects.reads.contains(stack) => {
                effects.writes.contains(stack)
                    || procedure.operation(id).accessed_memory() == Some(Memory::at(stack, 0))
            }
            None => false,
        };
        if takes_it || effects.writes.contains(stack) {
            return takes_it;
        }
    }
    false
}
