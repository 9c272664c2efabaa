//! A program file or a library, with all that a tool can ask of it.

use std::cell::{Ref, RefCell, RefMut};
use std::path::PathBuf;

use regraft_ir::{Address, Builder, Change, Contents, Id, OperatingSystem, Operation, ProcedureId};
use regraft_writer::Binding;

use super::code::{Register, RegisterSet};
use super::linkage::ImportKind;
use super::{Architecture, Code, Data, Export, Import, Object, Procedure, Program, Target};
use crate::engine::{ComponentState, selection, signature};
use crate::error::{Error, Result, bail, ensure};
use crate::text::formats;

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
    pub(super) state: &'p RefCell<ComponentState>,
}

impl<'p> Component<'p> {
    pub(crate) fn state(self) -> Ref<'p, ComponentState> {
        self.state.borrow()
    }

    pub(crate) fn state_mut(self) -> RefMut<'p, ComponentState> {
        self.state.borrow_mut()
    }

    pub(crate) fn ir_architecture(self) -> regraft_ir::Architecture {
        self.state().input.component.architecture
    }

    pub(crate) fn handle(self, id: ProcedureId) -> Procedure<'p> {
        Procedure { component: self, id }
    }

    /// The program that it is part of.
    pub fn program(self) -> &'p Program {
        self.program
    }

    /// The file that it was read from.
    pub fn path(self) -> PathBuf {
        self.state().input.component.path.clone()
    }

    /// Its instruction set.
    pub fn architecture(self) -> Architecture {
        Architecture::from_ir(self.ir_architecture())
    }

    /// The addresses of its image, as its file states them.
    pub fn span(self) -> std::ops::Range<Address> {
        let image = self.state().input.component.image();
        image.start..image.end
    }

    /// A hash of its file, which tells builds apart.
    pub fn file_hash(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.state().input.bytes)
    }

    /// Its chosen procedures, in address order.
    pub fn procedures(self) -> impl ExactSizeIterator<Item = Procedure<'p>> {
        self.state().chosen.clone().into_iter().map(move |id| self.handle(id))
    }

    /// All of its procedures, chosen or not. Added ones come last.
    pub fn all_procedures(self) -> impl ExactSizeIterator<Item = Procedure<'p>> {
        self.state().input.component.procedures.ids().map(move |id| self.handle(id))
    }

    /// Like [`Program::procedure`], in this component alone.
    pub fn procedure(self, name: &str) -> Result<Procedure<'p>> {
        self.program.state.procedure_in(self.state, name).map(|found| self.program.handle(found))
    }

    /// The procedures whose name, symbol or alias matches a glob, chosen or not. If some have exactly that name, as
    /// `f(char*)` may, they alone match.
    pub fn procedures_matching(self, pattern: &str) -> Vec<Procedure<'p>> {
        let state = self.state();
        let all = selection::candidates(state.input.component.procedures.values());
        selection::matches(&all, pattern).into_iter().map(|index| self.handle(ProcedureId::new(index))).collect()
    }

    /// The procedure that holds an address of the original file.
    pub fn procedure_at(self, address: Address) -> Option<Procedure<'p>> {
        self.state().procedure_at(address).map(|id| self.handle(id))
    }

    /// Like [`Program::move_procedures`], for these alone.
    pub fn move_procedures(self, procedures: impl IntoIterator<Item = Procedure<'p>>) -> Result<()> {
        let ids = procedures.into_iter().map(|procedure| self.own(procedure)).collect::<Result<_>>()?;
        self.state_mut().move_procedures(ids, self.program.setup());
        Ok(())
    }

    /// Writes these procedures first, in this order, if they are moved. The others follow in their old order.
    pub fn order_procedures(self, order: impl IntoIterator<Item = Procedure<'p>>) -> Result<()> {
        let order = order.into_iter().map(|procedure| self.own(procedure)).collect::<Result<_>>()?;
        self.state_mut().input.component.changes.order = order;
        Ok(())
    }

    /// Whether it has a table of source lines, in its own file or in a separate debug file.
    pub fn has_source_lines(self) -> bool {
        self.state().lines(&self.program.setup().read_options).is_some()
    }

    /// Stores bytes with this component's results, for the tool's report to read back as
    /// [`ComponentResults::note`](crate::ComponentResults::note).
    pub fn set_note(self, note: Vec<u8>) {
        self.state_mut().requests.note = note;
    }

    pub(crate) fn own(self, procedure: Procedure<'p>) -> Result<ProcedureId> {
        if procedure.component == self {
            return Ok(procedure.id);
        }
        Err(Error::invalid(format!("'{}' is not in {}: import it", procedure.name(), self.path().display())))
    }
}

