//! Making procedures.

use regraft_ir::{Builder, Operation};

use super::Code;
use crate::api::code::{Register, RegisterSet};
use crate::{Block, Component, Error, Procedure, Result};

/// A procedure's copy, with the map between their blocks.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let xmalloc = program.procedure("xmalloc")?;
/// let copy = xmalloc.copy("xmalloc_again")?;
/// assert_eq!(copy.to_copy(xmalloc.entry()), Some(copy.procedure().entry()));
/// assert_eq!(copy.to_original(copy.procedure().entry()), Some(xmalloc.entry()));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ProcedureCopy<'p> {
    original: Procedure<'p>,
    copy: Procedure<'p>,
    /// A block and its copy have one id, which is below this.
    blocks: usize,
}

impl<'p> ProcedureCopy<'p> {
    /// The new procedure.
    pub fn procedure(self) -> Procedure<'p> {
        self.copy
    }

    /// The copy of one of the original's blocks.
    pub fn to_copy(self, block: Block<'p>) -> Option<Block<'p>> {
        (block.procedure == self.original && block.index() < self.blocks).then(|| self.copy.handle(block.id))
    }

    /// The block that one of the copy's was made from.
    pub fn to_original(self, block: Block<'p>) -> Option<Block<'p>> {
        (block.procedure == self.copy && block.index() < self.blocks).then(|| self.original.handle(block.id))
    }
}

impl<'p> Procedure<'p> {
    /// Adds a procedure with the same code, and without its probes. Nothing calls that yet.
    pub fn copy(self, name: &str) -> Result<ProcedureCopy<'p>> {
        let copy = match &self.ir().obstacle {
            // Only the original needs a jump.
            None | Some(regraft_ir::Obstacle::NoRoom(_)) => self.ir().copy(name),
            Some(obstacle) => return Err(self.component.unit().unmovable(self.id, obstacle)),
        };
        if self.ir().entries.iter().any(|entry| entry.exposure == regraft_ir::Exposure::Label) {
            return Err(Error::invalid(format!(
                "cannot copy '{self:?}': its computed jumps would lead to the original"
            )));
        }
        if self.ir().body().address_dependencies.iter().any(|tie| tie.bound().next().is_some()) {
            return Err(Error::invalid(format!("cannot copy '{self:?}': it depends on the addresses of its own code")));
        }
        let blocks = copy.body().blocks.len();
        let id = self.component.unit_mut().push_procedure(copy);
        Ok(ProcedureCopy { original: self, copy: self.component.handle(id), blocks })
    }
}

impl<'p> Component<'p> {
    /// Adds a procedure that starts with this code. [More blocks](Block::add_block) can follow.
    pub fn add_procedure(self, name: &str, code: Code<'p>) -> Result<Procedure<'p>> {
        let mut builder = Builder::new(self.ir_architecture());
        builder.emit(Operation::BranchTarget, None);
        let procedure = self.handle(self.unit_mut().add_procedure(name, builder.finish()));
        procedure.entry().append(code).inspect_err(|_| procedure.discard()).map(|()| procedure)
    }

    /// Its general registers, without the stack pointer. New code can use those that are not
    /// [live](crate::Instruction::live_before).
    pub fn general_registers(self) -> RegisterSet {
        self.ir_architecture().general_registers().map(Register::from_ir).collect()
    }

    /// The registers that hold a call's first integer and pointer arguments.
    pub fn argument_registers(self) -> Vec<Register> {
        self.unit().input.component.convention().arguments.iter().copied().map(Register::from_ir).collect()
    }

    /// The register that holds an integer or pointer result.
    pub fn result_register(self) -> Register {
        Register::from_ir(self.unit().input.component.convention().results[0])
    }

    /// The stack pointer.
    pub fn stack_register(self) -> Register {
        Register::from_ir(self.unit().input.component.convention().stack_pointer)
    }

    /// The register to push before a procedure's first call: that aligns the stack on x86-64, and keeps the return
    /// address on AArch64.
    pub fn frame_register(self) -> Register {
        let convention = self.unit().input.component.convention();
        Register::from_ir(convention.link.unwrap_or(convention.frame_pointer))
    }
}

impl Procedure<'_> {
    /// Keeps an added procedure that nothing refers to from being written.
    fn discard(self) {
        self.component.unit_mut().input.component.procedures[self.id].change = regraft_ir::Change::None;
    }
}
