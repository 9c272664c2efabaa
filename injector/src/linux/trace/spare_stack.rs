//! Where a borrowed thread's stub keeps its data.
//!
//! A stack that the kernel or the C library made has room below its pointer. That of a goroutine or a fiber may end
//! there, with another's just below. Such a thread gets the far end of the main stack, where no frame has been yet.

use super::Stopped;
use crate::error::{Error, ErrorKind, Result};
use crate::linux::isa;
use crate::linux::memory::Memory;
use crate::{Mapping, ProcessAddress};

/// Enough for a signal frame.
const SIZE: u64 = 8 << 10;

pub fn is_main(mapping: &Mapping) -> bool {
    mapping.name == b"[stack]"
}

/// The main stack may have grown since the mappings were read, and a pointer moves before the new part is touched.
fn is_in_room_to_grow(pointer: ProcessAddress, main: &Mapping, mappings: &[Mapping]) -> bool {
    /// The kernel leaves at least this much free below the top.
    const GAP: u64 = 128 << 20;
    let is_between = |mapping: &Mapping| pointer < mapping.end && mapping.start < main.start;
    pointer < main.start && main.end - pointer < GAP && !mappings.iter().any(is_between)
}

/// The top of the spare room, which holds zeros. `None` if the thread's own stack will do.
pub fn find(thread: &Stopped, memory: &Memory, mappings: &[Mapping]) -> Result<Option<ProcessAddress>> {
    const LARGEST_STORAGE: u64 = 1 << 20;
    let pointer = thread.registers.stack_pointer();
    let Some(main) = mappings.iter().find(|mapping| is_main(mapping)) else { return Ok(None) };
    // A mapping is all one stack if a C library has put the thread's own storage at its top.
    let has_room = |mapping: &Mapping| {
        let is_at_top = |storage| (pointer..mapping.end).contains(&storage) && mapping.end - storage < LARGEST_STORAGE;
        let is_whole = || isa::thread_storage(thread.tracee, &thread.registers, memory).is_some_and(is_at_top);
        is_main(mapping) || pointer - mapping.start >= SIZE && is_whole()
    };
    if is_in_room_to_grow(pointer, main, mappings) || Mapping::at(mappings, pointer).is_some_and(has_room) {
        return Ok(None);
    }
    // Reading below the main stack makes it grow.
    let is_unused = |top: &ProcessAddress| {
        memory.bytes(top.offset(-(SIZE as i64)), SIZE).is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    };
    let message = "its thread is on a stack of the program's own making, and the main stack has no room to lend";
    let top = [main.start + SIZE, main.start].into_iter().find(is_unused);
    top.map(Some).ok_or_else(|| Error::new(ErrorKind::Busy, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_just_below_the_main_stack_is_on_it() {
        let mappings = crate::linux::maps::parse(
            b"7f000000-7f010000 rw-p 00000000 00:00 0\n7fff0000-80000000 rw-p 00000000 00:00 0 [stack]\n",
        );
        let is_on_it = |pointer| is_in_room_to_grow(ProcessAddress(pointer), &mappings[1], &mappings);
        assert_eq!([0x7ffe_0000, 0x7f00_8000, 0x7e00_0000].map(is_on_it), [true, false, false]);
    }
}
