//! Imports and exports.

use std::fmt;

use regraft_ir::{AddedImport, Address, Contents, ImportId};
use regraft_reader::DynamicTables;

use super::{Component, Procedure};
use crate::engine::libraries::Importer;
use crate::{Error, Result};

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
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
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
    index: usize,
}

impl<'p> Component<'p> {
    /// Its imports, the added ones last.
    pub fn imports(self) -> impl ExactSizeIterator<Item = Import<'p>> {
        let unit = self.unit();
        let component = &unit.input.component;
        let added = (0..component.changes.added_imports.len())
            .filter(|&index| !component.changes.added_imports[index].library.is_empty());
        let kinds =
            component.imports.ids().map(Kind::Original).chain((0..unit.stored_imports().len()).map(Kind::Stored));
        let kinds = kinds.chain(added.map(Kind::Added));
        Vec::from_iter(kinds).into_iter().map(move |kind| Import { component: self, kind })
    }

    /// The import with this symbol.
    pub fn import(self, symbol: &str) -> Result<Import<'p>> {
        // A name can have two slots. The one with a stub is the one that is called.
        let named = self.imports().filter(|import| import.name() == symbol);
        let found = named.min_by_key(|import| import.stub().is_none());
        found.ok_or_else(|| Error::not_found(format!("{self:?} does not import '{symbol}'")))
    }

    /// Imports a symbol from a library, which the component then needs. The loader finds the library as it finds any
    /// other, so `library` may be a base name, a path, or a path that starts with `$ORIGIN/`. On Windows it is a DLL's name,
    /// and the symbol `#12` stands for an ordinal.
    ///
    /// The symbol has the default version of that library, unless it is written as `name@VERSION`. For a file, regraft
    /// reads the library to learn that, and fails if the loader would take the name from somewhere else.
    pub fn add_import(self, library: &str, symbol: &str) -> Result<Import<'p>> {
        if [library, symbol].iter().any(|name| name.is_empty() || name.contains('\0')) {
            return Err(Error::invalid(format!("{symbol:?} from {library:?} cannot be imported")));
        }
        let version = {
            let (input, is_file) = (&self.unit().input, !self.program.setup.is_live);
            let importer =
                DynamicTables::parse(&input.bytes).map(|tables| Importer { path: &input.component.path, tables });
            importer.filter(|_| is_file).map(|importer| importer.version(library, symbol)).transpose()?.flatten()
        };
        let count = self.unit().input.component.changes.added_imports.len();
        let import = self.add_unversioned_import(library, symbol);
        let component = &mut self.unit_mut().input.component;
        // It may have been added before.
        let new_slot = component.changes.added_imports.get(count).map(|import| import.slot);
        component.changes.elf.needed_versions.extend(new_slot.zip(version));
        Ok(import)
    }

    pub(crate) fn add_unversioned_import(self, library: &str, symbol: &str) -> Import<'p> {
        let is_same = |import: &AddedImport| (&*import.library, &*import.name) == (library, symbol);
        let known = self.unit().input.component.changes.added_imports.iter().position(is_same);
        let index = known.unwrap_or_else(|| {
            let slot = self.add_contents(symbol, Contents::Zeroed(8)).id;
            let imports = &mut self.unit_mut().input.component.changes.added_imports;
            imports.push(AddedImport { library: library.into(), name: symbol.into(), slot });
            imports.len() - 1
        });
        Import { component: self, kind: Kind::Added(index) }
    }

    /// Exports a procedure or some data from a Windows file. The symbol `#12` stands for an ordinal without a name.
    /// [`exports`](Self::exports) lists only the original ones. An ELF file takes no new export.
    pub fn add_export(self, symbol: &str, of: impl Into<crate::Target<'p>>) -> Result<()> {
        let (target, refused) =
            (self.lower_pointer(of.into())?, |why| Error::invalid(format!("{self:?} cannot export {symbol:?}: {why}")));
        if self.unit().input.component.os != regraft_ir::OperatingSystem::Windows {
            return Err(refused("only Windows files take new exports"));
        }
        if symbol.is_empty() || symbol.contains('\0') {
            return Err(refused("that is not a name"));
        }
        if self.export(symbol).is_ok()
            || self.unit().input.component.changes.pe.added_exports.iter().any(|(it, _)| &**it == symbol)
        {
            return Err(refused("it does so already"));
        }
        self.unit_mut().input.component.changes.pe.added_exports.push((symbol.into(), target));
        Ok(())
    }

    /// Its exports.
    pub fn exports(self) -> impl ExactSizeIterator<Item = Export<'p>> {
        (0..self.unit().input.component.exports.len()).map(move |index| Export { component: self, index })
    }

    /// The export with this symbol.
    pub fn export(self, symbol: &str) -> Result<Export<'p>> {
        let found = self.exports().find(|export| export.name() == symbol);
        found.ok_or_else(|| Error::not_found(format!("{self:?} does not export '{symbol}'")))
    }
}

impl<'p> Import<'p> {
    pub(super) fn original(component: Component<'p>, id: ImportId) -> Self {
        Self { component, kind: Kind::Original(id) }
    }

    /// The word that the loader fills in.
    pub(crate) fn slot(self) -> regraft_ir::Target {
        match self.kind {
            Kind::Original(id) => regraft_ir::Target::ImportSlot(id),
            Kind::Stored(_) => self.component.add_unversioned_import("", &self.name()).slot(),
            Kind::Added(index) => {
                regraft_ir::Target::Data(self.component.unit().input.component.changes.added_imports[index].slot, 0)
            }
        }
    }

    pub(crate) fn stub(self) -> Option<regraft_ir::Target> {
        let Kind::Original(id) = self.kind else { return None };
        self.component.unit().input.component.imports[id].stub.map(|_| regraft_ir::Target::Import(id))
    }

    /// The component that imports it.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its symbol.
    pub fn name(self) -> String {
        let unit = self.component.unit();
        let component = &unit.input.component;
        match self.kind {
            Kind::Original(id) => component.imports[id].name.to_string(),
            Kind::Stored(index) => unit.stored_imports()[index].clone(),
            Kind::Added(index) => component.changes.added_imports[index].name.to_string(),
        }
    }

    /// Whether a tool added it.
    pub fn is_added(self) -> bool {
        matches!(self.kind, Kind::Added(_))
    }
}

impl<'p> Export<'p> {
    /// The component that exports it.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its symbol.
    pub fn name(self) -> String {
        self.component.unit().input.component.exports[self.index].name.to_string()
    }

    /// Its address in the original file.
    pub fn address(self) -> Address {
        self.component.unit().input.component.exports[self.index].address
    }

    /// The procedure that it names, unless it is a variable. An ifunc names one only in a process: the one in use.
    pub fn procedure(self) -> Option<Procedure<'p>> {
        self.try_procedure().ok()
    }

    pub(crate) fn try_procedure(self) -> Result<Procedure<'p>> {
        if self.component.is_resolver(self.address()) {
            return self.component.implementation(&self.name(), self.address());
        }
        let procedure = self.component.procedure_from(self.address());
        procedure.ok_or_else(|| Error::invalid(format!("{self:?} is not a procedure")))
    }
}

impl fmt::Debug for Import<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "import {:?}", self.name())
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "export {:?}", self.name())
    }
}