/// New code.
impl<'p> Component<'p> {
    /// Adds a procedure that starts with this code. [More blocks](crate::Block::add_block) can follow.
    pub fn add_procedure(self, name: &str, code: Code<'p>) -> Result<Procedure<'p>> {
        let mut builder = Builder::new(self.ir_architecture());
        builder.emit(Operation::BranchTarget, None);
        let procedure = self.handle(self.state_mut().add_procedure(name, builder.finish()));
        // Nothing refers to it yet, so it need not be written if its code is refused.
        let discard = |_: &Error| self.state_mut().input.component.procedures[procedure.id].change = Change::None;
        procedure.entry().append(code).inspect_err(discard).map(|()| procedure)
    }

    /// Its general registers, without the stack pointer. New code can use those that are not
    /// [live](crate::Instruction::live_before).
    pub fn general_registers(self) -> RegisterSet {
        self.ir_architecture().general_registers().map(Register::from_ir).collect()
    }

    /// The registers that hold a call's first integer and pointer arguments.
    pub fn argument_registers(self) -> Vec<Register> {
        self.state().input.component.convention().arguments.iter().copied().map(Register::from_ir).collect()
    }

    /// The register that holds an integer or pointer result.
    pub fn result_register(self) -> Register {
        Register::from_ir(self.state().input.component.convention().results[0])
    }

    /// The stack pointer.
    pub fn stack_register(self) -> Register {
        Register::from_ir(self.state().input.component.convention().stack_pointer)
    }

    /// The register to push before a procedure's first call: that aligns the stack on x86-64, and keeps the return
    /// address on AArch64.
    pub fn frame_register(self) -> Register {
        let convention = self.state().input.component.convention();
        Register::from_ir(convention.link.unwrap_or(convention.frame_pointer))
    }
}

/// Data.
impl<'p> Component<'p> {
    /// Its data blocks: the original ones in address order, and then the added ones.
    pub fn data_blocks(self) -> impl ExactSizeIterator<Item = Data<'p>> {
        self.state().input.component.data.ids().map(move |id| Data { component: self, id })
    }

    /// The data block with this name, such as `.rodata`.
    pub fn data(self, name: &str) -> Result<Data<'p>> {
        let found = self.data_blocks().find(|data| &*data.ir().name == name);
        found.ok_or_else(|| Error::not_found(format!("{self:?} has no data block named '{name}'")))
    }

    /// The data block that holds an address of the original file, and the offset there.
    pub fn data_at(self, address: Address) -> Option<(Data<'p>, usize)> {
        match self.state().input.component.original_target(address)? {
            regraft_ir::Target::Data(id, offset) => Some((Data { component: self, id }, offset as usize)),
            _ => None,
        }
    }

    /// Adds writable data, aligned to 16 bytes.
    pub fn add_data(self, name: &str, bytes: &[u8]) -> Data<'p> {
        let contents = Contents::Variable { bytes: bytes.to_vec(), pointers: Vec::new() };
        Data { component: self, id: self.state_mut().add_data(name, contents) }
    }

    /// Adds read-only data, aligned to 16 bytes.
    pub fn add_constant(self, name: &str, bytes: &[u8]) -> Data<'p> {
        Data { component: self, id: self.state_mut().add_data(name, Contents::Constant(bytes.to_vec())) }
    }
}

/// Imports and exports.
impl<'p> Component<'p> {
    /// Its imports, the added ones last.
    pub fn imports(self) -> impl ExactSizeIterator<Item = Import<'p>> {
        let state = self.state();
        let component = &state.input.component;
        let added = (0..component.changes.added_imports.len())
            .filter(|&index| !component.changes.added_imports[index].library.is_empty());
        let original = component.imports.ids().map(ImportKind::Original);
        let stored = (0..state.stored_imports().len()).map(ImportKind::Stored);
        let kinds = original.chain(stored).chain(added.map(ImportKind::Added));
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
        let index = self.state_mut().add_import(library, symbol, self.program.setup())?;
        Ok(Import { component: self, kind: ImportKind::Added(index) })
    }

    /// Exports a procedure or some data from a Windows file. The symbol `#12` stands for an ordinal without a name.
    /// [`exports`](Self::exports) lists only the original ones. An ELF file takes no new export.
    pub fn add_export(self, symbol: &str, of: impl Into<Target<'p>>) -> Result<()> {
        let target = of.into().to_pointer(self)?;
        let added = self.state_mut().add_export(symbol, target);
        added.map_err(|why| Error::invalid(format!("{self:?} cannot export {symbol:?}: {why}")))
    }

    /// Its exports.
    pub fn exports(self) -> impl ExactSizeIterator<Item = Export<'p>> {
        (0..self.state().input.component.exports.len()).map(move |index| Export { component: self, index })
    }

    /// The export with this symbol.
    pub fn export(self, symbol: &str) -> Result<Export<'p>> {
        let found = self.exports().find(|export| export.name() == symbol);
        found.ok_or_else(|| Error::not_found(format!("{self:?} does not export '{symbol}'")))
    }
}

/// Translation to the other instruction set.
impl<'p> Component<'p> {
    /// States what a procedure or an import takes and gives, for translation: `scale({f32, f32}, i16) -> f64`.
    pub fn set_signature(self, text: &str) -> Result<()> {
        let (name, signature) = signature::parse(text).map_err(|why| Error::invalid(format!("{text}: {why}")))?;
        let mut procedures = self.procedures_matching(&name);
        // A compiler's copy has other parameters.
        procedures.retain(|it| name.contains(['.', '*']) || selection::copied_function(&it.ir().raw_name()).is_none());
        if procedures.is_empty() && self.import(&name).is_err() {
            bail!(NotFound, "no procedure or import is named '{name}'");
        }
        let stated = &mut self.state_mut().translation;
        stated.signatures.extend(procedures.iter().map(|procedure| (procedure.id, signature.clone())));
        stated.import_signatures.insert(name.into(), signature);
        Ok(())
    }

