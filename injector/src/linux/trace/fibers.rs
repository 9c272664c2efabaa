//! Signal frames on stacks that no thread stands on.
//!
//! A handler that switches stacks, as one that preempts fibers does, leaves its frame behind, and returns through it
//! much later. Nothing leads to such a frame, so all of the process's data is searched. That is done while it runs,
//! and again in the pause only if there was one.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{SavedPlace, imports, stub_area};
use crate::error::Result;
use crate::linux::isa::{SIGNAL_FRAME, word_at};
use crate::linux::kernel;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, Status, page_size};
use crate::linux::signals::signal_set;
use crate::{Mapping, ProcessAddress};

/// Reading the page table of a larger mapping, such as a sanitizer's, entry by entry would take up to minutes.
const LARGEST_MAPPING: u64 = 64 << 30;
const PIECE: u64 = 1 << 20;
const LARGEST_FRAME: u64 = 16 << 10;

/// Where fibers' stacks may be.
#[derive(Default)]
pub struct StackAreas {
    /// Anywhere but in threads' stacks.
    data: bool,
    /// In shared memory too, which can be very large.
    shared: bool,
    /// The ends of the threads' stacks that may hold them as local arrays.
    stacks: Vec<ProcessAddress>,
    /// Why not all fibers can be led into new code.
    pub obstacle: Option<&'static str>,
}

impl StackAreas {
    pub fn is_empty(&self) -> bool {
        !self.data && self.stacks.is_empty()
    }
}

/// There are none unless a process has left a frame on a stack of its own making.
pub fn find_preempted(process: &Process, memory: &Memory) -> Result<StackAreas> {
    use libc::*;
    // The last two are the C library's own.
    const NEVER_PREEMPT: [i32; 14] = [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGTERM, SIGCHLD, SIGWINCH, 32, 33,
    ];
    if Status::of(process.thread)?.bits("SigCgt") & !signal_set(&NEVER_PREEMPT) == 0 {
        return Ok(StackAreas::default());
    }
    let (mappings, mut areas) = (process.mappings()?, StackAreas::default());
    let (table, buffer) = (File::open(process.path("pagemap")).ok(), &mut Vec::new());
    // Most servers link OpenSSL, whose fibers always yield by a call.
    let makes_fibers = imports::any_component(&mappings, memory, &|has| has("makecontext") && !has("ASYNC_start_job"));
    let makes_fibers = makes_fibers == Some(true);
    for mapping in mappings.iter().filter(|mapping| may_hold_fibers(mapping)) {
        let Some(used) = used_ranges(mapping, table.as_ref()) else {
            areas.obstacle = Some(
                "it handles a signal that may preempt fibers, and has a mapping of more than 64 GiB, which cannot be \
                searched for them before Linux 6.7; rewrite the file instead",
            );
            continue;
        };
        let places = search(&used, memory, buffer);
        if !is_stack(mapping, memory) {
            areas.data |= !places.is_empty();
            if mapping.is_shared && !places.is_empty() {
                areas.shared = true;
                areas.obstacle = Some(
                    "it has preempted fibers in shared memory, where a process without the patch may run them; \
                    rewrite the file instead",
                );
            }
        } else if let (Some(lowest), Some(highest)) = (places.first(), places.last()) {
            // Every handler that has returned leaves a frame too. Arrays show by unused pages between them, or by
            // frames that lie far apart.
            let has_arrays = makes_fibers || used.len() > 1 || highest.slot - lowest.slot >= LARGEST_FRAME;
            areas.stacks.extend(has_arrays.then_some(mapping.end));
            areas.data |= makes_fibers;
        }
    }
    Ok(areas)
}

/// Some of the frames may have been returned through already.
pub fn saved_places(process: &Process, memory: &Memory, areas: &StackAreas) -> Result<Vec<SavedPlace>> {
    if areas.is_empty() {
        return Ok(Vec::new());
    }
    let (table, buffer, mut places) = (File::open(process.path("pagemap")).ok(), &mut Vec::new(), Vec::new());
    let is_in_area = |mapping: &Mapping| match mapping.is_shared {
        true => areas.shared,
        false => areas.stacks.contains(&mapping.end) || areas.data && !is_stack(mapping, memory),
    };
    for mapping in process.mappings()?.iter().filter(|mapping| may_hold_fibers(mapping) && is_in_area(mapping)) {
        places.extend(search(&used_ranges(mapping, table.as_ref()).unwrap_or_default(), memory, buffer));
    }
    Ok(SavedPlace::with_those_of_stubs(places, memory))
}

