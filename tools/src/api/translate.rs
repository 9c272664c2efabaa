//! Giving procedures another instruction set. `docs/translation.md` is the guide.

pub(crate) mod signature;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use regraft_ir::{BlockId, ProcedureId, Signature, Target};
use regraft_writer::{Binding, Request, Translation};

use crate::api::Unit;
use crate::console;
use crate::engine::selection;
use crate::{Architecture, Block, Component, Error, ErrorKind, Procedure, Result, output_file};

/// What a tool has asked of a component's translations.
#[derive(Default)]
pub(crate) struct Wishes {
    /// The blocks that are no longer for the component's own instruction set.
    architectures: HashMap<(ProcedureId, BlockId), Architecture>,
    signatures: HashMap<ProcedureId, Signature>,
    import_signatures: HashMap<Box<str>, Signature>,
    relaxes_order: bool,
    assumes_scalars: bool,
}

/// A component is written for one processor.
pub(crate) fn check_architectures(unit: &Unit) -> Result<()> {
    let Some((&(id, _), other)) = unit.translation.architectures.iter().min_by_key(|&(&place, _)| place) else {
        return Ok(());
    };
    let component = &unit.input.component;
    let (name, path, own) = (unit.name(id), component.path.display(), component.architecture);
    Err(Error::invalid(format!("'{name}' has blocks for {other}, which cannot run in {path} with its code for {own}")))
}

/// A relocatable ELF file, for an ordinary linker. It is made by [`Component::object`].
#[derive(Clone, Debug)]
pub struct Object {
    bytes: Vec<u8>,
    procedure_count: usize,
    imports: Vec<String>,
    warnings: Vec<String>,
}

impl Object {
    /// The file's contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many procedures were translated: those that were asked for, and all that they need.
    pub fn procedure_count(&self) -> usize {
        self.procedure_count
    }

    /// The symbols that a linker must find elsewhere.
    pub fn imports(&self) -> &[String] {
        &self.imports
    }

    /// Where it rests on [`Component::assume_scalars`], in sentences.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the file, whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        output_file::write_data(&self.bytes, path.as_ref()).map_err(|error| Error::new(ErrorKind::Write, error))
    }
}

impl Block<'_> {
    /// The instruction set that it will be written for: its component's, unless it was given another.
    pub fn architecture(self) -> Architecture {
        let component = self.procedure.component;
        let given = component.unit().translation.architectures.get(&(self.procedure.id, self.id)).copied();
        given.unwrap_or_else(|| component.architecture())
    }

    /// Has it written for this instruction set. Its instructions still show what was read.
    ///
    /// All the blocks of a procedure must agree by the time that it is written.
    pub fn set_architecture(self, architecture: Architecture) {
        let (component, place) = (self.procedure.component, (self.procedure.id, self.id));
        let is_own = architecture == component.architecture();
        let given = &mut component.unit_mut().translation.architectures;
        _ = if is_own { given.remove(&place) } else { given.insert(place, architecture) };
    }
}

impl Procedure<'_> {
    /// The instruction set of its blocks. It is an error if they differ, since no processor could run them together.
    pub fn architecture(self) -> Result<Architecture> {
        let first = self.entry().architecture();
        match self.blocks().map(Block::architecture).find(|&other| other != first) {
            Some(other) => Err(Error::invalid(format!("'{}' has blocks for both {first} and {other}", self.name()))),
            None => Ok(first),
        }
    }

    /// Gives all its blocks this instruction set, for [`Component::object`] or [`Component::adopt`].
    pub fn set_architecture(self, architecture: Architecture) {
        self.blocks().for_each(|block| block.set_architecture(architecture));
    }
}

