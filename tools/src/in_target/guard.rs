//! Keeping a thread from entering a probe while it is in one, as a signal handler or a library call would make it.
//!
//! A probe cannot have thread-local storage, so each thread takes an entry of a table by its thread pointer. The
//! entry holds the stack pointer of the running probe. That tells a probe which a handler left by `longjmp` from one
//! that is still running: only deeper code, or code on a signal stack, can be inside it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use super::{Counter, Shareable, system};

const HASH_BITS: u32 = 13;
/// The search for an entry does not wrap.
const LONGEST_SEARCH: usize = 128;
const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;

pub(crate) const SKIPPED_CALLS: &str = "regraft: skipped calls";
/// The static that counts a probe's panics is named by this and the probe's name.
pub(crate) const PANICKED: &str = "regraft: panics of ";
pub(crate) const ON_PANIC: &str = "regraft: on panic";

#[repr(align(32))]
struct Entry {
    thread: AtomicUsize,
    /// 0 outside probes.
    probe_stack: AtomicUsize,
}

struct Threads {
    entries: [Entry; (1 << HASH_BITS) + LONGEST_SEARCH],
    /// Threads that start later inherit or are given a thread pointer, so this never turns false again.
    has_pointers: AtomicBool,
}

crate::__describe!(static THREADS: Threads = Threads {
    entries: [const { Entry { thread: AtomicUsize::new(0), probe_stack: AtomicUsize::new(0) } }; _],
    has_pointers: AtomicBool::new(false),
}, PRIVATE, "regraft: threads");
crate::__describe!(static SKIPPED: Counter = Counter::ZERO, NOTICE, SKIPPED_CALLS);
crate::__describe!(ROUTINE, ON_PANIC, on_panic as *const (), 0);

/// Where the search for a thread's entry is after some steps.
#[inline(always)]
fn entry(thread: usize, steps: usize) -> &'static Entry {
    let index = (thread.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - HASH_BITS)).wrapping_add(steps);
    // SAFETY: no search takes more steps than the table has spare entries. A check would let every probe panic.
    unsafe { &*(&raw const THREADS.value.entries).cast::<Entry>().wrapping_add(index) }
}

/// For code that only a loader can have started.
#[inline(always)]
pub(super) fn assume_thread_pointers() {
    if !THREADS.value.has_pointers.load(Relaxed) {
        THREADS.value.has_pointers.store(true, Relaxed);
    }
}

#[inline(always)]
pub fn guarded(probe: impl FnOnce()) {
    let stack = system::stack_pointer();
    if THREADS.value.has_pointers.load(Relaxed) {
        // SAFETY: the flag says that there is one.
        let thread = unsafe { system::inverted_thread_pointer() };
        let own = entry(thread, 0);
        if own.thread.load(Relaxed) == thread && own.probe_stack.load(Relaxed) == 0 {
            return run(own, stack, probe);
        }
    }
    guarded_slowly(stack, probe);
}

#[cold]
#[inline(never)]
fn guarded_slowly(stack: usize, probe: impl FnOnce()) {
    let is_inside = |outer| outer != 0 && (stack < outer || (stack > outer && system::may_be_on_signal_stack()));
    match find_entry() {
        Some(own) if !is_inside(own.probe_stack.load(Relaxed)) => run(own, stack, probe),
        _ => SKIPPED.value.add(1),
    }
}

#[inline(always)]
fn run(own: &Entry, stack: usize, probe: impl FnOnce()) {
    own.probe_stack.store(stack, Relaxed);
    compiler_fence(SeqCst);
    probe();
    compiler_fence(SeqCst);
    own.probe_stack.store(0, Relaxed);
}

#[inline(never)]
fn find_entry() -> Option<&'static Entry> {
    let thread = if THREADS.value.has_pointers.load(Relaxed) || system::has_thread_pointer() {
        THREADS.value.has_pointers.store(true, Relaxed);
        // SAFETY: there is one.
        unsafe { system::inverted_thread_pointer() }
    } else {
        system::thread_id()
    };
    let mut steps = 0;
    while steps < LONGEST_SEARCH {
        let candidate = entry(thread, steps);
        let owner = candidate.thread.load(Relaxed);
        if owner == thread || (owner == 0 && candidate.thread.compare_exchange(0, thread, Relaxed, Relaxed).is_ok()) {
            return Some(candidate);
        }
        steps = steps.wrapping_add(1);
    }
    None
}

/// Runs once the stack is back at the probe's stub. `message` is a string parameter's word.
extern "C" fn on_panic(panics: &Counter, message: u64) {
    if let Some(own) = find_entry() {
        own.probe_stack.store(0, Relaxed);
    }
    panics.add(1);
    // SAFETY: the stub passes such a word.
    system::write_to_standard_error(unsafe { <&str as super::Parameter>::from_word(message) });
}
