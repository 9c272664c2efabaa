//! A program file or a library.

use std::cell::{Ref, RefCell, RefMut};
use std::fmt;
use std::path::PathBuf;

use regraft_ir::{Address, Id, ProcedureId};

use super::{Procedure, Program, Unit};
use crate::engine::selection::{self, Choosable};
use crate::{Architecture, Error, Result};

/// A program file or a library.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let bash = program.main_component();
/// let main = bash.procedure("main")?;
/// assert_eq!(bash.procedure_at(main.address().unwrap() + 1), Some(main));
/// assert!(bash.procedures_matching("xmall*").contains(&bash.procedure("xmalloc")?));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Component<'p> {
    pub(crate) program: &'p Program,
    pub(super) unit: &'p RefCell<Unit>,
}

impl<'p> Component<'p> {
    pub(crate) fn unit(self) -> Ref<'p, Unit> {
        self.unit.borrow()
    }

    pub(crate) fn unit_mut(self) -> RefMut<'p, Unit> {
        self.unit.borrow_mut()
    }

    /// Its place among the program's members.
    pub(crate) fn index(self) -> usize {
        self.program.members.iter().position(|member| member.holds(self.unit)).expect("it is a member")
    }

    pub(crate) fn ir_architecture(self) -> regraft_ir::Architecture {
        self.unit().input.component.architecture
    }

    pub(crate) fn handle(self, id: ProcedureId) -> Procedure<'p> {
        Procedure { component: self, id }
    }

    pub(super) fn lift_chosen(self) {
        let unit = self.unit();
        unit.input.component.lift(&unit.chosen);
    }

    /// The program that it is part of.
    pub fn program(self) -> &'p Program {
        self.program
    }

    /// The file that it was read from.
    pub fn path(self) -> PathBuf {
        self.unit().input.component.path.clone()
    }

    /// Its instruction set.
    pub fn architecture(self) -> Architecture {
        Architecture::from_ir(self.ir_architecture())
    }

    /// The addresses of its image, as its file states them.
    pub fn span(self) -> std::ops::Range<Address> {
        let image = self.unit().input.component.image();
        image.start..image.end
    }

    /// A hash of its file, which tells builds apart.
    pub fn file_hash(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.unit().input.bytes)
    }

    /// Its chosen procedures, in address order.
    pub fn procedures(self) -> impl ExactSizeIterator<Item = Procedure<'p>> {
        self.unit().chosen.clone().into_iter().map(move |id| self.handle(id))
    }

    /// All of its procedures, chosen or not. Added ones come last.
    pub fn all_procedures(self) -> impl ExactSizeIterator<Item = Procedure<'p>> {
        self.unit().input.component.procedures.ids().map(move |id| self.handle(id))
    }

    /// The procedures whose name, symbol or alias matches a glob, chosen or not. If some have exactly that name, as
    /// `f(char*)` may, they alone match.
    pub fn procedures_matching(self, pattern: &str) -> Vec<Procedure<'p>> {
        let unit = self.unit();
        let all: Vec<_> = unit.input.component.procedures.values().iter().collect();
        selection::matches(&all, pattern).into_iter().map(|index| self.handle(ProcedureId::new(index))).collect()
    }

    /// The procedure that holds an address of the original file.
    pub fn procedure_at(self, address: Address) -> Option<Procedure<'p>> {
        let unit = self.unit();
        let mut procedures = unit.input.component.procedures.iter().filter(|(_, procedure)| !procedure.span.is_empty());
        procedures.find(|(_, procedure)| procedure.holds(address)).map(|(id, _)| self.handle(id))
    }

    /// Like [`Program::move_procedures`], for these alone.
    pub fn move_procedures(self, procedures: impl IntoIterator<Item = Procedure<'p>>) -> Result<()> {
        let ids = procedures.into_iter().map(|procedure| self.own(procedure)).collect::<Result<_>>()?;
        self.move_all(ids);
        Ok(())
    }

    pub(super) fn move_all(self, ids: Vec<ProcedureId>) {
        let unit = &mut *self.unit_mut();
        // One that must not be skipped is reported when the program is written.
        ids.into_iter().for_each(|id| _ = unit.touch(id));
        (self.program.setup.settle)(&mut unit.input);
        unit.input.component.lift(&unit.input.component.moved().collect::<Vec<_>>());
    }

    /// Writes these procedures first, in this order, if they are moved. The others follow in their old order.
    pub fn order_procedures(self, order: impl IntoIterator<Item = Procedure<'p>>) -> Result<()> {
        let order = order.into_iter().map(|procedure| self.own(procedure)).collect::<Result<_>>()?;
        self.unit_mut().input.component.changes.order = order;
        Ok(())
    }

    pub(crate) fn own(self, procedure: Procedure<'p>) -> Result<ProcedureId> {
        if procedure.component == self {
            return Ok(procedure.id);
        }
        Err(Error::invalid(format!("'{}' is not in {}: import it", procedure.name(), self.path().display())))
    }
}

impl PartialEq for Component<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.unit, other.unit)
    }
}

impl Eq for Component<'_> {}

impl std::hash::Hash for Component<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.unit, state);
    }
}

impl fmt::Debug for Component<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().fmt(f)
    }
}