impl<'p> Component<'p> {
    /// States what a procedure or an import takes and gives, for translation: `scale({f32, f32}, i16) -> f64`.
    pub fn set_signature(self, text: &str) -> Result<()> {
        let (name, signature) = signature::parse(text).map_err(|why| Error::invalid(format!("{text}: {why}")))?;
        let mut procedures = self.procedures_matching(&name);
        // A compiler's copy has other parameters.
        procedures.retain(|it| name.contains(['.', '*']) || selection::copied_function(&it.ir().raw_name()).is_none());
        if procedures.is_empty() && self.import(&name).is_err() {
            return Err(Error::not_found(format!("no procedure or import is named '{name}'")));
        }
        let wishes = &mut self.unit_mut().translation;
        wishes.signatures.extend(procedures.iter().map(|procedure| (procedure.id, signature.clone())));
        wishes.import_signatures.insert(name.into(), signature);
        Ok(())
    }

    /// Vouches that its procedures, its imports and its calls through pointers pass only scalars where they have no
    /// signature: integers of up to 64 bits, pointers, and up to eight floats. Otherwise such code is not translated.
    pub fn assume_scalars(self) {
        self.unit_mut().translation.assumes_scalars = true;
    }

    /// Lets translations of its x86-64 code go without the fences that order plain loads and stores between threads.
    pub fn relax_memory_order(self) {
        self.unit_mut().translation.relaxes_order = true;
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
        let translation = self.translate(procedures, first.architecture()?)?;
        let (mut exports, mut taken) = (Vec::new(), HashSet::new());
        for (procedure, &entry) in procedures.iter().zip(&translation.entries) {
            let procedure = procedure.ir();
            for name in procedure.aliases.iter().map(ToString::to_string).chain([procedure.raw_name().into_owned()]) {
                // Static procedures of different source files may share a name.
                let is_first = taken.insert(name.clone());
                exports.push((entry, if is_first { name } else { format!("{name}.{:x}", procedure.address.0) }));
            }
        }
        Ok(Object {
            bytes: regraft_writer::write_object(&translation, &exports)
                .map_err(|error| Error::new(ErrorKind::Write, error))?,
            procedure_count: translation.translated,
            warnings: self.warnings(&translation),
            imports: translation.component.imports.values().iter().map(|import| import.name.to_string()).collect(),
        })
    }

