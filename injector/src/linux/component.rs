//! The programs and libraries that a process has loaded, found by their headers in its memory.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use crate::error::Result;
use crate::linux::link_map;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, page_size};
use crate::{Loaded, Mapping, ProcessAddress};

const MOST_HEADERS: u64 = 256;
const LARGEST_NOTES: u64 = 4096;

/// The ELF headers at an address.
pub(crate) struct Headers {
    pub file: FileHeader64<LE>,
    pub programs: Vec<ProgramHeader64<LE>>,
}

impl Headers {
    pub fn read(memory: &Memory, address: ProcessAddress) -> Option<Self> {
        let bytes = memory.bytes(address, size_of::<FileHeader64<LE>>() as u64).ok()?;
        let file = *FileHeader64::<LE>::parse(&*bytes).ok()?;
        let count = Some(u64::from(file.e_phnum(LE))).filter(|&count| count <= MOST_HEADERS)?;
        let table = memory.bytes(address + file.e_phoff(LE), count * size_of::<ProgramHeader64<LE>>() as u64).ok()?;
        Some(Self { file, programs: object::slice_from_all_bytes(&table).ok()?.to_vec() })
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<LE>> + Clone {
        self.programs.iter().filter(move |program| program.p_type(LE) == kind)
    }

    /// `read` gives the bytes of a segment.
    pub fn build_id(&self, read: impl Fn(&ProgramHeader64<LE>) -> Option<Vec<u8>>) -> Vec<u8> {
        let in_segment = |program: &ProgramHeader64<LE>| {
            let bytes = read(program)?;
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, program.p_align(LE), &bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let note = notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID);
            note.map(|note| note.desc().to_vec())
        };
        let mut segments = self.of_kind(elf::PT_NOTE).filter(|program| program.p_filesz(LE) <= LARGEST_NOTES);
        segments.find_map(in_segment).unwrap_or_default()
    }
}

/// From the last that the loader searches to the first. A file that is merely mapped, with no executable part, is not
/// among them.
pub fn all(process: &Process, memory: &Memory, mappings: &[Mapping]) -> Result<Vec<Loaded>> {
    // A program need not map its headers, and then its entry point tells which it is.
    let entry = process.auxiliary(libc::AT_ENTRY)?;
    let headers = ProcessAddress(process.auxiliary(libc::AT_PHDR)?.filter(|&it| it != 0).or(entry).unwrap_or(0));
    let of_main = Mapping::at(mappings, headers);
    let mut found: Vec<Loaded> = Vec::new();
    for (index, first) in mappings.iter().enumerate() {
        let may_start = (first.inode != 0 && first.offset == 0 && !first.is_shared) || first.name == b"[vdso]";
        // Asked before reading, which might wake a device or wait for a disk.
        let has_code =
            || mappings[index..].iter().take(16).any(|other| other.has_file_of(first) && other.protection.execute);
        // A program may have moved its code into huge pages.
        let may_be_main = of_main.is_some_and(|main| main.has_file_of(first));
        if may_start && (may_be_main || has_code()) && found.last().is_none_or(|last| last.end <= first.start) {
            found.extend(describe(memory, mappings, first, headers));
        }
    }
    if !found.iter().any(|component| component.is_main) {
        found.extend(of_main.and_then(|mapping| main_with_moved_headers(memory, mappings, mapping, headers)));
    }
    link_map::arrange(memory, &mut found);
    Ok(found)
}

/// The program, where anonymous memory has taken the place of its first segment. A later one still names its file.
fn main_with_moved_headers(
    memory: &Memory,
    mappings: &[Mapping],
    holder: &Mapping,
    headers: ProcessAddress,
) -> Option<Loaded> {
    let first = Mapping { start: headers.align_down(page_size()), ..holder.clone() };
    let main = describe(memory, mappings, &first, headers)?;
    let named = mappings.iter().rfind(|it| it.inode != 0 && (first.start..main.end).contains(&it.start))?;
    Some(Loaded { first: Mapping { start: first.start, end: first.end, offset: 0, ..named.clone() }, ..main })
}

fn describe(memory: &Memory, mappings: &[Mapping], first: &Mapping, main_headers: ProcessAddress) -> Option<Loaded> {
    let headers = Headers::read(memory, first.start)?;
    let mut segments = headers.of_kind(elf::PT_LOAD);
    let bias = first.start - ProcessAddress(segments.clone().next()?.p_vaddr(LE)).align_down(page_size());
    let start_of = |program: &ProgramHeader64<LE>| ProcessAddress(bias) + program.p_vaddr(LE);
    let end = segments.clone().map(|segment| start_of(segment) + segment.p_memsz(LE)).max()?.align_up(page_size());
    let code = segments.find(|segment| segment.p_flags(LE).0 & elf::PF_X.0 != 0);
    let code = code.and_then(|code| Mapping::at(mappings, start_of(code)));
    let is_main = (first.start..end).contains(&main_headers);
    if !is_main && !code.is_some_and(|mapping| mapping.protection.execute && first.start < end) {
        return None;
    }
    Some(Loaded {
        first: first.clone(),
        end,
        bias,
        entry: Some(headers.file.e_entry(LE)).filter(|&entry| entry != 0).map(|entry| ProcessAddress(bias) + entry),
        build_id: headers.build_id(|notes| memory.bytes(start_of(notes), notes.p_filesz(LE)).ok()),
        is_main,
    })
}
