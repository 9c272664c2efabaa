//! Core files, as the kernel, gdb and regraft write them.

use std::fs::File;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use regraft_ir::{Address, Architecture};

use super::elf::identify;
use crate::error::Place;
use crate::{Cause, FileBytes, isa};

const STATUS: u32 = 1;
const PROCESS: u32 = 3;
const AUXILIARY_VECTOR: u32 = 6;
const SIGNAL: u32 = 0x5349_4749;
const FILES: u32 = 0x4649_4c45;

const STOP: i32 = 19;

/// A process at one moment.
#[derive(Default)]
pub struct CoreFile {
    bytes: FileBytes,
    pub architecture: Architecture,
    /// In the order of their addresses, and apart.
    pub segments: Vec<Segment>,
    pub files: Vec<MappedFile>,
    pub threads: Vec<CoreThread>,
    pub process: CoreProcess,
    /// The notes that are not the kernel's, by their names.
    others: Vec<(Vec<u8>, Range<usize>)>,
}

pub struct Segment {
    pub addresses: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    /// Where the file has its first bytes. It may have none.
    saved: Range<usize>,
}

pub struct MappedFile {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: Vec<u8>,
}

pub struct CoreThread {
    pub id: i32,
    /// By the type of their notes. The general registers come first.
    pub register_sets: Vec<(u32, Vec<u8>)>,
}

#[derive(Default)]
pub struct CoreProcess {
    pub pid: i32,
    pub parent: i32,
    pub name: Vec<u8>,
    /// The start of its command line.
    pub arguments: Vec<u8>,
    pub auxiliary_vector: Vec<u8>,
    /// The `siginfo_t` of the signal that the first thread took.
    pub signal: Option<Vec<u8>>,
}

impl Segment {
    pub fn saved_size(&self) -> u64 {
        self.saved.len() as u64
    }
}

impl CoreFile {
    pub fn is_one(start: &[u8]) -> bool {
        object::from_bytes::<FileHeader64<LE>>(start)
            .is_ok_and(|(header, _)| start.starts_with(&elf::ELFMAG) && header.e_type(LE) == elf::ET_CORE)
    }

    pub fn read(file: &File) -> Result<Self, Cause> {
        Self::parse(FileBytes::of(file)?)
    }

    pub fn parse(bytes: FileBytes) -> Result<Self, Cause> {
        let (header, architecture) = identify::any_header(&bytes).map_err(|cause| match cause {
            Cause::NotAProgram(kind) => Cause::NotACore(kind),
            other => other,
        })?;
        if header.e_type(LE) != elf::ET_CORE {
            return Err(Cause::NotACore("a program or a library"));
        }
        let headers = identify::program_headers(header, &bytes)?;
        let mut core = Self { bytes: bytes.clone(), architecture, ..Self::default() };
        let place = |part: &[u8]| {
            part.as_ptr().addr() - bytes.as_ptr().addr()..part.as_ptr_range().end.addr() - bytes.as_ptr().addr()
        };
        let notes = headers.iter().filter(|header| header.p_type(LE) == elf::PT_NOTE);
        if notes.filter_map(|header| header.data(LE, &*bytes).ok()).map(<[u8]>::len).sum::<usize>() > bytes.len() {
            return Err(Cause::Implausible("its notes overlap"));
        }
        for header in headers {
            let offset = header.p_offset(LE);
            let at = Place::Offset(offset);
            let damaged = |error| Cause::damaged("a note is malformed", at).because(error);
            let contents = header.data(LE, &*bytes).map_err(|()| Cause::cut_short("its contents reach", offset))?;
            let mut notes = header.notes(LE, &*bytes).map_err(damaged)?;
            while let Some(note) = notes.as_mut().map(|notes| notes.next()).transpose().map_err(damaged)?.flatten() {
                match note.name() {
                    b"CORE" | b"LINUX" => core
                        .add_note(note.n_type(LE).0, note.desc())
                        .ok_or(Cause::damaged("a note is too short", at))?,
                    name if !note.desc().is_empty() => core.others.push((name.to_vec(), place(note.desc()))),
                    _ => {}
                }
            }
            if header.p_type(LE) == elf::PT_LOAD && header.p_memsz(LE) != 0 {
                let (start, size, flags) = (header.p_vaddr(LE), header.p_memsz(LE), header.p_flags(LE).0);
                let end = start.checked_add(size).filter(|_| contents.len() as u64 <= size);
                let [is_readable, is_writable, is_executable] =
                    [elf::PF_R, elf::PF_W, elf::PF_X].map(|it| flags & it.0 != 0);
                let addresses = start..end.ok_or(Cause::damaged("a segment has an impossible size", at))?;
                let saved = if contents.is_empty() { 0..0 } else { place(contents) };
                core.segments.push(Segment { addresses, is_readable, is_writable, is_executable, saved });
            }
        }
        core.segments.sort_by_cached_key(|segment| Address(segment.addresses.start));
        if let Some([_, next]) =
            core.segments.array_windows().find(|[one, next]| one.addresses.end > next.addresses.start)
        {
            return Err(Cause::damaged("its segments overlap", Address(next.addresses.start)));
        }
        if core.segments.iter().map(Segment::saved_size).sum::<u64>() > bytes.len() as u64 {
            return Err(Cause::Implausible("its segments share their contents"));
        }
        if core.threads.is_empty() { Err(Cause::Implausible("it has no thread")) } else { Ok(core) }
    }

