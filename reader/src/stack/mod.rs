//! What walking a stack needs from a file: unwind rules and names. No code is discovered, so opening one is quick.

mod guess;
mod registers;
mod rules;
mod symbols;

use std::path::Path;
use std::sync::OnceLock;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use regraft_ir::{Address, Architecture, Span};

use crate::format::elf::{bytes_at, debug_file, debug_file_of, identify};
use crate::{FileBytes, Lines, ReadOptions};

pub use guess::{guess_caller, interrupted_by_signal};
pub use registers::Registers;
pub use rules::Step;
pub use symbols::Named;

/// The memory of the process whose stack is walked.
pub trait StackMemory {
    /// Says whether all of `bytes` could be read.
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool;

    fn is_code(&self, address: u64) -> bool;

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
    }
}

pub struct Extent {
    /// From the address of the file's first byte to the end of its last segment, before any bias.
    pub span: Span,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

/// An ELF program or library that a process has mapped.
pub struct CodeFile {
    bytes: FileBytes,
    debug: Option<FileBytes>,
    architecture: Architecture,
    segments: Vec<ProgramHeader64<LE>>,
    symbols: OnceLock<symbols::Table>,
    indexes: [OnceLock<rules::Index>; 2],
}

impl CodeFile {
    /// `bytes` are those of the file at `path`. `None` means that it is no program.
    pub fn read(path: &Path, bytes: FileBytes, options: &ReadOptions) -> Option<Self> {
        let (header, architecture) = identify::header(&bytes).ok()?;
        identify::check_sizes(&bytes).ok()?;
        let segments = header.program_headers(LE, &*bytes).ok()?.to_vec();
        let debug = debug_file_of(path, &bytes, options)
            .or_else(|| debug_file::embedded(&sections(&bytes), &bytes, &mut Vec::new()));
        Some(Self { bytes, debug, architecture, segments, symbols: OnceLock::new(), indexes: Default::default() })
    }

    /// Reads the headers of a file, for which its first page is enough.
    pub fn outline(start: &[u8]) -> Option<Extent> {
        let segments = identify::header(start).ok()?.0.program_headers(LE, start).ok()?;
        let mut loaded = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let first = loaded.clone().next()?;
        let base = Address(first.p_vaddr(LE).wrapping_sub(first.p_offset(LE)));
        let end = loaded.next_back().map(|last| Address(last.p_vaddr(LE).saturating_add(last.p_memsz(LE))))?;
        let build_id = debug_file::build_id(segments, start).unwrap_or_default().to_vec();
        (base < end).then(|| Extent { span: Span::new(base, end), build_id })
    }

    /// From an address to the end of what its segment has in the file.
    pub fn bytes_at(&self, address: Address) -> &[u8] {
        bytes_at(&self.segments, &self.bytes, address.0)
    }

    pub fn lines(&self) -> Option<Lines> {
        self.files().find_map(crate::metadata::dwarf::in_elf_file)
    }

    fn segment(&self, kind: elf::ProgramType) -> Option<&ProgramHeader64<LE>> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    /// The file itself, then its debug file.
    fn files(&self) -> impl Iterator<Item = &FileBytes> {
        [&self.bytes].into_iter().chain(&self.debug)
    }
}

fn sections(file: &[u8]) -> SectionTable<'_, FileHeader64<LE>> {
    FileHeader64::<LE>::parse(file).and_then(|header| header.sections(LE, file)).unwrap_or_default()
}

/// A section's address and contents, unless it is empty or compressed.
fn section<'a>(file: &'a [u8], name: &str) -> Option<(Address, &'a [u8])> {
    let (_, header) = sections(file).section_by_name(LE, name.as_bytes())?;
    let is_plain = header.sh_flags(LE).0 & elf::SHF_COMPRESSED.0 == 0;
    Some((Address(header.sh_addr(LE)), header.data(LE, file).ok().filter(|data| is_plain && !data.is_empty())?))
}
