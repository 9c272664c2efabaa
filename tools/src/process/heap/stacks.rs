//! Finding the dead parts of stacks, whose stale pointers must not keep a block alive: what is below a stack pointer,
//! and all of an ended thread's stack.
//!
//! A mapping does not say where a stack is, since the kernel merges neighbours and a guard need not be a mapping. So
//! the bounds come from glibc's record of each thread, which lies at the top of its stack. A *landmark* is a
//! word of that record that can be recognised in raw memory.

use std::ops::Range;

use regraft_injector::ProcessAddress;
use regraft_injector::capture::pthread;
use regraft_injector::reflect::{State, Thread};
use regraft_ir::Architecture;

use super::walk::Ranges;
use super::{read_words, words};
use crate::process::reflect::Snapshot;

/// No record reaches further from its landmark, in either direction.
const RECORD_REACH: u64 = 2048;
/// In the state of cancellation: the thread is ending, and it has been joined or was detached.
const EXITING: u64 = 0x10;
const RELEASED: u64 = 0x20;

struct Record {
    landmark: u64,
    /// With the guard, thread-local storage and the record itself.
    block: Range<u64>,
    /// Where the record says that.
    block_field: u64,
    tid: i32,
    cancellation: u64,
}

/// Gives the stacks, and their dead parts. `landmarks` are the places outside the heap that look like those of records.
pub fn find(snapshot: &Snapshot, mut landmarks: Vec<u64>) -> (Ranges, Ranges) {
    let state = snapshot.state();
    // A program may give a thread a stack from the heap.
    let own = Vec::from_iter(state.threads.iter().filter_map(|thread| own_landmark(snapshot, thread)));
    landmarks.extend(own.iter().map(|&(landmark, _)| landmark));
    landmarks.sort_unstable();
    landmarks.dedup();
    let mut records = Vec::from_iter(landmarks.into_iter().filter_map(|landmark| Record::at(snapshot, landmark)));
    records.sort_by_cached_key(|record| record.block.start);

    let stack_pointer = |thread: &Thread| thread.stack_pointer(state.architecture());
    let mut pointers = Vec::from_iter(state.threads.iter().filter_map(stack_pointer));
    pointers.sort_unstable();
    let users = |stack: &Range<u64>| {
        pointers.partition_point(|&it| it < stack.end) - pointers.partition_point(|&it| it < stack.start)
    };
    let red_zone = u64::from(state.architecture().convention().red_zone);
    let stack_at = |pointer: u64| {
        let recorded = records[..records.partition_point(|it| it.block.start <= pointer)].last();
        let recorded = recorded.map(|record| record.block.clone()).filter(|block| block.contains(&pointer));
        recorded.or_else(|| plain_stack(state, pointer))
    };
    let below_pointer = |thread: &Thread| {
        let pointer = stack_pointer(thread)?;
        // A signal stack may be an array in one of the thread's frames, with live ones below it.
        if thread.alternate_stack.is_some_and(|[start, _, size]| pointer.wrapping_sub(start) < size) {
            return None;
        }
        let stack = stack_at(pointer).filter(|stack| users(stack) == 1)?;
        Some(stack.start..pointer.saturating_sub(red_zone))
    };
    let mut dead = Vec::from_iter(state.threads.iter().filter_map(below_pointer));

    let mut thread_pointers =
        Vec::from_iter(state.threads.iter().filter_map(|it| it.thread_pointer(state.architecture())));
    thread_pointers.sort_unstable();
    let has_ended = |record: &&Record| {
        let next = thread_pointers.get(thread_pointers.partition_point(|&it| it < record.block.start));
        let is_in_use = users(&record.block) != 0 || next.is_some_and(|&it| it < record.block.end);
        !is_in_use && (record.tid <= 0 || record.cancellation & EXITING != 0)
    };
    let to_thread_pointer = own.first().map(|&(landmark, pointer)| pointer.wrapping_sub(landmark));
    for record in records.iter().filter(has_ended) {
        dead.extend(to_thread_pointer.map(|distance| record.remains(state, distance)).unwrap_or_default());
    }
    dead.extend(ended_main_stack(snapshot).filter(|stack| users(stack) == 0));
    let whole = records.iter().map(|record| record.block.clone()).chain(pointers.iter().filter_map(|&it| stack_at(it)));
    (Ranges::new(whole.collect()), Ranges::new(dead))
}

