//! Questions about an ELF file that need no search for its code.

use std::path::Path;

use object::LittleEndian as LE;
use object::read::elf::{FileHeader, ProgramHeader};
use regraft_ir::{Address, Span};

use crate::format::elf;
use crate::image::SymbolKind;
use crate::{FileBytes, ReadError, ReadOptions};

/// The procedures with this symbol, exported or not, each with whether it is an ifunc's resolver.
pub fn find_procedures(bytes: FileBytes, name: &str) -> Vec<(Address, bool)> {
    let image = elf::read(Path::new(""), bytes, &ReadOptions::default(), &mut Vec::new());
    let symbols = image.iter().flat_map(|image| &image.symbols);
    let named = symbols.filter(|it| matches!(it.kind, SymbolKind::Code | SymbolKind::Resolver) && &*it.name == name);
    named.map(|it| (it.span.start, it.kind == SymbolKind::Resolver)).collect()
}

/// An ELF file's bytes, and its build id, which is empty if it has none.
pub fn open_with_build_id(path: &Path) -> Result<(FileBytes, Vec<u8>), ReadError> {
    let with_id = |bytes: FileBytes| {
        let programs = elf::identify::program_headers(elf::identify::header(&bytes)?.0, &bytes)?;
        Ok((bytes.clone(), elf::debug_file::build_id(programs, &bytes).unwrap_or_default().to_vec()))
    };
    FileBytes::open(path).and_then(with_id).map_err(|cause| cause.in_file(path))
}

/// The addresses that each segment of an ELF file fills, with its offset.
pub fn segments_in_file(file: &[u8]) -> Vec<(Span, u64)> {
    let programs = elf::identify::header(file).ok().and_then(|(header, _)| header.program_headers(LE, file).ok());
    let loaded = programs.into_iter().flatten().filter(|program| program.p_type(LE) == object::elf::PT_LOAD);
    loaded.map(|it| (Span::sized(Address(it.p_vaddr(LE)), it.p_filesz(LE)), it.p_offset(LE))).collect()
}
