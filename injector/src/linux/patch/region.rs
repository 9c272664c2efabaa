//! The pages of one patch. They map a memfd, whose name lets any regraft find them, and start with the patch's record.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use regraft_ir::Span;
use regraft_ir::stored::patch::Patch;

use super::label::Label;
use super::{Decoded, Shared};
use crate::error::{Context, Error, Result, failure};
use crate::linux::memory::{Memory, bytes_of};
use crate::linux::process::{self, Process};
use crate::linux::trace::{Borrowed, RemoteCalls, Threads};
use crate::requests::{Region, State};
use crate::{Mapping, ProcessAddress, Protection};

const NAME: &str = "regraft-patch";
const SHARED_NAME: &str = "regraft-data";
const MAGIC: [u8; 16] = *b"regraft patch\0\0\0";
const VERSION: u64 = 1;
/// The magic, then words: the version, the state, the region's size, the record's, and the two addresses of its hook.
const HEADER_SIZE: u64 = 64;
/// The limit on one record's size, and on the sum of all the records in a process.
const LARGEST_RECORD: u64 = 400 << 20;

impl Region {
    pub(crate) fn starts_at(mapping: &Mapping) -> bool {
        mapping.offset == 0 && mapping.name.strip_prefix(b"/memfd:") == Some(NAME.as_bytes())
    }

    /// Where its [`Label`] is.
    pub(super) fn label(&self) -> ProcessAddress {
        self.start + HEADER_SIZE + self.record_size
    }

    pub(crate) fn all(memory: &Memory, mappings: &[Mapping]) -> Result<Vec<Self>> {
        let firsts = mappings.iter().filter(|mapping| Self::starts_at(mapping));
        let all = firsts.filter_map(|mapping| Self::read(memory, mapping.start).transpose());
        let all = all.collect::<Result<Vec<_>>>()?;
        if all.iter().map(|region| region.record_size).sum::<u64>() > LARGEST_RECORD { Err(damaged()) } else { Ok(all) }
    }

    fn read(memory: &Memory, start: ProcessAddress) -> Result<Option<Self>> {
        let [magic @ .., version, state, size, record_size, hook, next_hook] =
            memory.words::<8>(start).unwrap_or_default();
        if bytes_of(&magic) != MAGIC {
            return Ok(None);
        }
        if version != VERSION {
            return Err(failure!(Other, "it holds a patch of version {version}: use a newer regraft"));
        }
        let state = [State::Preparing, State::Applied, State::Retired].get(state as usize).copied();
        let state = state.filter(|_| record_size <= size.min(LARGEST_RECORD)).ok_or_else(damaged)?;
        let [hook, next_hook] = [hook, next_hook].map(ProcessAddress);
        Ok(Some(Self { start, size, state, record_size, hook, next_hook }))
    }

    pub(crate) fn record(&self, memory: &Memory) -> Result<Vec<u8>> {
        memory.bytes(self.start + HEADER_SIZE, self.record_size)
    }

    pub(crate) fn patch(&self, memory: &Memory) -> Result<Arc<Decoded>> {
        let fits =
            |it: &Patch| (ProcessAddress::of(it.start, it.bias), it.code.end - it.start) == (self.start, self.size);
        Decoded::of(&self.record(memory)?).filter(|patch| fits(patch)).ok_or_else(damaged)
    }

    /// The page is private, so a forked child has a state of its own.
    pub(crate) fn set_state(&mut self, memory: &Memory, state: State) -> Result<()> {
        self.state = state;
        memory.write(self.start + Self::STATE_OFFSET, &[state as u8])
    }

    /// Maps all the pages, with nothing in them but the header and the label. Gives the file to [fill](Self::fill).
    pub(super) fn map(
        thread: &Borrowed<'_>,
        patch: &Patch,
        record: &[u8],
        label: &Label,
    ) -> Result<(Self, File, Option<Shared>)> {
        let record_size = record.len() as u64;
        let (start, size) = (ProcessAddress::of(patch.start, patch.bias), patch.code.end - patch.start);
        if HEADER_SIZE + record_size + Label::SIZE > (patch.zeroed.start - patch.start).min(LARGEST_RECORD) {
            return Err(failure!(Other, "the patch's record is too large"));
        }
        let private = libc::MAP_PRIVATE as u64;
        thread.check(libc::SYS_memfd_create, &[0, libc::MFD_CLOEXEC.into()])?;
        thread.check(libc::SYS_mmap, &[start.0, size, Protection::CODE.bits(), private])?;
        thread.check(libc::SYS_munmap, &[start.0, size])?;
        thread.check(libc::SYS_close, &[])?;

        let [hook, next_hook] = [patch.hook, patch.next_hook].map(|address| ProcessAddress::of(address, patch.bias));
        let this = Self { start, size, state: State::Preparing, record_size, hook, next_hook };
        let words = [VERSION, State::Preparing as u64, size, record_size, hook.0, next_hook.0];
        let header = [MAGIC.to_vec(), bytes_of(&words)].concat();
        let mut is_mapped = false;
        let part = |span: Span, protection, flags, file| {
            let (at, flags) = (ProcessAddress::of(span.start, patch.bias), flags | libc::MAP_PRIVATE | libc::MAP_FIXED);
            if span.is_empty() { Ok(at) } else { thread.map(at, span.size(), protection, flags, file) }
        };
        let region = with_memfd(thread, NAME, size, |descriptor, file| {
            file.write_all_at(&header, 0)?;
            file.write_all_at(&label.encode(), this.label() - start)?;
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
            thread.map(start, size, Protection::READ, flags, Some((descriptor, 0)))?;
            is_mapped = true;
            part(patch.code, Protection::CODE, 0, Some((descriptor, patch.code.start - patch.start)))?;
            part(patch.zeroed, Protection::DATA, libc::MAP_NORESERVE, None)
        });
        let mapped = region.and_then(|file| Ok((this, file, Self::share(thread, patch)?)));
        mapped.inspect_err(|_| _ = is_mapped.then(|| thread.unmap(start, size)))
    }

