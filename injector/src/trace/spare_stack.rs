//! Where a borrowed thread's stub keeps its data.
//!
//! A stack that the kernel or the C library made has room below its pointer. That of a goroutine or a fiber may end
//! there, with another's just below. Such a thread gets the far end of the main stack, where no frame has been yet.

use super::Stopped;
use crate::ProcessAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::maps::Mapping;
use crate::memory::Memory;

/// Enough for a signal frame.
const SIZE: u64 = 8 << 10;

pub fn is_main(mapping: &Mapping) -> bool {
    mapping.name == b"[stack]"
}

/// The mapping that a thread's stack pointer is in, if all of it is one stack. A C library puts the thread's own
/// storage at the top.
fn own_mapping<'a>(thread: &Stopped, memory: &Memory, mappings: &'a [Mapping]) -> Option<&'a Mapping> {
    const LARGEST_STORAGE: u64 = 1 << 20;
    let pointer = thread.registers.stack_pointer();
    Mapping::at(mappings, pointer).filter(|mapping| {
        let is_at_top = |storage| (pointer..mapping.end).contains(&storage) && mapping.end - storage < LARGEST_STORAGE;
        is_main(mapping) || host::thread_storage(thread.tracee, &thread.registers, memory).is_some_and(is_at_top)
    })
}

/// The top of the spare room, which holds zeros. `None` if the thread's own stack will do.
pub fn find(thread: &Stopped, memory: &Memory, mappings: &[Mapping]) -> Result<Option<ProcessAddress>> {
    let has_room = |mapping: &Mapping| is_main(mapping) || thread.registers.stack_pointer() - mapping.start >= SIZE;
    let Some(main) = mappings.iter().find(|mapping| is_main(mapping)) else { return Ok(None) };
    if own_mapping(thread, memory, mappings).is_some_and(has_room) {
        return Ok(None);
    }
    // Reading below the main stack makes it grow.
    let is_unused = |top: &ProcessAddress| {
        memory.bytes(top.offset(-(SIZE as i64)), SIZE).is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    };
    let message = "its thread is on a stack of the program's own making, and the main stack has no room to lend";
    [main.start + SIZE, main.start]
        .into_iter()
        .find(is_unused)
        .map(Some)
        .ok_or_else(|| Error::new(ErrorKind::Busy, message))
}
