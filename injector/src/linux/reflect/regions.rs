//! Which of a process's memory exists nowhere else, and which must not be touched.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::copy_thread::{CopyThread, LARGEST_ARGUMENT};
use crate::error::Result;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Backing, Region};
use crate::{Mapping, ProcessAddress};

/// Saved parts that are closer than this are joined.
const SMALLEST_GAP: u64 = 1 << 20;
/// A larger file that is mapped for writing is not copied: its pages are made private as they are written.
pub const LARGEST_COPIED_FILE: u64 = 64 << 20;

type Taker<'a> = &'a mut dyn FnMut(ProcessAddress, &[u8]) -> Result<()>;

/// An entry of `smaps`.
pub struct Entry {
    pub mapping: Mapping,
    /// Its protection key.
    pub key: u32,
    anonymous: u64,
    swapped: u64,
    flags: String,
}

impl Entry {
    pub fn all(process: &Process) -> Result<Vec<Self>> {
        Ok(Self::parse(&process.read("smaps")?))
    }

    fn parse(text: &[u8]) -> Vec<Self> {
        let size = |text: &str| text.split_whitespace().next().and_then(|kib| kib.parse().ok()).unwrap_or(0u64) << 10;
        let mut entries: Vec<Self> = Vec::new();
        for line in text.split(|&byte| byte == b'\n') {
            if !line.first().is_some_and(u8::is_ascii_uppercase) {
                let new = |mapping| Self { mapping, key: 0, anonymous: 0, swapped: 0, flags: String::new() };
                entries.extend(Mapping::parse(line).map(new));
                continue;
            }
            match (entries.last_mut(), str::from_utf8(line).ok().and_then(|line| line.split_once(':'))) {
                (Some(entry), Some(("Anonymous", value))) => entry.anonymous = size(value),
                (Some(entry), Some(("Swap", value))) => entry.swapped = size(value),
                (Some(entry), Some(("ProtectionKey", value))) => entry.key = value.trim().parse().unwrap_or(0),
                (Some(entry), Some(("VmFlags", value))) => entry.flags = value.to_owned(),
                _ => {}
            }
        }
        entries
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.split_whitespace().any(|other| other == flag)
    }

    /// Whether it is memory that merely has a name, rather than a file that lasts.
    fn is_shared_memory(&self) -> bool {
        let name = &self.mapping.name;
        self.mapping.is_deleted || name.starts_with(b"/dev/shm/") || name.starts_with(b"[anon_shmem") || self.has("ht")
    }

    pub fn backing(&self) -> Backing {
        let name = &self.mapping.name[..];
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        if starts(&["[vdso", "[vvar", "[vsyscall", "[uprobes"]) {
            Backing::Kernel
        } else if self.has("io")
            || self.has("pf")
            || starts(&["anon_inode:", "socket:", "/[aio]", "/dmabuf", "/secretmem", "/sys/"])
            || starts(&["/dev/"]) && !starts(&["/dev/zero", "/dev/shm/", "/dev/hugepages"])
        {
            Backing::Device
        } else if self.mapping.inode == 0 && !self.mapping.is_shared || name == b"/dev/zero" || self.is_shared_memory()
        {
            Backing::Zeros
        } else if self.anonymous + self.swapped > 0 || self.has("sh") && self.mapping.size() <= LARGEST_COPIED_FILE {
            Backing::ChangedFile
        } else {
            Backing::File
        }
    }
}