    /// Adds procedures of a component of the other instruction set, once they have been given this one's, with all
    /// that they call and a copy of the data that they use. Gives the new procedures, which follow the C convention.
    ///
    /// Their imports become this component's own, or else are looked up by the loader. What would be an object's
    /// [warnings](Object::warnings) goes to standard error.
    pub fn adopt(self, procedures: &[Procedure<'_>]) -> Result<Vec<Procedure<'p>>> {
        let Some(first) = procedures.first() else { return Ok(Vec::new()) };
        if self.unit().input.component.os != regraft_ir::OperatingSystem::Linux {
            return Err(Error::invalid(format!("{self:?} cannot adopt code that was written for Linux")));
        }
        let translation = first.component.translate(procedures, self.architecture())?;
        first.component.warnings(&translation).iter().for_each(|warning| console::warn(warning));
        let imports = translation.component.imports.values().iter();
        let bindings = imports.map(|import| self.binding(&import.name)).collect::<Result<Vec<_>>>()?;
        let mut unit = self.unit_mut();
        (unit.calls, unit.is_settled) = (None, false);
        let entries = translation.add_to(&mut unit.input.component, &bindings, None);
        Ok(entries
            .map_err(|error| first.component.untranslatable(error))?
            .into_iter()
            .map(|id| self.handle(id))
            .collect())
    }

    fn binding(self, name: &str) -> Result<Binding> {
        let own = self.unit().input.component.procedure_named(name);
        let library = match name {
            "__stack_chk_guard" => "ld-linux-aarch64.so.1",
            _ if regraft_writer::is_mathematical(name) => "libm.so.6",
            _ => "libc.so.6",
        };
        let import = match (self.import(name), own) {
            (Ok(import), _) => import,
            (Err(_), Some(id)) => return Ok(Binding::At(Target::Procedure(id, 0))),
            (Err(_), None) => self.add_import(library, name)?,
        };
        Ok(import.stub().map_or_else(|| Binding::Slot(import.slot()), Binding::At))
    }

    fn translate(self, procedures: &[Procedure<'p>], target: Architecture) -> Result<Translation> {
        let mut ids = Vec::new();
        for &procedure in procedures {
            let own = procedure.architecture()?;
            if own != target {
                let name = procedure.name();
                return Err(Error::invalid(format!(
                    "'{name}' is for {own}, and cannot run together with code for {target}"
                )));
            }
            ids.push(self.own(procedure)?);
        }
        let unit = self.unit();
        let wishes = &unit.translation;
        let mut request = Request {
            procedures: ids,
            signatures: signature::from_debug_information(&unit.input, &self.program.setup.read_options),
            import_signatures: wishes.import_signatures.clone().into_iter().collect(),
            probes: None,
            relaxes_order: wishes.relaxes_order,
        };
        for id in &request.procedures {
            if let Some(signature) = request.signatures.get_mut(id)
                && signature::returns_floats_as_integer(&unit.input.component, *id, signature)
            {
                signature.result = Some(regraft_reader::FOREIGN_TYPE);
            }
        }
        request.signatures.extend(wishes.signatures.clone());
        let translation = regraft_writer::translate(&unit.input.component, target.to_ir(), &request)
            .map_err(|error| self.untranslatable(error))?;
        let (unknown, pointer_callers) = self.guessed(&translation);
        let lack = match (unknown.is_empty(), pointer_callers.is_empty()) {
            _ if wishes.assumes_scalars => return Ok(translation),
            (true, true) => return Ok(translation),
            (false, _) => format!("no signature is known for {}; state each with --signature, or", unknown.join(", ")),
            (true, false) => format!("calls through pointers have no signature in {};", pointer_callers.join(", ")),
        };
        Err(self.untranslatable(format!(
            "code does not show whether it passes structures, and {lack} give --assume-scalars if only integers, \
             pointers and floats are passed"
        )))
    }

    /// The procedures and imports that have no signature, and the procedures that call through pointers.
    fn guessed(self, Translation { guesses, .. }: &Translation) -> (Vec<String>, Vec<String>) {
        let names = |ids: &BTreeSet<ProcedureId>| Vec::from_iter(ids.iter().map(|&id| self.handle(id).name()));
        let imports = guesses.imports.iter().map(ToString::to_string);
        (names(&guesses.entered).into_iter().chain(imports).collect(), names(&guesses.pointer_callers))
    }

    fn warnings(self, translation: &Translation) -> Vec<String> {
        let (unknown, pointer_callers) = self.guessed(translation);
        let warning = |subject: &str, names: Vec<String>| {
            let assumed =
                "the translation is right only if they take and give nothing but integers, pointers and floats";
            (!names.is_empty()).then(|| format!("{subject}, so {assumed}: {}", names.join(", ")))
        };
        let pointers = warning("calls through pointers in these have no signature", pointer_callers);
        warning("no signature is known or stated for these", unknown).into_iter().chain(pointers).collect()
    }

    fn untranslatable(self, error: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Untranslatable, error).during(format!("cannot translate {}", self.path().display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    #[test]
    fn blocks_that_one_processor_cannot_run_together_are_an_error() {
        let program = Program::open("/lib/x86_64-linux-gnu/libz.so.1").unwrap();
        let (sum, version) = (program.procedure("adler32_z").unwrap(), program.procedure("zlibVersion").unwrap());
        let complaint = |procedures: &[_]| sum.component().object(procedures).unwrap_err().to_string();
        sum.entry().set_architecture(Architecture::Aarch64);
        assert_eq!(sum.entry().successors()[0].architecture(), Architecture::X86_64);
        assert!(complaint(&[sum]).contains("'adler32_z' has blocks for both aarch64 and x86-64"));
        sum.set_architecture(Architecture::Aarch64);
        assert!(complaint(&[sum, version]).contains("'zlibVersion' is for x86-64"));
        assert!(complaint(&[sum]).contains("no signature is known for adler32_z"));
        sum.component().assume_scalars();
        assert_eq!(sum.component().object(&[sum]).unwrap().procedure_count(), 1);
        assert!(sum.component().adopt(&[sum]).unwrap_err().to_string().contains("cannot run together"));

        let folder = tempfile::tempdir().unwrap();
        let error = program.write(folder.path().join("mixed")).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("has blocks for aarch64"));
    }
}
