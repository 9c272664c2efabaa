//! Where a borrowed thread's stub goes: the last bytes of the vDSO. Every process has that, and they hold padding or
//! section headers that the process never reads.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use super::{Threads, poll_until};
use crate::error::{Error, Result, failure};
use crate::linux::isa::STUB_SIZE;
use crate::linux::memory::Memory;
use crate::linux::process::Process;
use crate::{Mapping, Pid, ProcessAddress};

/// Room before the stub for a name or a small structure.
pub const SCRATCH_SIZE: u64 = 64;
pub const SIZE: u64 = SCRATCH_SIZE + STUB_SIZE;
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