    /// Vouches that its procedures, its imports and its calls through pointers pass only scalars where they have no
    /// signature: integers of up to 64 bits, pointers, and up to eight floats. Otherwise such code is not translated.
    pub fn assume_scalars(self) {
        self.state_mut().translation.assumes_scalars = true;
    }

    /// Lets translations of its x86-64 code go without the fences that order plain loads and stores between threads.
    pub fn relax_memory_order(self) {
        self.state_mut().translation.relaxes_order = true;
    }

    /// Writes some of its procedures for the other instruction set, with all that they call and the data that they use.
    ///
    /// ```
    /// use regraft::{Architecture, Program};
    ///
    /// let zlib = Program::open("/lib/x86_64-linux-gnu/libz.so.1")?;
    /// let crc32 = zlib.procedure("crc32")?;
    /// crc32.set_architecture(Architecture::Aarch64);
    /// crc32.component().set_signature("crc32(u64, ptr, u32) -> u64")?;
    /// let object = crc32.component().object(&[crc32])?;
    /// assert!(object.bytes().starts_with(b"\x7fELF") && object.procedure_count() > 1);
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn object(self, procedures: &[Procedure<'p>]) -> Result<Object> {
        let first = procedures.first().ok_or_else(|| Error::invalid("an object needs a procedure"))?;
        let ids = self.ids_for(procedures, first.architecture()?)?;
        let state = self.state();
        let translation = state.translate(ids.clone(), first.architecture()?.to_ir(), self.program.setup())?;
        Ok(Object {
            bytes: state.write_object(&ids, &translation)?,
            procedure_count: translation.translated,
            warnings: state.assumptions(&translation),
            imports: translation.component.imports.values().iter().map(|import| import.name.to_string()).collect(),
        })
    }

    /// Adds procedures of a component of the other instruction set, once they have been given this one's, with all
    /// that they call and a copy of the data that they use. Gives the new procedures, which follow the C convention.
    ///
    /// Their imports become this component's own, or else are looked up by the loader. What would be an object's
    /// [warnings](Object::warnings) is logged as warnings.
    pub fn adopt(self, procedures: &[Procedure<'_>]) -> Result<Vec<Procedure<'p>>> {
        let Some(first) = procedures.first() else { return Ok(Vec::new()) };
        match self.state().input.component.os {
            OperatingSystem::Linux => {}
            OperatingSystem::Windows => bail!(Invalid, "{self:?} cannot adopt code that was written for Linux"),
        }
        let (source, ids) = (first.component, first.component.ids_for(procedures, self.architecture())?);
        let translation = source.state().translate(ids, self.ir_architecture(), source.program.setup())?;
        source.state().assumptions(&translation).iter().for_each(|warning| log::warn!("{warning}"));
        let imports = translation.component.imports.values().iter();
        let bindings = imports.map(|import| self.binding(&import.name)).collect::<Result<Vec<_>>>()?;
        let mut state = self.state_mut();
        (state.cache.calls, state.is_room_checked) = (None, false);
        let entries = translation.add_to(&mut state.input.component, &bindings, None);
        drop(state);
        let entries = entries.map_err(|error| source.state().untranslatable(error))?;
        Ok(entries.into_iter().map(|id| self.handle(id)).collect())
    }

    /// What an import of adopted code stands for here.
    fn binding(self, name: &str) -> Result<Binding> {
        let own = self.state().input.component.procedure_named(name);
        let library = match name {
            "__stack_chk_guard" => "ld-linux-aarch64.so.1",
            _ if regraft_writer::is_mathematical(name) => "libm.so.6",
            _ => "libc.so.6",
        };
        let import = match (self.import(name), own) {
            (Ok(import), _) => import,
            (Err(_), Some(id)) => return Ok(Binding::At(regraft_ir::Target::Procedure(id, 0))),
            (Err(_), None) => self.add_import(library, name)?,
        };
        Ok(import.stub().map_or_else(|| Binding::Slot(import.slot()), Binding::At))
    }

    /// The ids of some of its procedures, which must all have been given this instruction set.
    fn ids_for(self, procedures: &[Procedure<'p>], target: Architecture) -> Result<Vec<ProcedureId>> {
        let id = |&procedure: &Procedure<'p>| {
            let (own, name) = (procedure.architecture()?, procedure.name());
            ensure!(own == target, Invalid, "'{name}' is for {own}, and cannot run together with code for {target}");
            self.own(procedure)
        };
        procedures.iter().map(id).collect()
    }
}

identified_by!(Component<'_>, |it| std::ptr::from_ref(it.state));

formats!(Debug for Component<'_>, |it, f| write!(f, "{:?}", it.path()));
