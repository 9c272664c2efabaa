//! Keeping the results of descendants in the first process of their family.
//!
//! A descendant that was patched by itself has shared pages of its own, which would end with it once we are gone. So
//! the first process maps them too, in a retired region that has no code and no edits, and never touches them.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use regraft_ir::stored::patch::Patch;
use regraft_ir::{Address, Span};

use super::label::Label;
use super::members::View;
use super::{Shared, discard};
use crate::error::{Context, Error, Result, failure};
use crate::linux::kernel;
use crate::linux::memory::{Memory, bytes_of};
use crate::linux::process::{Process, Status, page_size};
use crate::linux::trace::{Borrowed, RemoteCalls, Threads};
use crate::requests::{FamilyId, Region, State};
use crate::{Mapping, ProcessAddress, Protection, space};

/// Places in the region's writable page. It starts with the number and the inode of each of two sockets, which tell a
/// later regraft what to close if we are killed.
const PAIR: u64 = 32;
const MESSAGE: u64 = 40;
/// A process that locks its memory gets real pages for all that it maps.
const MOST_LOCKED: u64 = 64 << 20;

pub fn is_result_region(patch: &Patch) -> bool {
    patch.code.is_empty() && patch.edits.is_empty()
}

/// The mappings of the shared pages that a result region holds.
pub fn contents<'a>(patch: &Patch, mappings: &'a [Mapping]) -> impl Iterator<Item = &'a Mapping> {
    let [start, end] = [patch.zeroed.end, patch.code.start].map(|address| ProcessAddress::of(address, patch.bias));
    mappings.iter().filter(move |mapping| mapping.is_shared && start <= mapping.start && mapping.end <= end)
}

/// Maps all, or none. `note` describes each of them.
pub fn make(threads: &mut Threads, family: FamilyId, note: Vec<u8>, all: &[Shared]) -> Result<()> {
    let (View { process, memory, mappings }, page) = (View::of(threads.process)?, page_size());
    let room = |shared: &Shared| shared.size.next_multiple_of(page);
    let record_room = (note.len() as u64).next_multiple_of(page) + page;
    let size = record_room + page + all.iter().map(room).sum::<u64>();
    check_room(&process, size)?;
    // Among the libraries it is out of the way of the heap.
    let libraries = mappings.iter().rfind(|mapping| mapping.inode != 0).ok_or_else(Error::gone)?.start;
    let start = space::near(&mappings, libraries..libraries, size, 1 << 46, 0)?;
    let (scratch, at) = (start + record_room, |address: ProcessAddress| Address(address.0));
    let patch = Patch {
        start: at(start),
        zeroed: Span::sized(at(scratch), page),
        shared: Span::sized(at(scratch), 0),
        code: Span::sized(at(start + size), 0),
        note,
        ..Patch::default()
    };
    let (record, label) = (patch.encode(), Label::new(family, &patch, &mappings));
    let (mut region, file, _) = Region::map(&threads.borrow(&memory, &mappings)?, &patch, &record, &label)?;
    threads.keep_only(&[]);
    let mut fill = || {
        Region::fill(&file, &patch, &record, &[])?;
        region.set_state(&memory, State::Retired)?;
        let thread = threads.borrow(&memory, &mappings)?;
        let (mut sockets, mut place) = (None, scratch + page);
        for shared in all {
            let descriptor = match sockets.is_none().then(|| open_by_path(&process, &thread, &shared.file)).flatten() {
                Some(descriptor) => descriptor,
                None => {
                    let pair = sockets.take().map_or_else(|| connect(&process, &thread, scratch), Ok)?;
                    let (ours, theirs) = sockets.insert(pair);
                    thread.pass_descriptor(shared.file.as_fd(), ours, *theirs, scratch.0 + MESSAGE)?
                }
            };
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            let mapped = thread.map(place, shared.size, Protection::DATA, flags, Some((descriptor, 0)));
            thread.close(descriptor).and(mapped)?;
            place = place + room(shared);
        }
        for socket in open_sockets(&process, &memory, &patch)? {
            thread.close(socket)?;
        }
        // Children would only get the results of strangers. If they do, they are restored like any member.
        _ = thread.call(libc::SYS_madvise, &[start.0, size, libc::MADV_DONTFORK as u64]);
        Ok(())
    };
    fill().inspect_err(|_: &Error| _ = discard(threads, region))
}

/// The program must not run out of memory for our sake.
fn check_room(process: &Process, size: u64) -> Result<()> {
    let status = Status::of(process.thread)?;
    let [used, locked] = ["VmSize", "VmLck"].map(|key| status.bytes(key));
    let is_tight = process.limit("Max address space").is_some_and(|limit| size > limit.saturating_sub(used) / 2);
    if is_tight || (locked != 0 && size > MOST_LOCKED) {
        return Err(failure!(Denied, "its memory is limited or locked, and they would take {} KiB of it", size >> 10));
    }
    Ok(())
}

/// The sockets of a result region that are still open in the process.
pub fn open_sockets(process: &Process, memory: &Memory, patch: &Patch) -> Result<Vec<u64>> {
    let scratch = ProcessAddress::of(patch.zeroed.start, patch.bias);
    let [theirs, their_inode, ours, our_inode, pair] = memory.words(scratch)?;
    let inode = |number: u64| {
        let link = fs::read_link(process.path(&format!("fd/{number}"))).ok()?;
        link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
    };
    // We were killed before we noted their inodes. The kernel has stored their numbers, and made one after the other.
    if their_inode == 0 && pair != 0 {
        let numbers = [pair & u64::from(u32::MAX), pair >> 32];
        let is_pair = matches!(numbers.map(inode), [Some(first), Some(second)] if first.abs_diff(second) == 1);
        return Ok(if is_pair { numbers.into() } else { Vec::new() });
    }
    let noted = [(theirs, their_inode), (ours, our_inode)].into_iter();
    Ok(noted.filter(|&(number, known)| inode(number) == Some(known)).map(|(number, _)| number).collect())
}

/// Has the process open a file of ours. This needs no `pidfd_getfd`, which containers often forbid, but the process
/// must be our user's and see our /proc.
fn open_by_path(process: &Process, thread: &Borrowed<'_>, file: &File) -> Option<u64> {
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let (ours, seen) = (fs::metadata("/proc/self").ok()?, fs::metadata(process.path("root/proc")).ok()?);
    let is_alike = seen.dev() == ours.dev() && fs::metadata(process.path("fd")).ok()?.uid() == ours.uid();
    let shown = is_alike.then(|| thread.put_text(path.as_bytes()))?.ok()?;
    let flags = libc::O_RDWR | libc::O_CLOEXEC;
    thread.call(libc::SYS_openat, &[libc::AT_FDCWD as u64, shown, flags as u64]).ok()
}

/// Makes a pair of sockets in the process. Gives our end, and the number of the process's.
fn connect(process: &Process, thread: &Borrowed<'_>, scratch: ProcessAddress) -> Result<(OwnedFd, u64)> {
    let (kind, pair) = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, scratch + PAIR);
    thread.call(libc::SYS_socketpair, &[libc::AF_UNIX as u64, kind as u64, 0, pair.0])?;
    let both = thread.memory().word(pair)?;
    let (theirs, ours) = (both & u64::from(u32::MAX), both >> 32);
    let inode = |number: u64| fs::metadata(process.path(&format!("fd/{number}"))).map(|it| it.ino());
    thread.memory().write(scratch, &bytes_of(&[theirs, inode(theirs)?, ours, inode(ours)?]))?;
    Ok((kernel::duplicate(process.id.pid, ours as i32).context("pidfd_getfd failed")?, theirs))
}
