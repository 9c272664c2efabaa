//! Hearing of libraries as they are loaded, and of the moment when the loader is done.
//!
//! The loader calls an empty procedure for debuggers, who put a breakpoint there. That would kill the process if we
//! died, so we make it raise a signal that is ignored by default.

use crate::error::{Result, failure};
use crate::linux::isa;
use crate::linux::memory::Memory;
use crate::linux::process::page_size;
use crate::linux::trace::{RemoteCalls, Threads, Tracee};
use crate::requests::{Hooks, Moment};
use crate::{ProcessAddress, Protection, space};

pub const SIGNAL: i32 = libc::SIGURG;
/// An unused argument of the call that raises it, plus the moment.
const MARK: u64 = 0x7267;

/// The process must be held before its first instruction.
pub fn watch_loader(threads: &mut Threads, empty_procedure: ProcessAddress) -> Result<Hooks> {
    let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
    let page = space::near(&mappings, empty_procedure..empty_procedure, page_size(), isa::REACH, 0)?;
    let jump = isa::jump_over_empty_procedure(&memory.bytes(empty_procedure, 16)?, empty_procedure, page);
    let (place, jump) = jump.ok_or_else(|| failure!(Other, "its loader has no room for a hook"))?;
    let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
    threads.borrow(&memory, &mappings)?.map(page, page_size(), Protection::CODE, flags, None)?;

    let entry_word = entry_word(&memory, threads.stopped[0].registers.stack_pointer())?;
    let (entry, raising, detour) = (memory.word(entry_word)?, page + 256, page + 512);
    let (code, call) = isa::detour(detour, raising, ProcessAddress(entry));
    let stop_watching = (place, memory.bytes(place, jump.len() as u64)?);
    for (start, moment) in [(page, Moment::Loading), (raising, Moment::Entry)] {
        memory.write(start, &[isa::raising_procedure(), &(MARK + moment as u64).to_ne_bytes()].concat())?;
    }
    memory.write(detour, &code)?;
    memory.write(place, &jump)?;
    // A loader that is run as a command knows that by finding its own entry point in the word.
    if threads.process.auxiliary(libc::AT_BASE)? == Some(0) {
        return Ok(Hooks { hide_detour: (page, Vec::new()), stop_at_entry: (page, Vec::new()), stop_watching });
    }
    memory.write(entry_word, &detour.0.to_ne_bytes())?;
    Ok(Hooks { hide_detour: (entry_word, entry.to_ne_bytes().to_vec()), stop_at_entry: (detour, call), stop_watching })
}

/// Where the kernel has told the loader of the program's entry point: past the arguments and the environment.
fn entry_word(memory: &Memory, stack: ProcessAddress) -> Result<ProcessAddress> {
    let mut at = stack + 8 * (memory.word(stack)? + 2);
    while memory.word(at)? != 0 {
        at = at + 8;
    }
    at = at + 8;
    while memory.word(at)? != libc::AT_ENTRY {
        at = at + 16;
    }
    Ok(at + 8)
}

/// `None` unless a signal that a thread is about to take comes from a hook.
pub fn moment(thread: Tracee, signal: i32) -> Option<Moment> {
    thread.signal_information().ok().filter(|information| signal == SIGNAL && information.si_code == libc::SI_TKILL)?;
    let mark = thread.registers().ok()?.system_call_arguments()[5];
    [Moment::Loading, Moment::Entry].into_iter().find(|&moment| mark == MARK + moment as u64)
}