/// With the thread pointer. The record starts there on x86-64, and ends there on AArch64.
fn own_landmark(snapshot: &Snapshot, thread: &Thread) -> Option<(u64, u64)> {
    let pointer = thread.thread_pointer(snapshot.state().architecture())?;
    let start = ProcessAddress(pointer.checked_sub(match snapshot.state().architecture() {
        Architecture::X86_64 => 0,
        Architecture::Aarch64 => RECORD_REACH,
    })?);
    let bytes = snapshot.read(start, RECORD_REACH as usize).or_else(|_| snapshot.read(start, 1536)).ok()?;
    words(start, &bytes).find(|&(place, word)| pthread::is_landmark(place, word)).map(|(place, _)| (place, pointer))
}

impl Record {
    /// `None` unless glibc still has it in a list, and so owns its stack. The main thread's names no stack.
    fn at(snapshot: &Snapshot, landmark: u64) -> Option<Self> {
        let links = landmark.checked_sub(pthread::LINKS)?;
        let [next, _, tid] = read_words(snapshot, links)?;
        read_words::<2>(snapshot, next).filter(|&[_, back]| back == links)?;
        let [cancellation] = read_words(snapshot, landmark - pthread::CANCELLATION)?;
        let start = landmark.checked_add(pthread::TABLE)?;
        let fields: [u64; 32] = read_words(snapshot, start)?;
        // The stack's start, size and guard size follow each other.
        let block = |&[first, size, guard]: &[u64; 3]| {
            let end = first.checked_add(size)?;
            let is_block = first < links && start < end && size < first && guard < size && guard.is_multiple_of(4096);
            let is_mapped = |address| snapshot.state().region_at(ProcessAddress(address)).is_some();
            // Only thread-local storage can lie above the record.
            (is_block && end - start < size && end - start < 1 << 26 && is_mapped(first) && is_mapped(end - 1))
                .then_some(first..end)
        };
        let (index, block) = (0..).zip(fields.array_windows()).find_map(|(index, it)| Some((index, block(it)?)))?;
        Some(Self { landmark, block, block_field: start + 8 * index, tid: tid as i32, cancellation })
    }

    /// What is dead of an ended thread. glibc keeps its table of thread-local blocks, whose address is at the thread
    /// pointer, and the result is live until the thread is joined.
    fn remains(&self, state: &State, to_thread_pointer: u64) -> Vec<Range<u64>> {
        let pointer = self.landmark.wrapping_add(to_thread_pointer);
        let mut parts = match state.architecture() {
            Architecture::Aarch64 => {
                vec![self.block.start..self.landmark - pthread::LINKS, pointer.saturating_add(16)..self.block.end]
            }
            Architecture::X86_64 => Vec::from_iter(Some(self.block.start..pointer.min(self.landmark))),
        };
        if self.cancellation & RELEASED != 0 {
            parts.push(self.landmark..self.block_field);
        }
        parts
    }
}

/// A mapping that is plainly a stack, though glibc has no record of it.
fn plain_stack(state: &State, pointer: u64) -> Option<Range<u64>> {
    let mapping = &state.region_at(ProcessAddress(pointer))?.mapping;
    let below = state.region_at(mapping.start.offset(-1));
    let has_guard = below.is_some_and(|below| !below.mapping.protection.read && below.mapping.size() <= 1 << 20);
    (mapping.name == b"[stack]" || has_guard).then_some(mapping.start.0..mapping.end.0)
}

/// The frames of a main thread that has ended. The arguments and the environment above them stay in use.
fn ended_main_stack(snapshot: &Snapshot) -> Option<Range<u64>> {
    const MOST_ARGUMENTS: u64 = 1 << 20;
    let state = snapshot.state();
    if state.threads.iter().any(|thread| thread.id == state.pid) {
        return None;
    }
    // The kernel puts the count of arguments, their addresses and the environment's, its vector, and then these bytes.
    let random = state.auxiliary(libc::AT_RANDOM)? & !7;
    let stack = state.region_at(ProcessAddress(random))?.mapping.start.0;
    let start = ProcessAddress(stack.max(random.saturating_sub(8 * MOST_ARGUMENTS)));
    let bytes = snapshot.read(start, (random - start.0) as usize).ok()?;
    let vector = memchr::memmem::rfind(&bytes, state.auxiliary_vector.get(..32)?)?;
    let (count, _) = words(start, &bytes[..vector]).filter(|(_, word)| (1..MOST_ARGUMENTS).contains(word)).last()?;
    Some(stack..count)
}