/// Describes the memory of a process. If it is a copy that can make calls, less of its shared memory needs saving.
pub fn describe(process: &Process, entries: Vec<Entry>, copy: Option<&CopyThread>) -> Result<Vec<Region>> {
    let (pages, memory) = (File::open(process.path("pagemap")).ok(), process.memory()?);
    let describe = |entry: Entry| {
        let (mapping, backing) = (&entry.mapping, entry.backing());
        let is_private = !mapping.is_shared && (mapping.inode == 0 || mapping.name == b"/dev/zero");
        let saved = match backing {
            // The process can do without it, and it would tell the random numbers that the process will draw.
            _ if entry.has("dp") => Some(Vec::new()),
            Backing::Zeros if is_private && !entry.has("ht") => pages.as_ref().and_then(|pages| touched(&entry, pages)),
            Backing::Zeros if mapping.is_shared => copy.and_then(|copy| resident(&entry, copy)),
            // The gaps that a loader leaves in a library.
            Backing::Zeros if !mapping.protection.read && entry.anonymous == 0 && !entry.has("ht") => Some(Vec::new()),
            Backing::File => Some(header(mapping, &memory).into_iter().collect()),
            Backing::Kernel if mapping.name == b"[vdso]" => None,
            Backing::Kernel | Backing::Device | Backing::Omitted => Some(Vec::new()),
            Backing::Zeros | Backing::ChangedFile => None,
        };
        let path = || process.path("root").join(mapping.path().strip_prefix("/").unwrap_or(mapping.path()));
        let file = matches!(backing, Backing::File | Backing::ChangedFile).then(|| fs::metadata(path()).ok());
        Region {
            saved: saved.unwrap_or_else(|| vec![mapping.range()]),
            file_size: file.flatten().map(|file| file.len()),
            reaches_outside: mapping.is_shared && (entry.has("sh") || backing == Backing::Zeros),
            grows_down: entry.has("gd"),
            is_confidential: entry.has("dd") && backing != Backing::Kernel,
            ..Region::new(entry.mapping, backing)
        }
    };
    Ok(entries.into_iter().map(describe).collect())
}

/// The page with a program's or a library's headers and build id.
fn header(mapping: &Mapping, memory: &Memory) -> Option<Range<ProcessAddress>> {
    let is_elf = mapping.offset == 0 && memory.bytes(mapping.start, 4).is_ok_and(|bytes| bytes == b"\x7fELF");
    is_elf.then(|| mapping.start..mapping.start + page_size())
}

fn touched(entry: &Entry, pagemap: &File) -> Option<Vec<Range<ProcessAddress>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let (mapping, page) = (&entry.mapping, page_size());
    match entry.anonymous + entry.swapped {
        0 => return Some(Vec::new()),
        used if used >= mapping.size() => return None,
        _ => {}
    }
    let (mut parts, mut buffer) = (Vec::new(), vec![0; 8 * (mapping.size() / page).min(32 << 10) as usize]);
    for start in (mapping.start.0..mapping.end.0).step_by(buffer.len() / 8 * page as usize) {
        let size = buffer.len().min(((mapping.end.0 - start) / page * 8) as usize);
        pagemap.read_exact_at(&mut buffer[..size], start / page * 8).ok()?;
        let entries = buffer[..size].as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        add_pages(&mut parts, ProcessAddress(start), entries.map(|entry| entry & PRESENT_OR_SWAPPED != 0));
    }
    Some(parts)
}

/// Reading a page of shared memory that was never used would allocate it.
fn resident(entry: &Entry, copy: &CopyThread) -> Option<Vec<Range<ProcessAddress>>> {
    let (mapping, page) = (&entry.mapping, page_size());
    // A deleted file's pages may be on disk alone.
    let is_in_memory = mapping.device.0 == 0
        && [&b"/dev/"[..], b"/memfd:", b"/SYSV", b"["].iter().any(|it| mapping.name.starts_with(it));
    if !is_in_memory || entry.swapped > 0 || entry.has("ht") || mapping.size() <= SMALLEST_GAP {
        return None;
    }
    let (mut parts, place, step) = (Vec::new(), copy.put(&[0; LARGEST_ARGUMENT]).ok()?, LARGEST_ARGUMENT as u64 * page);
    for start in (mapping.start.0..mapping.end.0).step_by(step as usize) {
        let size = step.min(mapping.end.0 - start);
        copy.call(libc::SYS_mincore, &[start, size, place]).ok()?;
        let marks = copy.memory().bytes(ProcessAddress(place), size / page).ok()?;
        add_pages(&mut parts, ProcessAddress(start), marks.into_iter().map(|mark| mark & 1 != 0));
    }
    Some(parts)
}