    fn add_note(&mut self, kind: u32, bytes: &[u8]) -> Option<()> {
        let number = |offset: usize| Some(i32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
        let text =
            |place: Range<usize>| Some(bytes.get(place)?.split(|&byte| byte == 0).next()?.trim_ascii_end().to_vec());
        match kind {
            STATUS => {
                let words = isa::of(self.architecture).linux.register_names.split(' ').count();
                let general = bytes.get(112..112 + 8 * words)?.to_vec();
                self.threads.push(CoreThread { id: number(32)?, register_sets: vec![(STATUS, general)] });
            }
            PROCESS => {
                let process = &mut self.process;
                (process.pid, process.parent, process.name, process.arguments) =
                    (number(24)?, number(28)?, text(40..56)?, text(56..136)?);
            }
            AUXILIARY_VECTOR => self.process.auxiliary_vector = bytes.to_vec(),
            // gdb records its own stop.
            SIGNAL if self.threads.len() <= 1 && ![0, STOP].contains(&number(0)?) => {
                self.process.signal = Some(bytes.to_vec())
            }
            SIGNAL => {}
            FILES => self.files = files(bytes)?,
            _ if let Some(thread) = self.threads.last_mut() => thread.register_sets.push((kind, bytes.to_vec())),
            _ => {}
        }
        Some(())
    }

    /// A note that is not the kernel's.
    pub fn note(&self, name: &[u8]) -> Option<&[u8]> {
        self.others.iter().find(|(other, _)| other == name).map(|(_, place)| &self.bytes[place.clone()])
    }

    /// The saved bytes from an address to the end of their segment.
    pub fn saved_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segments.get(self.segments.partition_point(|segment| segment.addresses.end <= address))?;
        let offset = address.checked_sub(segment.addresses.start)?;
        self.bytes[segment.saved.clone()].get(offset as usize..).filter(|bytes| !bytes.is_empty())
    }
}

fn files(note: &[u8]) -> Option<Vec<MappedFile>> {
    let words = |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect::<Vec<_>>();
    let (head, rest) = note.split_at_checked(16)?;
    let [count, unit] = words(head)[..] else { return None };
    let (places, paths) = rest.split_at_checked(usize::try_from(count.checked_mul(24)?).ok()?)?;
    let places = words(places);
    let entries = places.as_chunks().0.iter().zip(paths.split(|&byte| byte == 0));
    let entry = |(&[start, end, offset], path): (&[u64; 3], &[u8])| {
        let offset = offset.checked_mul(unit)?;
        (start < end).then(|| MappedFile { addresses: start..end, offset, path: path.to_vec() })
    };
    entries.map(entry).collect()
}