    /// Maps a new memfd over the pages that a patch shares, if it has any.
    pub(crate) fn share(thread: &Borrowed<'_>, patch: &Patch) -> Result<Option<Shared>> {
        let (start, size) = (ProcessAddress::of(patch.shared.start, patch.bias), patch.shared.size());
        let map = |descriptor, _: &File| {
            thread.map(start, size, Protection::DATA, libc::MAP_SHARED | libc::MAP_FIXED, Some((descriptor, 0)))
        };
        (size != 0).then(|| Ok(Shared { file: with_memfd(thread, SHARED_NAME, size, map)?.into(), size })).transpose()
    }

    /// Writes the record and the code. The process has not touched those pages, so it will see them.
    pub(crate) fn fill(file: &File, patch: &Patch, record: &[u8], code: &[u8]) -> Result<()> {
        file.write_all_at(record, HEADER_SIZE)?;
        Ok(file.write_all_at(code, patch.code.start - patch.start)?)
    }
}

fn damaged() -> Error {
    failure!(Other, "the record of a patch in it is damaged")
}

/// Makes a memfd in the process for the length of `map`, and gives our own descriptor of it.
fn with_memfd(
    thread: &Borrowed<'_>,
    name: &str,
    size: u64,
    map: impl FnOnce(u64, &File) -> Result<ProcessAddress>,
) -> Result<File> {
    let descriptor =
        thread.call(libc::SYS_memfd_create, &[thread.put_text(name.as_bytes())?, libc::MFD_CLOEXEC.into()])?;
    let file = open_memfd(&format!("/proc/{}/fd/{descriptor}", thread.tracee().0), name).and_then(|file| {
        file.set_len(size).context("cannot size its memfd")?;
        map(descriptor, &file).map(|_| file)
    });
    let closed = thread.close(descriptor);
    file.and_then(|file| closed.map(|()| file))
}

/// Another thread of the target could put any file under that path, so we look before we open it for writing.
fn open_memfd(path: &str, name: &str) -> Result<File> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path).context("cannot open its memfd")?;
    let (own_path, metadata) = (format!("/proc/self/fd/{}", handle.as_raw_fd()), handle.metadata()?);
    let any_memfd = File::from(memfd_create(NAME, MFdFlags::MFD_CLOEXEC)?).metadata()?;
    if metadata.dev() != any_memfd.dev() || fs::read_link(&own_path)?.as_os_str() != &*link_text(name) {
        return Err(failure!(Changed, "it has closed a descriptor that we were using"));
    }
    Ok(File::options().read(true).write(true).open(own_path)?)
}

fn link_text(name: &str) -> String {
    format!("/memfd:{name} (deleted)")
}

impl Shared {
    /// For a patch that another regraft applied. Only root can do this.
    pub fn open(process: &Process, start: ProcessAddress, size: u64) -> Option<Self> {
        let path = format!("/proc/{}/map_files/{:x}-{:x}", process.thread, start.0, start.0 + size);
        Some(Self { file: open_memfd(&path, SHARED_NAME).ok()?.into(), size })
    }
}

/// Closes the descriptors of a regraft that was killed while it had them open. Says whether there were any.
pub fn close_strays(threads: &mut Threads) -> Result<bool> {
    let process = threads.process;
    let folder = format!("/proc/{}/fd", process.thread);
    let is_stray = |descriptor: &i32| {
        let link = fs::read_link(format!("{folder}/{descriptor}"));
        link.is_ok_and(|link| [NAME, SHARED_NAME].iter().any(|name| link.as_os_str() == &*link_text(name)))
    };
    let mut strays = process::numbers_in(&folder)?;
    strays.retain(is_stray);
    for &descriptor in &strays {
        threads.borrow(&process.memory()?, &process.mappings()?)?.close(descriptor as u64)?;
    }
    threads.keep_only(&[]);
    Ok(!strays.is_empty())
}
