//! Giving procedures another instruction set. `docs/translation.md` is the guide.

use std::path::Path;

use super::{Architecture, Block, Procedure};
use crate::error::{Error, ErrorKind, Result};
use crate::output_file;

/// A relocatable ELF file, for an ordinary linker. It is made by [`Component::object`](crate::Component::object).
#[derive(Clone, Debug)]
pub struct Object {
    pub(super) bytes: Vec<u8>,
    pub(super) procedure_count: usize,
    pub(super) imports: Vec<String>,
    pub(super) warnings: Vec<String>,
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

    /// Where it rests on [`Component::assume_scalars`](crate::Component::assume_scalars), in sentences.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the file, whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        output_file::write_data(&self.bytes, path.as_ref()).map_err(|error| Error::wrap(ErrorKind::Write, error))
    }
}

impl Block<'_> {
    /// The instruction set that it will be written for: its component's, unless it was given another.
    pub fn architecture(self) -> Architecture {
        let component = self.procedure.component;
        let given = component.state().architectures.get(&(self.procedure.id, self.id)).copied();
        given.map_or_else(|| component.architecture(), Architecture::from_ir)
    }

    /// Has it written for this instruction set. Its instructions still show what was read.
    ///
    /// All the blocks of a procedure must agree by the time that it is written.
    pub fn set_architecture(self, architecture: Architecture) {
        let (component, place) = (self.procedure.component, (self.procedure.id, self.id));
        let is_own = architecture == component.architecture();
        let given = &mut component.state_mut().architectures;
        _ = if is_own { given.remove(&place) } else { given.insert(place, architecture.to_ir()) };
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

    /// Gives all its blocks this instruction set, for [`Component::object`](crate::Component::object) or
    /// [`Component::adopt`](crate::Component::adopt).
    pub fn set_architecture(self, architecture: Architecture) {
        self.blocks().for_each(|block| block.set_architecture(architecture));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Program;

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
