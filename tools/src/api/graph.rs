//! Loops, dominators and liveness.

use std::rc::Rc;

use regraft_ir::Register;

use super::code::RegisterSet;
use super::{Block, Instruction, Procedure};
use crate::engine::Graphs;

/// A cycle of blocks.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// for found in program.procedure("main")?.loops() {
///     assert!(found.blocks().contains(&found.header()) && found.depth() >= 1);
/// }
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop<'p> {
    header: Block<'p>,
}

impl<'p> Loop<'p> {
    /// The block that each round starts with.
    pub fn header(self) -> Block<'p> {
        self.header
    }

    /// 1 for a loop that is in no other.
    pub fn depth(self) -> u32 {
        self.header.procedure.graphs().loops().depth(self.header.id)
    }

    /// Its blocks, with those of the loops inside it.
    pub fn blocks(self) -> Vec<Block<'p>> {
        let graphs = self.header.procedure.graphs();
        self.header.procedure.blocks().filter(|block| graphs.loops().contains(self.header.id, block.id)).collect()
    }
}

impl<'p> Procedure<'p> {
    fn graphs(self) -> Rc<Graphs> {
        self.component.state_mut().graphs_of(self.id)
    }

    /// Its loops, inner ones too.
    pub fn loops(self) -> Vec<Loop<'p>> {
        let graphs = self.graphs();
        self.blocks().filter(|block| graphs.loops().is_header(block.id)).map(|header| Loop { header }).collect()
    }
}

impl<'p> Block<'p> {
    /// The blocks of its procedure that can run next.
    pub fn successors(self) -> Vec<Self> {
        self.procedure.graphs().flow.successors(self.id).iter().map(|&id| self.procedure.handle(id)).collect()
    }

    /// The blocks of its procedure that can run just before it.
    pub fn predecessors(self) -> Vec<Self> {
        self.procedure.graphs().flow.predecessors(self.id).iter().map(|&id| self.procedure.handle(id)).collect()
    }

    /// The nearest other block that lies on every path to this one.
    pub fn immediate_dominator(self) -> Option<Self> {
        self.procedure.graphs().dominators().immediate(self.id).map(|id| self.procedure.handle(id))
    }

    /// Whether every path to `other` passes this block. A block dominates itself.
    pub fn dominates(self, other: Self) -> bool {
        self.procedure == other.procedure && self.procedure.graphs().dominators().dominates(self.id, other.id)
    }

    /// The innermost loop that it is in.
    pub fn innermost_loop(self) -> Option<Loop<'p>> {
        let found = self.procedure.graphs().loops().innermost(self.id)?;
        Some(Loop { header: self.procedure.handle(found.header) })
    }

    /// The registers and flags whose value may still be needed at its start. Any other may be overwritten there.
    pub fn live_in(self) -> RegisterSet {
        RegisterSet::from_ir(self.live_at(0))
    }

    /// The same at its end.
    pub fn live_out(self) -> RegisterSet {
        RegisterSet::from_ir(self.live_at(self.instructions().len()))
    }

    /// Whether its start is [in an exclusive pair](Instruction::is_in_exclusive_pair).
    pub fn is_in_exclusive_pair(self) -> bool {
        self.procedure.has_exclusive_pairs() && self.live_at(0).contains(Register::MONITOR)
    }

    fn live_at(self, position: usize) -> regraft_ir::RegisterSet {
        self.procedure.component.state_mut().live_at(self.procedure.id, self.id, position)
    }
}

impl Instruction<'_> {
    /// The registers and flags whose value may still be needed just before it.
    pub fn live_before(self) -> RegisterSet {
        RegisterSet::from_ir(self.live_at(0))
    }

    /// The same just after it.
    pub fn live_after(self) -> RegisterSet {
        RegisterSet::from_ir(self.live_at(1))
    }

    /// Whether it comes after one of AArch64's exclusive loads, and no later than the store. A probe before it could
    /// make that store fail for ever, so a procedure with such a probe is skipped.
    pub fn is_in_exclusive_pair(self) -> bool {
        self.procedure.has_exclusive_pairs() && self.live_at(0).contains(Register::MONITOR)
    }

    fn live_at(self, offset: usize) -> regraft_ir::RegisterSet {
        self.locate().map_or(regraft_ir::RegisterSet::ALL, |(block, position)| block.live_at(position + offset))
    }
}