fn add_pages(parts: &mut Vec<Range<ProcessAddress>>, first: ProcessAddress, are_used: impl Iterator<Item = bool>) {
    let page = page_size();
    for (index, _) in (0..).zip(are_used).filter(|&(_, is_used)| is_used) {
        let start = first + index * page;
        match parts.last_mut() {
            Some(last) if start - last.end < SMALLEST_GAP => last.end = start + page,
            _ => parts.push(start..start + page),
        }
    }
}

/// Reads what can be read, as a mapping may reach past the end of its file, and makes the rest zero.
///
/// `process_vm_readv` would be faster, but it pins each page, and so makes the copy duplicate what it shares.
pub fn read_leniently(memory: &Memory, address: ProcessAddress, bytes: &mut [u8]) -> Result<()> {
    if memory.read(address, bytes).is_ok() {
        return Ok(());
    }
    let (page, mut at, mut rest) = (page_size(), address, bytes);
    while !rest.is_empty() {
        let (part, after) = rest.split_at_mut(rest.len().min((page - at.0 % page) as usize));
        match memory.read(at, part) {
            Err(error) if error.kind == crate::ErrorKind::Gone => return Err(error),
            Err(_) => part.fill(0),
            Ok(()) => {}
        }
        (at, rest) = (at + part.len() as u64, after);
    }
    Ok(())
}

/// Gives `take` the contents of some memory, in pieces.
pub fn each_piece(memory: &Memory, parts: &[Range<ProcessAddress>], take: Taker<'_>) -> Result<()> {
    const PIECE: u64 = 256 << 10;
    let mut buffer = Vec::new();
    for part in parts {
        for start in (part.start.0..part.end.0).step_by(PIECE as usize).map(ProcessAddress) {
            buffer.resize(PIECE.min(part.end - start) as usize, 0);
            read_leniently(memory, start, &mut buffer)?;
            take(start, &buffer)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_mapping_is_told_from_the_others() {
        let backing = |heading: &str, anonymous: u32, flags: &str| {
            let text = format!("a000-b000 {heading}\nAnonymous: {anonymous} kB\nSwap: 0 kB\nVmFlags: {flags} \n");
            Entry::parse(text.as_bytes())[0].backing()
        };
        assert_eq!(backing("rw-p 0 00:00 0 [heap]", 4, "rd wr"), Backing::Zeros);
        assert_eq!(backing("rw-s 0 00:01 0 /SYSV00000000 (deleted)", 0, "rd wr sh"), Backing::Zeros);
        assert_eq!(backing("r-xp 0 fe:00 7 /lib/libc.so.6", 0, "rd ex"), Backing::File);
        assert_eq!(backing("r-xp 0 fe:00 7 /lib/libc.so.6 (deleted)", 0, "rd ex"), Backing::Zeros);
        assert_eq!(backing("rw-p 0 fe:00 7 /lib/libc.so.6", 4, "rd wr"), Backing::ChangedFile);
        assert_eq!(backing("r--p 0 00:00 0 [vvar]", 0, "rd pf io"), Backing::Kernel);
        assert_eq!(backing("rw-s 0 00:05 9 /dev/nvidia0", 0, "rd wr sh"), Backing::Device);
        assert_eq!(backing("rw-s 0 00:0e 9 anon_inode:[io_uring]", 0, "rd wr sh"), Backing::Device);
        assert_eq!(backing("rw-s 0 00:15 9 /mnt/registers", 0, "rd wr sh io"), Backing::Device);
    }
}
