//! What code and data can refer to.

use regraft_ir::{Architecture, Builder, Id, Memory, Operation, ProcedureId, Register};

use super::{Block, Component, Data, Import, Procedure};
use crate::{Error, ProcessAddress, Result};

/// What an instruction calls, jumps to or takes the address of. Each kind converts with `into`.
///
/// ```
/// use regraft::prelude::*;
///
/// let program = Program::open("/usr/bin/bash")?;
/// let mut targets = program.procedure("xmalloc")?.instructions().filter_map(Instruction::target);
/// assert!(targets.any(|target| matches!(target, Target::Import(import) if import.name() == "malloc")));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target<'p> {
    /// A block of any procedure in the component.
    Block(Block<'p>),
    /// A procedure of the component.
    Procedure(Procedure<'p>),
    /// A procedure of another component.
    Import(Import<'p>),
    /// A data block, and an offset from its start.
    Data(Data<'p>, i64),
    /// Code at this address, in a running process.
    Address(ProcessAddress),
}

macro_rules! conversions {
    ($($type:ty, |$value:ident| $target:expr;)*) => {$(
        impl<'p> From<$type> for Target<'p> {
            fn from($value: $type) -> Self {
                $target
            }
        }
    )*};
}

conversions! {
    Block<'p>, |block| Self::Block(block);
    Procedure<'p>, |procedure| Self::Procedure(procedure);
    Import<'p>, |import| Self::Import(import);
    Data<'p>, |data| Self::Data(data, 0);
    ProcessAddress, |address| Self::Address(address);
}

/// The register that the linker's own stubs jump through.
fn stub_register(architecture: Architecture) -> Register {
    Register::general(match architecture {
        Architecture::X86_64 => 11,
        Architecture::Aarch64 => 16,
    })
}

impl<'p> Component<'p> {
    /// The target as the procedure `from` must name it.
    pub(crate) fn lower(self, target: Target<'p>, from: Option<ProcedureId>) -> Result<regraft_ir::Target> {
        use regraft_ir::Target as Lowered;
        let foreign = || Error::invalid(format!("{target:?} is not in {self:?}"));
        Ok(match target {
            Target::Block(block) if Some(self.own(block.procedure)?) == from => Lowered::Block(block.id),
            Target::Block(block) => {
                let (id, known) = (block.procedure.id, block.procedure.ir().entries.len());
                Lowered::Procedure(id, self.unit_mut().edit(id)?.entry_to(block.id, known))
            }
            Target::Procedure(procedure) => Lowered::Procedure(self.own(procedure)?, 0),
            Target::Data(data, offset) if data.component == self => {
                Lowered::Data(data.id, offset.try_into().map_err(|_| Error::invalid(format!("{target:?} is too far")))?)
            }
            Target::Import(import) if import.component == self => {
                let load = |to: Register| Operation::Move { width: WORD, to: to.into(), from: Memory::TARGET.into() };
                import.stub().unwrap_or_else(|| self.stub(&import.name(), load, Some(import.slot())))
            }
            Target::Address(ProcessAddress(address)) if self.program.setup.is_live => {
                let load = |to: Register| Operation::Move { width: WORD, to: to.into(), from: (address as i64).into() };
                self.stub(&format!("{address:#x}"), load, None)
            }
            Target::Address(_) => return Err(Error::invalid("an address is a target only in a running process")),
            Target::Data(..) | Target::Import(_) => return Err(foreign()),
        })
    }

    /// The target as a pointer that the program may keep. One to original code has the value that it always had.
    pub(crate) fn lower_pointer(self, target: Target<'p>) -> Result<regraft_ir::Target> {
        let lowered = self.lower(target, None)?;
        let component = &self.unit().input.component;
        let original = match lowered {
            regraft_ir::Target::Procedure(id, 0) if component.procedures[id].has_unknown_callers() => {
                component.original_address(lowered).and_then(|address| component.original_target(address))
            }
            _ => None,
        };
        Ok(original.unwrap_or(lowered))
    }

    fn raise(self, target: regraft_ir::Target) -> Option<Target<'p>> {
        use regraft_ir::Target as Lowered;
        Some(match target {
            Lowered::Procedure(id, 0) => self.handle(id).into(),
            Lowered::Procedure(id, entry) => (*self.handle(id).entries().get(entry as usize)?).into(),
            Lowered::Import(id) | Lowered::ImportSlot(id) => Import::original(self, id).into(),
            Lowered::Data(id, offset) => Target::Data(Data { component: self, id }, offset.into()),
            Lowered::Block(_) | Lowered::Table(_) => return None,
        })
    }

    /// The reverse of [`lower_pointer`](Self::lower_pointer).
    pub(crate) fn raise_pointer(self, target: regraft_ir::Target) -> Option<Target<'p>> {
        let procedure = {
            let component = &self.unit().input.component;
            // Added procedures come last, and have no span.
            let is_before = |it: &regraft_ir::Procedure, address| !it.span.is_empty() && it.span.start < address;
            component.original_address(target).and_then(|address| {
                let index = component.procedures.values().partition_point(|it| is_before(it, address));
                (component.procedures.values().get(index)?.span.start == address).then(|| ProcedureId::new(index))
            })
        };
        self.raise(procedure.map_or(target, |id| regraft_ir::Target::Procedure(id, 0)))
    }

    /// A procedure that jumps to the address which `load` gets.
    fn stub(
        self,
        name: &str,
        load: impl Fn(Register) -> Operation,
        slot: Option<regraft_ir::Target>,
    ) -> regraft_ir::Target {
        let (architecture, mut unit) = (self.ir_architecture(), self.unit_mut());
        let (register, key) = (stub_register(architecture), (format!("{name}@regraft"), slot));
        let id = unit.stubs.get(&key).copied().unwrap_or_else(|| {
            let mut code = Builder::new(architecture);
            code.emit(Operation::BranchTarget, None);
            code.emit(load(register), slot);
            code.emit(Operation::IndirectJump(register.into()), None);
            unit.add_procedure(&key.0, code.finish())
        });
        unit.stubs.insert(key, id);
        regraft_ir::Target::Procedure(id, 0)
    }
}

const WORD: regraft_ir::Width = regraft_ir::Width::W64;

impl<'p> Procedure<'p> {
    /// A target of this procedure's IR as a tool sees it.
    pub(crate) fn raise(self, target: regraft_ir::Target) -> Option<Target<'p>> {
        target.block().map_or_else(|| self.component.raise(target), |id| Some(self.handle(id).into()))
    }
}
