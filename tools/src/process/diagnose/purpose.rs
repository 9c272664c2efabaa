//! What a thread waits on a futex for, by the names on its stack.

use super::stack::{RawFrame, Walk};
use crate::text::names::demangle_briefly;

/// Procedures that wait for a lock, by the ends of their names. Those of the first list never record an owner.
const OWNERLESS_LOCKERS: [&str; 5] =
    ["lock_contended", "read_contended", "write_contended", "lock_slow", "lock_exclusive_slow"];
const LOCKERS: [&str; 4] = ["lll_lock_wait", "lll_lock_wait_private", "mutex_lock", "mutex_timedlock"];
/// Parts of the symbols of procedures that wait to be notified.
const CONDITIONS: [&str; 6] = ["pthread_cond_", "cnd_wait", "cnd_timedwait", "condition_variable", "Condvar", "4mpmc"];
const BARRIERS: [&str; 2] = ["pthread_barrier_wait", "7Barrier4wait"];
const SEMAPHORES: [&str; 3] = ["sem_wait", "sem_timedwait", "sem_clockwait"];

/// Runtimes that build their own locks from conditions and semaphores, by the starts of their files' names.
const RUNTIME_FILES: &str =
    "libjvm libj9 python libpython libpypy ruby libruby perl libperl libcoreclr mono- libmono libHSrts beam.smp";
/// The same where they are linked into a program, by the starts of symbols.
const RUNTIME_SYMBOLS: &str = "PyThread_ _PyMutex rb_ caml_ _ZN5tokio _ZN4absl _ZN11QBasicMutex";

/// How many frames may lie between the system call and the procedure that tells its purpose.
const NEAR_FOR_LOCKS: usize = 3;
const NEAR: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locker {
    /// The words after its futex are the program's own, whatever they look like.
    Ownerless,
    Other,
}

/// Of a wait that is not for a known lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A runtime waits in the same way for a lock of its own as for work.
    Runtime,
    Condition,
    Semaphore,
    Barrier,
    Unknown,
}

fn symbol(frame: &RawFrame) -> Option<String> {
    let (file, address) = frame.code.as_ref()?;
    Some(file.code.as_ref()?.symbol_at(*address)?.symbol.to_string())
}

pub fn locker(walk: &Walk) -> Option<Locker> {
    walk.frames.iter().take(NEAR_FOR_LOCKS).filter_map(symbol).find_map(|symbol| {
        let name = demangle_briefly(&symbol);
        let is_among = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
        is_among(&OWNERLESS_LOCKERS).then_some(Locker::Ownerless).or(is_among(&LOCKERS).then_some(Locker::Other))
    })
}

pub fn purpose(walk: &Walk) -> Purpose {
    let near = &walk.frames[..walk.frames.len().min(2 * NEAR)];
    let symbols = Vec::from_iter(near.iter().filter_map(symbol));
    let starts = |text: &str, starts: &str| starts.split(' ').any(|start| text.starts_with(start));
    let is_in_runtime = |frame: &RawFrame| match &frame.code {
        Some((file, _)) => starts(file.path.rsplit('/').next().unwrap_or_default(), RUNTIME_FILES),
        // Code without a file was compiled by a runtime.
        None => !frame.is_guessed,
    };
    let has = |parts: &[&str]| symbols.iter().take(NEAR).any(|symbol| parts.iter().any(|part| symbol.contains(part)));
    if near.iter().any(is_in_runtime) || symbols.iter().any(|symbol| starts(symbol, RUNTIME_SYMBOLS)) {
        return Purpose::Runtime;
    }
    let known =
        [(&BARRIERS[..], Purpose::Barrier), (&CONDITIONS, Purpose::Condition), (&SEMAPHORES, Purpose::Semaphore)];
    known.into_iter().find(|(parts, _)| has(parts)).map_or(Purpose::Unknown, |(_, purpose)| purpose)
}
