//! Adding imports and exports, and the stubs through which added code reaches other components.

use regraft_ir::{AddedImport, Builder, Contents, DataId, Format, Memory, Operand, Operation, Target, Width};
use regraft_reader::DynamicTables;

use super::libraries::Importer;
use super::{ComponentState, Setup, WORD};
use crate::error::{Result, ensure};

impl ComponentState {
    /// Gives its index among the added imports. For a file, it gets the version that a linker would have chosen.
    pub fn add_import(&mut self, library: &str, symbol: &str, setup: &Setup) -> Result<usize> {
        let is_name = |name: &str| !name.is_empty() && !name.contains('\0');
        ensure!(is_name(library) && is_name(symbol), Invalid, "{symbol:?} from {library:?} cannot be imported");
        let version = match DynamicTables::parse(&self.input.bytes).filter(|_| !setup.is_live()) {
            Some(tables) => Importer { path: &self.input.component.path, tables }.version(library, symbol)?,
            None => None,
        };
        let count = self.input.component.changes.added_imports.len();
        let index = self.add_unversioned_import(library, symbol);
        let changes = &mut self.input.component.changes;
        // It may have been added before.
        let new_slot = changes.added_imports.get(count).map(|import| import.slot);
        changes.elf.needed_versions.extend(new_slot.zip(version));
        Ok(index)
    }

    fn add_unversioned_import(&mut self, library: &str, symbol: &str) -> usize {
        let is_same = |import: &AddedImport| (&*import.library, &*import.name) == (library, symbol);
        self.input.component.changes.added_imports.iter().position(is_same).unwrap_or_else(|| {
            let slot = self.add_data(symbol, Contents::Zeroed(WORD as u64));
            let imports = &mut self.input.component.changes.added_imports;
            imports.push(AddedImport { library: library.into(), name: symbol.into(), slot });
            imports.len() - 1
        })
    }

    /// An added word in which the loader stores a symbol's address. `library` is empty for one that is imported already.
    pub fn import_slot(&mut self, library: &str, symbol: &str) -> DataId {
        let index = self.add_unversioned_import(library, symbol);
        self.input.component.changes.added_imports[index].slot
    }

    pub fn add_export(&mut self, symbol: &str, target: Target) -> Result<(), &'static str> {
        let component = &mut self.input.component;
        let added = match component.format {
            Format::Elf => return Err("only Windows files take new exports"),
            Format::Pe => &mut component.changes.pe.added_exports,
        };
        if symbol.is_empty() || symbol.contains('\0') {
            return Err("that is not a name");
        }
        if component.exports.iter().map(|it| &it.name).chain(added.iter().map(|it| &it.0)).any(|it| &**it == symbol) {
            return Err("it does so already");
        }
        added.push((symbol.into(), target));
        Ok(())
    }

    /// A procedure that jumps to the address in an import's slot.
    pub fn stub_through(&mut self, name: &str, slot: Target) -> Target {
        self.stub(name, Memory::TARGET.into(), Some(slot))
    }

    /// A procedure that jumps to an address of the process.
    pub fn stub_to(&mut self, address: u64) -> Target {
        self.stub(&format!("{address:#x}"), (address as i64).into(), None)
    }

    fn stub(&mut self, name: &str, from: Operand, slot: Option<Target>) -> Target {
        let (architecture, key) = (self.input.component.architecture, (format!("{name}@regraft"), slot));
        if let Some(&(_, id)) = self.stubs.iter().find(|(known, _)| *known == key) {
            return Target::Procedure(id, 0);
        }
        let (mut code, to) = (Builder::new(architecture), architecture.idioms().stub_register.into());
        code.emit(Operation::BranchTarget, None);
        code.emit(Operation::Move { width: Width::W64, to, from }, slot);
        code.emit(Operation::IndirectJump(to), None);
        let id = self.add_procedure(&key.0, code.finish());
        self.stubs.push((key, id));
        Target::Procedure(id, 0)
    }
}
