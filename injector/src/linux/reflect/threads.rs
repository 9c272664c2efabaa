//! Recording threads, and making them again in a copy.

use std::time::Duration;

use super::copy_thread::CopyThread;
use super::fork::{ANSWER, query};
use crate::error::{Context, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::trace::{BorrowContext, Borrowed, RemoteCalls, Threads, Tracee};
use crate::linux::{isa, kernel, process};
use crate::requests::reflect::{Processor, Thread};
use crate::{Mapping, Pid, ProcessAddress};

/// Those of glibc's threads that have not ended: exiting, joinable and detached.
const THREAD_STATES: std::ops::RangeInclusive<Pid> = 1..=3;

/// Reads what is only to be had while the thread is stopped, and its `inner_id` unless that is known.
pub fn record(tracee: Tracee, inner_id: Option<Pid>) -> Result<Thread> {
    let general = (Thread::GENERAL_REGISTERS, tracee.register_set(libc::NT_PRSTATUS)?);
    let others = isa::REGISTER_SETS.iter().filter_map(|&kind| Some((kind, tracee.register_set(kind as i32).ok()?)));
    Ok(Thread {
        id: tracee.0,
        inner_id: inner_id.or_else(|| process::inner_id(tracee.0)).unwrap_or(tracee.0),
        register_sets: [general].into_iter().chain(others).collect(),
        signal_mask: tracee.signal_mask()?,
        robust_list: kernel::robust_list(tracee.0),
        rseq: tracee.rseq_area(),
        ..Thread::default()
    })
}

/// Only a thread itself can say which word is cleared at its end. A C library either gives all threads the same one,
/// which is zero while it is unused, or has one at a fixed distance from each thread pointer. That holds the thread's
/// id or, since glibc 2.43, its state. So the borrowed thread answers for all.
pub fn find_end_words(threads: &mut [Thread], borrowed: &Borrowed, inner_id: Pid) {
    let Some([word, ..]) = query(borrowed, libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, ANSWER]) else {
        return;
    };
    let word = ProcessAddress(word);
    let pointer = |thread: &Thread| thread.thread_pointer(isa::ARCHITECTURE).map(ProcessAddress);
    let base = threads.iter().find(|thread| thread.id == borrowed.tracee().0).and_then(pointer);
    let value = borrowed.memory().bytes(word, 4).ok().and_then(|it| it.try_into().ok()).map(Pid::from_ne_bytes);
    let is_in_use = value.is_some_and(|value| value == inner_id || THREAD_STATES.contains(&value));
    let is_own = |base: &ProcessAddress| base.0.abs_diff(word.0) < 8192 && is_in_use;
    let distance = base.filter(is_own).map(|base| word - base);
    for thread in threads {
        thread.end_word = distance.zip(pointer(thread)).map_or(word, |(distance, base)| base + distance);
    }
}

/// Stops each thread alone for a moment, unless all are held.
pub fn find_alternate_stacks(recorded: &mut [Thread], threads: &mut Threads, memory: &Memory, mappings: &[Mapping]) {
    let context = BorrowContext { memory, mappings, overrides_seccomp: threads.overrides_seccomp };
    for thread in recorded.iter_mut().filter(|thread| thread.alternate_stack.is_none()) {
        if !threads.is_held {
            // A thread of low priority may wait long for a processor to stop on.
            _ = threads.stop_some(&[thread.id], Duration::from_secs(5));
        }
        let stopped = threads.stopped.iter_mut().find(|stopped| stopped.tracee.0 == thread.id);
        let borrowed = stopped.and_then(|stopped| Borrowed::new(stopped, context, isa::Job::SystemCall).ok());
        thread.alternate_stack = borrowed.and_then(|borrowed| alternate_stack(&borrowed));
        threads.keep_only(&[]);
    }
}

pub fn alternate_stack(thread: &Borrowed) -> Option<[u64; 3]> {
    let [base, flags, size, _] = query(thread, libc::SYS_sigaltstack, &[0, ANSWER])?;
    Some([base, u64::from(flags as u32 & !(libc::SS_ONSTACK as u32)), size])
}

/// Adds what can be read while the threads run.
pub fn describe(threads: &mut [Thread], pid: Pid) {
    threads.sort_by_cached_key(|thread| if thread.id == pid { 0 } else { thread.id as u64 });
    for thread in threads {
        thread.name = process::read(thread.id, "comm").unwrap_or_default().trim_ascii_end().to_vec();
    }
}

/// The effective, permitted and inheritable sets.
pub type Capabilities = [u64; 3];

/// Gives the thread what the kernel kept for the old one. It makes no calls for us afterwards.
pub fn restore(new: &CopyThread, thread: &Thread, processor: &Processor, capabilities: Capabilities) -> Result<()> {
    let general = thread.register_set(Thread::GENERAL_REGISTERS).unwrap_or_default();
    if general.len() != size_of::<crate::linux::isa::Registers>() {
        return Err(failure!(Other, "the registers of thread {} are damaged", thread.id));
    }
    // Registering the area makes the kernel forget the sequence in progress.
    let sequence = thread.rseq.and_then(|(area, ..)| new.words::<4>(new.memory().word(area + 8).ok()?).ok());
    register(new, thread)?;
    limit(new, capabilities)?;

    let tracee = new.tracee;
    new.stop_plainly()?;
    for (kind, saved) in thread.register_sets.iter().filter(|(kind, _)| isa::REGISTER_SETS.contains(kind)) {
        let present = tracee.register_set(*kind as i32).ok();
        if let Some(bytes) = present.and_then(|present| isa::adapt_register_set(*kind, saved, processor, present)) {
            let outcome = tracee.set_register_set(*kind as i32, &bytes);
            outcome.context(format_args!("cannot restore register set {kind:#x}"))?;
        }
    }
    tracee.set_register_set(libc::NT_PRSTATUS, general)?;
    let mut registers = tracee.registers()?;
    isa::reissue_system_call(&mut registers, new.memory());
    if let Some([_, start, length, abort]) = sequence
        && registers.program_counter().0.wrapping_sub(start) < length
    {
        registers.set_program_counter(ProcessAddress(abort));
    }
    tracee.set_registers(&registers)?;
    tracee.set_signal_mask(thread.signal_mask)
}

fn register(new: &CopyThread, thread: &Thread) -> Result<()> {
    new.call(libc::SYS_set_tid_address, &[thread.end_word.0])?;
    if thread.robust_list[0] != 0 {
        new.call(libc::SYS_set_robust_list, &thread.robust_list)?;
    }
    if let Some((area, size, signature)) = thread.rseq {
        new.call(libc::SYS_rseq, &[area.0, size.into(), 0, signature.into()])?;
    }
    if let Some(stack) = thread.alternate_stack {
        new.call(libc::SYS_sigaltstack, &[new.put_words(&stack)?])?;
    }
    new.call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, new.put_text(&thread.name)?]).map(drop)
}

pub fn limit(new: &CopyThread, capabilities: Capabilities) -> Result<()> {
    const VERSION: u64 = 0x2008_0522;
    let sets = [0, 32].map(|shift| capabilities.map(|set| ((set >> shift) as u32).to_ne_bytes()));
    new.call(libc::SYS_capset, &[new.put_words(&[VERSION])?, new.put(sets.as_flattened().as_flattened())?]).map(drop)
}
