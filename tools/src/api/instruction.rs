//! Looking at an instruction.

use std::fmt;

use regraft_ir::{Address, BlockId, InstructionId, SharedEffects};

use super::{Block, Procedure, Target};
use crate::api::code::{Flow, Operation, RegisterSet};
use crate::error::{Error, Result};
use crate::text::formats;

/// One machine instruction.
///
/// ```
/// use regraft::code::{Flow, Operation};
///
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let call = program.procedure("xmalloc")?.instructions().find(|it| it.flow() == Flow::Call).unwrap();
/// assert_eq!(call.operation(), Operation::Call);
/// assert_eq!(call.block().unwrap().terminator(), Some(call));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Instruction<'p> {
    pub(crate) procedure: Procedure<'p>,
    pub(crate) id: InstructionId,
    /// Where it was when this handle was made.
    pub(crate) last_block: BlockId,
}

impl<'p> Instruction<'p> {
    pub(crate) fn new(block: Block<'p>, id: InstructionId) -> Self {
        Self { procedure: block.procedure, id, last_block: block.id }
    }

    /// Its block, and its position there.
    pub(crate) fn locate(self) -> Result<(Block<'p>, usize)> {
        let found = self.procedure.body().find(self.id, self.last_block);
        let (block, position) =
            found.ok_or_else(|| Error::invalid(format!("{} has been removed from '{:?}'", self.id, self.procedure)))?;
        Ok((self.procedure.handle(block), position))
    }

    pub(crate) fn ir_operation(self) -> regraft_ir::Operation {
        self.procedure.ir().operation(self.id)
    }

    pub(crate) fn ir_flow(self) -> regraft_ir::Flow {
        self.procedure.body().instruction(self.id).flow
    }

    fn effects(self) -> SharedEffects {
        self.procedure.body().instruction(self.id).effects
    }

    /// The procedure that it is in.
    pub fn procedure(self) -> Procedure<'p> {
        self.procedure
    }

    /// The block that it is in, unless it has been removed.
    pub fn block(self) -> Option<Block<'p>> {
        Some(self.locate().ok()?.0)
    }

    /// Its address in the original file, or that of the instruction which it replaces or copies.
    pub fn address(self) -> Option<Address> {
        let body = self.procedure.body();
        body.original_bytes(self.id).map(|bytes| bytes.start).or_else(|| body.encoding(self.id)?.address)
    }

    /// Whether a tool inserted it.
    pub fn is_added(self) -> bool {
        self.procedure.body().original_bytes(self.id).is_none()
    }

    /// What it does, in terms that fit every instruction set. An uncommon one is [`Operation::Native`].
    pub fn operation(self) -> Operation {
        Operation::of(self.ir_operation())
    }

    /// Where control goes after it.
    pub fn flow(self) -> Flow {
        Flow::from_ir(self.ir_flow())
    }

    /// What it calls, jumps to or has as a memory operand, if it names that directly. On AArch64 an address is often
    /// made in two steps, and then the first names only its page.
    pub fn target(self) -> Option<Target<'p>> {
        let target = self.procedure.body().target(self.id)?;
        let block = target.block().map(|id| self.procedure.handle(id).into());
        block.or_else(|| Target::from_ir(target, self.procedure.component))
    }

    /// The registers and flags that it reads. For a call, what the callee does is left out.
    pub fn reads(self) -> RegisterSet {
        RegisterSet::from_ir(self.effects().reads)
    }

    /// The registers and flags that it may change.
    pub fn writes(self) -> RegisterSet {
        RegisterSet::from_ir(self.effects().writes)
    }

    /// Whether it may read memory.
    pub fn reads_memory(self) -> bool {
        self.effects().reads_memory
    }

    /// Whether it may write memory.
    pub fn writes_memory(self) -> bool {
        self.effects().writes_memory
    }
}

identified_by!(Instruction<'_>, |it| (it.procedure, it.id));

impl fmt::Debug for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}` ")?;
        self.address().map_or(Ok(()), |address| write!(f, "at {address} "))?;
        write!(f, "in '{:?}'", self.procedure)
    }
}

formats!(Display for Instruction<'_>, |it, f| f.write_str(&it.procedure.print(|printer| printer.instruction(it.id))));
