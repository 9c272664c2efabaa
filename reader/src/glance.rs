//! What can be asked of a file without a search for its code.

use std::path::Path;

use regraft_ir::Address;

use crate::image::SymbolKind;
use crate::{FileBytes, ReadError, ReadOptions, elf};

pub struct FoundExport {
    pub address: Address,
    /// The code there returns the address of what the name stands for.
    pub is_resolver: bool,
}

/// Of several versions, the default one.
pub fn find_export(bytes: FileBytes, name: &str) -> Option<FoundExport> {
    memchr::memmem::find(&bytes, name.as_bytes())?;
    let image = elf::read(Path::new(""), bytes, &ReadOptions::default(), &mut Vec::new()).ok()?;
    let address = image.exports.iter().find(|export| &*export.name == name)?.address;
    let is_resolver =
        image.symbols.iter().any(|symbol| symbol.kind == SymbolKind::Resolver && symbol.span.start == address);
    Some(FoundExport { address, is_resolver })
}

/// By any symbol, exported or not.
pub fn find_procedure(bytes: FileBytes, name: &str) -> Option<Address> {
    let image = elf::read(Path::new(""), bytes, &ReadOptions::default(), &mut Vec::new()).ok()?;
    let mut procedures = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Code);
    procedures.find(|symbol| &*symbol.name == name).map(|symbol| symbol.span.start)
}

/// An ELF file's bytes, and its build id, which is empty if it has none.
pub fn open_with_build_id(path: &Path) -> Result<(FileBytes, Vec<u8>), ReadError> {
    let with_id = |bytes: FileBytes| elf::build_id(&bytes).map(|id| (bytes, id));
    FileBytes::open(path).and_then(with_id).map_err(|cause| cause.in_file(path))
}
