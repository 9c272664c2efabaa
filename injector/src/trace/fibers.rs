//! Signal frames on stacks that no thread stands on.
//!
//! A handler that switches stacks, as one that preempts fibers does, leaves its frame behind, and returns through it
//! much later. Nothing leads to such a frame, so all of the process's data is searched. That is done while it runs,
//! and again in the pause only if there was one.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{SavedPlace, spare_stack};
use crate::ProcessAddress;
use crate::error::Result;
use crate::host::{self, FRAME_SIGNATURE, FRAME_STACK, SIGNAL_FRAME_PHASE, word_at};
use crate::maps::Mapping;
use crate::memory::Memory;
use crate::process::{Process, Status, page_size};

/// A larger mapping is a reservation, such as a sanitizer's, whose page table alone would take minutes to read.
const LARGEST_MAPPING: u64 = 64 << 30;
const PIECE: u64 = 1 << 20;
const LARGEST_FRAME: u64 = 16 << 10;

/// Where fibers' stacks may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Homes {
    Data,
    /// As local arrays. Every handler that has returned leaves a frame there too, so this is only for a program that
    /// is known to make fibers.
    DataAndStacks,
}

/// `None` unless a process has left a frame on a stack of its own making.
pub fn find_preempted(process: &Process, memory: &Memory) -> Result<Option<Homes>> {
    use libc::*;
    // The last two are the C library's own.
    const NEVER_PREEMPT: [i32; 14] = [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGTERM, SIGCHLD, SIGWINCH, 32, 33,
    ];
    let others = NEVER_PREEMPT.iter().fold(u64::MAX, |set, signal| set & !(1 << (signal - 1)));
    if Status::of(process.thread)?.bits("SigCgt") & others == 0 {
        return Ok(None);
    }
    let makes_fibers = process.mappings()?.iter().any(|mapping| imports_makecontext(mapping, memory));
    let homes = if makes_fibers { Homes::DataAndStacks } else { Homes::Data };
    Ok((!saved_places(process, memory, homes)?.is_empty()).then_some(homes))
}

/// A component's dynamic strings are near its start. The C library, which defines the name, alone has the second one.
fn imports_makecontext(mapping: &Mapping, memory: &Memory) -> bool {
    const LATEST_STRINGS: u64 = 16 << 20;
    let is_component = mapping.inode != 0
        && mapping.offset == 0
        && !mapping.is_shared
        && mapping.protection.read
        && !mapping.name.starts_with(b"/dev/")
        && memory.bytes(mapping.start, 4).is_ok_and(|bytes| bytes == b"\x7fELF");
    is_component
        && memory.bytes(mapping.start, mapping.size().min(LATEST_STRINGS)).is_ok_and(|bytes| {
            let has = |name: &[u8]| memchr::memmem::find(&bytes, name).is_some();
            has(b"\0makecontext\0") && !has(b"\0gnu_get_libc_release\0")
        })
}

/// Some of the frames may have been returned through already.
pub fn saved_places(process: &Process, memory: &Memory, homes: Homes) -> Result<Vec<SavedPlace>> {
    let may_hold_fibers = |mapping: &&Mapping| {
        let is_data = mapping.protection.write && !mapping.is_shared && mapping.size() <= LARGEST_MAPPING;
        is_data
            && (homes == Homes::DataAndStacks || !spare_stack::is_main(mapping) && !is_thread_stack(mapping, memory))
    };
    let (table, mappings) = (File::open(process.path("pagemap")).ok(), process.mappings()?);
    let (mut places, mut buffer) = (Vec::new(), vec![0; (PIECE + LARGEST_FRAME) as usize]);
    let (signature_offset, signature) = (FRAME_SIGNATURE.0, FRAME_SIGNATURE.1.to_ne_bytes());
    let finder = memchr::memmem::Finder::new(&signature);
    for range in mappings.iter().filter(may_hold_fibers).flat_map(|mapping| used_ranges(mapping, table.as_ref())) {
        for start in (range.start.0..range.end.0).step_by(PIECE as usize).map(ProcessAddress) {
            let wanted = (range.end - start).min(PIECE) + LARGEST_FRAME;
            let size = memory.read_some(start, &mut buffer[..wanted as usize]);
            let offsets = finder.find_iter(&buffer[..size]).filter_map(|found| found.checked_sub(signature_offset));
            let own = offsets.filter(|&offset| (offset as u64) < wanted - LARGEST_FRAME);
            places.extend(own.filter_map(|offset| saved_place(&buffer[offset..size], start + offset as u64)));
        }
    }
    Ok(SavedPlace::with_those_of_stubs(places, memory))
}

/// A frame on an alternate stack cannot be left behind, since the next signal would overwrite it.
fn saved_place(bytes: &[u8], address: ProcessAddress) -> Option<SavedPlace> {
    const DISARMS: u64 = 1 << 31;
    let frame = host::signal_frame(bytes, address).filter(|_| address.0 % 16 == SIGNAL_FRAME_PHASE)?;
    let [base, flags, size] = [0, 8, 16].map(|field| word_at(bytes, FRAME_STACK + field));
    let is_on_alternate_stack = address.0.wrapping_sub(base?) < size? && flags? & DISARMS == 0;
    let value = ProcessAddress(word_at(bytes, frame.program_counter)?);
    (!is_on_alternate_stack).then_some(SavedPlace { slot: address + frame.program_counter as u64, value })
}

/// glibc keeps a thread's list of robust mutexes at the top of its stack, also after the thread has ended. Missing a
/// stack here costs only time.
fn is_thread_stack(mapping: &Mapping, memory: &Memory) -> bool {
    const LOCK_OFFSET: u64 = -32i64 as u64;
    let (mut top, start) = ([0; 4096], mapping.end.offset(-4096));
    let is_empty_list = |top: &[u8], offset: usize| {
        word_at(top, offset) == Some(start.0 + offset as u64) && word_at(top, offset + 8) == Some(LOCK_OFFSET)
    };
    // A static program's first thread has its list on the heap.
    mapping.name.is_empty()
        && memory.read_some(start, &mut top) == top.len()
        && (0..top.len()).step_by(8).any(|offset| is_empty_list(&top, offset))
}

/// The runs of pages that the process has written. Reading any other would give it page tables, or read a file.
fn used_ranges(mapping: &Mapping, table: Option<&File>) -> Vec<Range<ProcessAddress>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FILE_PAGE: u64 = 1 << 61;
    let (page, mut ranges) = (page_size(), Vec::<Range<ProcessAddress>>::new());
    for first in (mapping.start.0..mapping.end.0).step_by(4096 * page as usize) {
        let mut entries = vec![0; ((mapping.end.0 - first) / page).min(4096) as usize * 8];
        if table.is_none_or(|table| table.read_exact_at(&mut entries, first / page * 8).is_err()) {
            return vec![mapping.range()];
        }
        for (&entry, index) in entries.as_chunks().0.iter().zip(0..) {
            let (entry, start) = (u64::from_ne_bytes(entry), ProcessAddress(first + index * page));
            match ranges.last_mut() {
                _ if entry & PRESENT_OR_SWAPPED == 0 || entry & FILE_PAGE != 0 => {}
                Some(last) if last.end == start => last.end = start + page,
                _ => ranges.push(start..start + page),
            }
        }
    }
    ranges
}
