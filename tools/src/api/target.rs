//! What code and data can refer to.

use regraft_injector::ProcessAddress;
use regraft_ir::{Id, ProcedureId, Target as Ir};

use super::linkage::ImportKind;
use super::{Block, Component, Data, Import, Procedure};
use crate::error::{Error, Result, bail, ensure};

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

converts!(<'p> From<Block<'p>> for Target<'p>, |block| Self::Block(block));
converts!(<'p> From<Procedure<'p>> for Target<'p>, |procedure| Self::Procedure(procedure));
converts!(<'p> From<Import<'p>> for Target<'p>, |import| Self::Import(import));
converts!(<'p> From<Data<'p>> for Target<'p>, |data| Self::Data(data, 0));
converts!(<'p> From<ProcessAddress> for Target<'p>, |address| Self::Address(address));

impl<'p> Target<'p> {
    /// The target as a component's procedure `from` must name it.
    pub(super) fn to_ir(self, component: Component<'p>, from: Option<ProcedureId>) -> Result<Ir> {
        Ok(match self {
            Self::Block(block) if Some(component.own(block.procedure)?) == from => Ir::Block(block.id),
            Self::Block(block) => {
                let (id, known) = (block.procedure.id, block.procedure.ir().entries.len());
                Ir::Procedure(id, component.state_mut().edit(id)?.entry_to(block.id, known))
            }
            Self::Procedure(procedure) => Ir::Procedure(component.own(procedure)?, 0),
            Self::Data(data, offset) if data.component == component => {
                Ir::Data(data.id, offset.try_into().map_err(|_| Error::invalid(format!("{self:?} is too far")))?)
            }
            Self::Import(import) if import.component == component => import.stub().unwrap_or_else(|| {
                let (name, slot) = (import.name(), import.slot());
                component.state_mut().stub_through(&name, slot)
            }),
            Self::Address(address) if component.program.setup().is_live() => component.state_mut().stub_to(address.0),
            Self::Address(_) => bail!(Invalid, "an address is a target only in a running process"),
            Self::Data(..) | Self::Import(_) => bail!(Invalid, "{self:?} is not in {component:?}"),
        })
    }

    /// The target as a pointer that the program may keep. One to original code has the value that it always had.
    pub(super) fn to_pointer(self, component: Component<'p>) -> Result<Ir> {
        let target = self.to_ir(component, None)?;
        let component = &component.state().input.component;
        let original = match target {
            Ir::Procedure(id, 0) if component.procedures[id].has_unknown_callers() => {
                component.original_address(target).and_then(|address| component.original_target(address))
            }
            _ => None,
        };
        Ok(original.unwrap_or(target))
    }

    /// The target as the new destination of calls.
    pub(super) fn to_callee(self, component: Component<'p>) -> Result<Ir> {
        ensure!(!matches!(self, Self::Data(..) | Self::Block(_)), Invalid, "{self:?} cannot be called");
        self.to_ir(component, None)
    }

    /// `None` for a block or a table, which only its own procedure can name.
    pub(super) fn from_ir(target: Ir, component: Component<'p>) -> Option<Self> {
        Some(match target {
            Ir::Procedure(id, 0) => component.handle(id).into(),
            Ir::Procedure(id, entry) => (*component.handle(id).entries().get(entry as usize)?).into(),
            Ir::Import(id) | Ir::ImportSlot(id) => Self::Import(Import { component, kind: ImportKind::Original(id) }),
            Ir::Data(id, offset) => Self::Data(Data { component, id }, offset.into()),
            Ir::Block(_) | Ir::Table(_) => return None,
        })
    }

    /// The reverse of [`to_pointer`](Self::to_pointer).
    pub(super) fn from_pointer(target: Ir, component: Component<'p>) -> Option<Self> {
        let procedure = {
            let component = &component.state().input.component;
            // Added procedures come last, and have no span.
            let is_before = |it: &regraft_ir::Procedure, address| !it.span.is_empty() && it.span.start < address;
            component.original_address(target).and_then(|address| {
                let index = component.procedures.values().partition_point(|it| is_before(it, address));
                (component.procedures.values().get(index)?.span.start == address).then(|| ProcedureId::new(index))
            })
        };
        Self::from_ir(procedure.map_or(target, |id| Ir::Procedure(id, 0)), component)
    }
}
