//! What walking a stack needs from a file: unwind rules and names. No code is discovered, so opening one is quick.

mod errno;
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

pub use guess::{guess_caller, interrupted_by_signal};
pub use registers::Registers;
pub use rules::Step;
pub use symbols::Named;

use crate::elf::{debug_file, debug_file_of, identify};
use crate::{FileBytes, Lines, ReadOptions};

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
        let segments = header.program_headers(LE, &*bytes).ok()?.to_vec();
        let debug = debug_file_of(path, &bytes, options);
        Some(Self { bytes, debug, architecture, segments, symbols: OnceLock::new(), indexes: Default::default() })
    }

    /// The build id of a file, of which the first page is enough.
    pub fn build_id_in(start: &[u8]) -> Option<&[u8]> {
        debug_file::build_id(identify::header(start).ok()?.0.program_headers(LE, start).ok()?, start)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        debug_file::build_id(&self.segments, &self.bytes)
    }

    /// The addresses that it occupies once loaded, before any bias.
    pub fn span(&self) -> Span {
        let spans = || self.loaded().map(|segment| Span::sized(Address(segment.p_vaddr(LE)), segment.p_memsz(LE)));
        let start = spans().map(|span| span.start).min().unwrap_or_default();
        Span::new(start, spans().map(|span| span.end).max().unwrap_or(start))
    }

    /// The address of the file's first byte, which is what a process maps first.
    pub fn base(&self) -> Address {
        let first = self.loaded().next();
        Address(first.map_or(0, |segment| segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE))))
    }

    /// From an address to the end of what its segment has in the file.
    pub fn bytes_at(&self, address: Address) -> &[u8] {
        let within = |segment: &ProgramHeader64<LE>| {
            let offset = address.0.checked_sub(segment.p_vaddr(LE))? as usize;
            segment.data(LE, &*self.bytes).ok()?.get(offset..).filter(|rest| !rest.is_empty())
        };
        self.loaded().find_map(within).unwrap_or_default()
    }

    pub fn lines(&self) -> Option<Lines> {
        self.files().find_map(Lines::within)
    }

    fn loaded(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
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
