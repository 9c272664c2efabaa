//! The file of a loaded component.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::Streaming;
use crate::error::{Result, failure};
use crate::linux::agent::Agent;
use crate::linux::component::Headers;
use crate::linux::memory::Memory;
use crate::linux::process::Process;
use crate::requests::{FetchFile, LARGEST_FILE, LARGEST_PIECE, Sink, Source};
use crate::{Loaded, ProcessAddress};

impl Streaming for FetchFile {
    fn stream(self, _: &mut Agent, sink: Sink<'_>) -> Result<Source> {
        let (process, component) = (Process::find(self.process)?, &self.component);
        let memory = process.memory()?;
        let unloaded = || failure!(Changed, "it has unloaded {}", component.first.path().display());
        let headers = Headers::read(&memory, component.first.start).ok_or_else(unloaded)?;
        let Some(mut file) = open(&process, component, &headers) else {
            let bytes = rebuild(&memory, component, &headers).ok_or_else(unloaded)?;
            return bytes.chunks(LARGEST_PIECE).try_for_each(sink).map(|()| Source::Memory);
        };
        let mut piece = vec![0; 256 << 10];
        loop {
            match file.read(&mut piece)? {
                0 => return Ok(Source::File),
                size => sink(&piece[..size])?,
            }
        }
    }
}

fn open(process: &Process, component: &Loaded, headers: &Headers) -> Option<File> {
    let first = &component.first;
    let below_root = first.path().strip_prefix("/").ok()?;
    // Only root may follow the first. A process in a `chroot` shows its paths as we see them, not as it does.
    let candidates = [
        Some(process.path(&format!("map_files/{:x}-{:x}", first.start.0, first.end.0))),
        component.is_main.then(|| process.path("exe")),
        Some(process.path("root").join(below_root)),
        Some(first.path().to_owned()),
    ];
    let is_same = |file: &File| {
        let build_id = headers.build_id(|notes| {
            let mut bytes = vec![0; notes.p_filesz(LE) as usize];
            file.read_exact_at(&mut bytes, notes.p_offset(LE)).ok().map(|()| bytes)
        });
        let has_inode = || file.metadata().is_ok_and(|metadata| metadata.ino() == first.inode);
        build_id == component.build_id && (!build_id.is_empty() || has_inode())
    };
    candidates.iter().flatten().filter_map(|path| open_plain_file(path)).find(is_same)
}

/// The target may have put a device or a pipe there, so we look before we open.
fn open_plain_file(path: &Path) -> Option<File> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    handle.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_FILE)?;
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
}

/// The segments at their offsets, with what the loader added to addresses taken off again.
fn rebuild(memory: &Memory, component: &Loaded, headers: &Headers) -> Option<Vec<u8>> {
    let segments = headers.of_kind(elf::PT_LOAD);
    let ends = segments.clone().map(|segment| segment.p_offset(LE).saturating_add(segment.p_filesz(LE)));
    let mut bytes = vec![0; ends.max().filter(|&size| size <= LARGEST_FILE)? as usize];
    for segment in segments.clone() {
        let part = &mut bytes[segment.p_offset(LE) as usize..][..segment.p_filesz(LE) as usize];
        memory.read(ProcessAddress(component.bias) + segment.p_vaddr(LE), part).ok()?;
    }
    let mut header = headers.file;
    if header.e_shoff(LE) + u64::from(header.e_shnum(LE)) * 64 > bytes.len() as u64 {
        (header.e_shoff, header.e_shnum, header.e_shstrndx) = Default::default();
    }
    bytes.get_mut(..size_of_val(&header))?.copy_from_slice(object::bytes_of(&header));

    let offset_of = |address: u64| {
        let holder =
            segments.clone().find(|segment| address.wrapping_sub(segment.p_vaddr(LE)) < segment.p_filesz(LE))?;
        Some((address - holder.p_vaddr(LE) + holder.p_offset(LE)) as usize)
    };
    let word = |bytes: &[u8], address| Some(u64::from_le_bytes(*bytes.get(offset_of(address)?..)?.first_chunk()?));
    let unbias = |bytes: &mut [u8], address| {
        let value = word(bytes, address).filter(|value| (component.first.start.0..=component.end.0).contains(value))?;
        bytes[offset_of(address)?..][..8].copy_from_slice(&value.wrapping_sub(component.bias).to_le_bytes());
        Some(())
    };
    let (mut packed, mut packed_size) = (0, 0);
    for table in headers.of_kind(elf::PT_DYNAMIC).take(1) {
        let entries = (0..table.p_filesz(LE).min(1 << 16)).step_by(size_of::<Dyn64<LE>>());
        for entry in entries.map(|offset| table.p_vaddr(LE).wrapping_add(offset)) {
            unbias(&mut bytes, entry.wrapping_add(8));
            match (word(&bytes, entry)?, word(&bytes, entry.wrapping_add(8))?) {
                (tag, value) if tag == elf::DT_RELR.0 as u64 => packed = value,
                (tag, value) if tag == elf::DT_RELRSZ.0 as u64 => packed_size = value,
                _ => {}
            }
        }
    }
    // Packed relocations keep their addends in the words that the loader has changed.
    let mut next = 0u64;
    for offset in (0..packed_size).step_by(8) {
        let entry = word(&bytes, packed.wrapping_add(offset))?;
        let (first, bitmap, count) = if entry & 1 == 0 { (entry, 1, 1) } else { (next, entry >> 1, 63) };
        (0..count)
            .filter(|bit| bitmap >> bit & 1 != 0)
            .for_each(|bit| _ = unbias(&mut bytes, first.wrapping_add(8 * bit)));
        next = first.wrapping_add(8 * count);
    }
    Some(bytes)
}