/// Reading a device's memory may have effects.
fn may_hold_fibers(mapping: &Mapping) -> bool {
    let is_in = |folder: &str| mapping.name.starts_with(folder.as_bytes());
    let is_device =
        is_in("/dev/") && !is_in("/dev/zero") && !is_in("/dev/shm/") || is_in("/sys/") || is_in("anon_inode:");
    mapping.protection.write && !(mapping.is_shared && (is_device || is_in("/memfd:regraft-")))
}

/// The frames in some ranges, in the order of their addresses. `buffer` is scratch space.
fn search(ranges: &[Range<ProcessAddress>], memory: &Memory, buffer: &mut Vec<u8>) -> Vec<SavedPlace> {
    let (signature_offset, signature) = (SIGNAL_FRAME.signature.0, SIGNAL_FRAME.signature.1.to_ne_bytes());
    let (finder, mut places) = (memchr::memmem::Finder::new(&signature), Vec::new());
    for range in ranges {
        for start in (range.start.0..range.end.0).step_by(PIECE as usize).map(ProcessAddress) {
            let own = (range.end - start).min(PIECE) as usize;
            buffer.resize(buffer.len().max(own + LARGEST_FRAME as usize), 0);
            let size = memory.read_some(start, &mut buffer[..own + LARGEST_FRAME as usize]);
            let offsets = finder.find_iter(&buffer[..size]).filter_map(|found| found.checked_sub(signature_offset));
            for offset in offsets.filter(|&offset| offset < own) {
                places.extend(saved_place(&buffer[offset..size], start + offset as u64));
            }
        }
    }
    places
}

/// A frame on an alternate stack cannot be left behind, since the next signal would overwrite it.
fn saved_place(bytes: &[u8], address: ProcessAddress) -> Option<SavedPlace> {
    const DISARMS: u64 = 1 << 31;
    let place = SavedPlace::in_frame(bytes, address).filter(|_| address.0 % 16 == SIGNAL_FRAME.phase)?;
    let [base, flags, size] = [0, 8, 16].map(|field| word_at(bytes, SIGNAL_FRAME.alternate_stack + field));
    let is_on_alternate_stack = address.0.wrapping_sub(base?) < size? && flags? & DISARMS == 0;
    (!is_on_alternate_stack).then_some(place)
}

/// glibc keeps a thread's list of robust mutexes at the top of its stack, also after the thread has ended. Missing a
/// stack here costs only time.
fn is_stack(mapping: &Mapping, memory: &Memory) -> bool {
    const LOCK_OFFSET: u64 = -32i64 as u64;
    let (mut top, start) = ([0; 4096], mapping.end.offset(-4096));
    let is_empty_list = |top: &[u8], offset: usize| {
        word_at(top, offset) == Some(start.0 + offset as u64) && word_at(top, offset + 8) == Some(LOCK_OFFSET)
    };
    // A static program's first thread has its list on the heap.
    stub_area::is_main_stack(mapping)
        || mapping.name.is_empty()
            && memory.read_some(start, &mut top) == top.len()
            && (0..top.len()).step_by(8).any(|offset| is_empty_list(&top, offset))
}

/// The runs of pages that the process has written. Reading any other would give it page tables, or read a file.
/// `None` if finding them would take too long.
fn used_ranges(mapping: &Mapping, table: Option<&File>) -> Option<Vec<Range<ProcessAddress>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FILE_PAGE: u64 = 1 << 61;
    const SCANNED_AS_PRESENT_OR_SWAPPED: u64 = 3 << 3;
    if mapping.size() > LARGEST_MAPPING {
        return kernel::scan_pages(table?, mapping.range(), SCANNED_AS_PRESENT_OR_SWAPPED);
    }
    let (page, mut ranges) = (page_size(), Vec::<Range<ProcessAddress>>::new());
    for first in (mapping.start.0..mapping.end.0).step_by(4096 * page as usize) {
        let mut entries = vec![0; ((mapping.end.0 - first) / page).min(4096) as usize * 8];
        if table.is_none_or(|table| table.read_exact_at(&mut entries, first / page * 8).is_err()) {
            return Some(vec![mapping.range()]);
        }
        for (&entry, index) in entries.as_chunks().0.iter().zip(0..) {
            let (entry, start) = (u64::from_ne_bytes(entry), ProcessAddress(first + index * page));
            match ranges.last_mut() {
                _ if entry & PRESENT_OR_SWAPPED == 0 || entry & FILE_PAGE != 0 && !mapping.is_shared => {}
                Some(last) if last.end == start => last.end = start + page,
                _ => ranges.push(start..start + page),
            }
        }
    }
    Some(ranges)
}
