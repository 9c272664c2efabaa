//! Hearing of libraries as they are loaded.
//!
//! The loader calls an empty procedure for debuggers, who put a breakpoint there. That would kill the process if we
//! died, so we make it raise a signal that is ignored by default.

use crate::error::{Error, ErrorKind, Result};
use crate::process::page_size;
use crate::trace::{Threads, Tracee};
use crate::{ProcessAddress, Protection, host, space};

const SIGNAL: i32 = libc::SIGURG;
/// An unused argument of the call that raises it.
const MARK: u16 = 0x7267;

/// The process must be held, with one thread. Gives the bytes that were displaced, and from where.
pub fn watch_loader(threads: &mut Threads, empty_procedure: ProcessAddress) -> Result<(ProcessAddress, Vec<u8>)> {
    let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
    let page = space::near(&mappings, empty_procedure..empty_procedure, page_size(), host::REACH, 0)?;
    let jump = host::jump_over_empty_procedure(&memory.bytes(empty_procedure, 16)?, empty_procedure, page);
    let (place, jump) = jump.ok_or_else(|| Error::new(ErrorKind::Other, "its loader has no room for a hook"))?;
    let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
    threads.borrow(&memory, &mappings)?.map(page, page_size(), Protection::CODE, flags, None)?;
    memory.write(page, &host::raising_procedure(SIGNAL as u8, MARK))?;
    let displaced = memory.bytes(place, jump.len() as u64)?;
    memory.write(place, &jump).map(|()| (place, displaced))
}

/// Whether a signal that a thread is about to take comes from the hook.
pub fn is_call(thread: Tracee, signal: i32) -> bool {
    signal == SIGNAL
        && thread.signal_information().is_ok_and(|information| information.si_code == libc::SI_TKILL)
        && thread.registers().is_ok_and(|registers| registers.system_call_arguments()[5] == u64::from(MARK))
}
