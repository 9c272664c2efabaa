//! Imports and exports.

use regraft_ir::{Address, ImportId};

use super::{Component, Procedure};
use crate::error::{Error, Result};
use crate::text::formats;

/// A name that the loader looks up in other components.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let bash = program.main_component();
/// assert!(!bash.import("getpid")?.is_added());
/// assert!(bash.add_import("libz.so.1", "zlibVersion")?.is_added());
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Import<'p> {
    pub(crate) component: Component<'p>,
    pub(super) kind: ImportKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ImportKind {
    Original(ImportId),
    /// Only data points at it.
    Stored(usize),
    Added(usize),
}

/// A name that other components can import.
///
/// ```
/// let zlib = regraft::Program::open("/lib/x86_64-linux-gnu/libz.so.1")?;
/// assert_eq!(zlib.main_component().export("crc32")?.procedure(), Some(zlib.procedure("crc32")?));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Export<'p> {
    pub(crate) component: Component<'p>,
    pub(super) index: usize,
}

impl<'p> Import<'p> {
    /// The word that the loader fills in.
    pub(crate) fn slot(self) -> regraft_ir::Target {
        match self.kind {
            ImportKind::Original(id) => regraft_ir::Target::ImportSlot(id),
            ImportKind::Stored(_) => {
                let name = self.name();
                regraft_ir::Target::Data(self.component.state_mut().import_slot("", &name), 0)
            }
            ImportKind::Added(index) => {
                regraft_ir::Target::Data(self.component.state().input.component.changes.added_imports[index].slot, 0)
            }
        }
    }

    pub(crate) fn stub(self) -> Option<regraft_ir::Target> {
        let ImportKind::Original(id) = self.kind else { return None };
        self.component.state().input.component.imports[id].stub.map(|_| regraft_ir::Target::Import(id))
    }

    /// The component that imports it.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its symbol.
    pub fn name(self) -> String {
        let state = self.component.state();
        let component = &state.input.component;
        match self.kind {
            ImportKind::Original(id) => component.imports[id].name.to_string(),
            ImportKind::Stored(index) => state.stored_imports()[index].clone(),
            ImportKind::Added(index) => component.changes.added_imports[index].name.to_string(),
        }
    }

    /// Whether a tool added it.
    pub fn is_added(self) -> bool {
        matches!(self.kind, ImportKind::Added(_))
    }
}

impl<'p> Export<'p> {
    /// The component that exports it.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its symbol.
    pub fn name(self) -> String {
        self.component.state().input.component.exports[self.index].name.to_string()
    }

    /// Its address in the original file.
    pub fn address(self) -> Address {
        self.component.state().input.component.exports[self.index].address
    }

    /// The procedure that it names, unless it is a variable. An ifunc names one only in a process: the one in use.
    pub fn procedure(self) -> Option<Procedure<'p>> {
        self.try_procedure().ok()
    }

    pub(crate) fn try_procedure(self) -> Result<Procedure<'p>> {
        let Component { program, state } = self.component;
        let found = program.state.procedure_of_export(state, self.index)?;
        found.map(|found| program.handle(found)).ok_or_else(|| Error::invalid(format!("{self:?} is not a procedure")))
    }
}

formats!(Debug for Import<'_>, |it, f| write!(f, "import {:?}", it.name()));
formats!(Debug for Export<'_>, |it, f| write!(f, "export {:?}", it.name()));
