//! Where a borrowed thread's stub keeps its code and its data.
//!
//! The code goes in the last bytes of the vDSO. Every process has that, and they hold padding or section headers that
//! the process never reads. The data goes below the stack pointer. But the stack of a goroutine or a fiber may end
//! there, with another's just below. Such a thread gets the far end of the main stack, where no frame has been yet.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use super::{Stopped, Threads, poll_until};
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::isa::{self, STUB_SIZE};
use crate::linux::memory::Memory;
use crate::linux::process::Process;
use crate::{Mapping, Pid, ProcessAddress};

/// Room before the stub for a name or a small structure.
pub const SCRATCH_SIZE: u64 = 64;
pub const SIZE: u64 = SCRATCH_SIZE + STUB_SIZE;
/// Enough for a signal frame.
const SPARE_STACK_SIZE: u64 = 8 << 10;
const LONGEST_RECOVERY: Duration = Duration::from_secs(5);

/// What the kernel put there, as our own vDSO shows it.
static UNTOUCHED: LazyLock<Result<Vec<u8>>> = LazyLock::new(|| {
    let own = Process::open(std::process::id() as Pid)?;
    own.memory()?.bytes(find(&own.mappings()?)?.start, SIZE)
});

pub fn find(mappings: &[Mapping]) -> Result<Range<ProcessAddress>> {
    let vdso = mappings.iter().find(|mapping| mapping.name == b"[vdso]");
    let vdso = vdso.ok_or_else(|| failure!(Other, "it has no vDSO, where regraft would put a stub"))?;
    Ok(vdso.end.offset(-(SIZE as i64))..vdso.end)
}

pub fn still_in_use() -> Error {
    failure!(Busy, "it is still recovering from a regraft that was killed; try again")
}

/// Takes out the stub of a regraft that was killed, once its thread has had the time to put itself back. Until then
/// the stub has that thread's registers, which nothing else must overwrite or overlook.
pub fn clear(threads: &mut Threads, memory: &Memory, mappings: &[Mapping]) -> Result<()> {
    let (Ok(area), Ok(untouched)) = (find(mappings), &*UNTOUCHED) else { return Ok(()) };
    if !threads.stopped.is_empty() || memory.bytes(area.start, SIZE)? == *untouched {
        return Ok(());
    }
    log::debug!("{} has the stub of a regraft that was killed; taking it out", threads.process.id.pid);
    let mut attempt = || {
        threads.stop_all()?;
        let is_free = !threads.stopped.iter().any(|thread| area.contains(&thread.registers.program_counter()));
        let cleared = is_free.then(|| memory.write(area.start, untouched));
        threads.keep_only(&[]);
        cleared.transpose()
    };
    poll_until(LONGEST_RECOVERY, || attempt().transpose()).unwrap_or_else(|| Err(still_in_use()))
}

pub fn is_main_stack(mapping: &Mapping) -> bool {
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
pub fn spare_stack(thread: &Stopped, memory: &Memory, mappings: &[Mapping]) -> Result<Option<ProcessAddress>> {
    const LARGEST_STORAGE: u64 = 1 << 20;
    let pointer = thread.registers.stack_pointer();
    let Some(main) = mappings.iter().find(|mapping| is_main_stack(mapping)) else { return Ok(None) };
    // A mapping is all one stack if a C library has put the thread's own storage at its top.
    let has_room = |mapping: &Mapping| {
        let is_at_top = |storage| (pointer..mapping.end).contains(&storage) && mapping.end - storage < LARGEST_STORAGE;
        let is_whole = || isa::thread_storage(thread.tracee, &thread.registers, memory).is_some_and(is_at_top);
        is_main_stack(mapping) || pointer - mapping.start >= SPARE_STACK_SIZE && is_whole()
    };
    if is_in_room_to_grow(pointer, main, mappings) || Mapping::at(mappings, pointer).is_some_and(has_room) {
        return Ok(None);
    }
    // Reading below the main stack makes it grow.
    let is_unused = |top: &ProcessAddress| {
        let room = memory.bytes(top.offset(-(SPARE_STACK_SIZE as i64)), SPARE_STACK_SIZE);
        room.is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    };
    let message = "its thread is on a stack of the program's own making, and the main stack has no room to lend";
    let top = [main.start + SPARE_STACK_SIZE, main.start].into_iter().find(is_unused);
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
