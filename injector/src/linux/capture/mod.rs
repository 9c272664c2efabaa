//! Taking a [capture](crate::capture) from `/proc`, `/sys` and netlink, without stopping anything.

pub(crate) mod clock;
pub(crate) mod descriptors;
mod devices;
mod group;
mod links;
mod sockets;
mod stacks;
pub(crate) mod threads;

use nix::time::{clock_getcpuclockid, clock_gettime};

use crate::error::Result;
use crate::linux::kernel;
use crate::linux::perform::perform;
use crate::linux::process::{Process, Status};
use crate::requests::capture::{Reach, Usage};
use crate::requests::{CaptureProcesses, MeasureUsage};

pub(crate) use sockets::{Sockets, owner_of_client};

perform!(CaptureProcesses, |request, _| {
    let processes = request.processes.into_iter().map(Process::find).collect::<Result<Vec<_>>>()?;
    Ok(group::collect(&processes, request.reach, true))
});

perform!(MeasureUsage, |request, _| {
    let measure = |pid| {
        let used = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).and_then(clock_gettime).ok()?;
        let (processor_time, taken) = (used.into(), kernel::since_boot());
        let resident = Status::of(Process::open(pid).ok()?.thread).ok()?.number("VmRSS")?;
        Some(Usage { taken, processor_time, resident_bytes: resident as u64 * 1024 })
    };
    Ok(request.0.into_iter().map(measure).collect())
});

/// The capture of a process and its wait chain, as a dump stores it.
pub(crate) fn note(process: &Process) -> Vec<u8> {
    let mut capture = group::collect(&[*process], Reach::Group, false);
    capture.keep_wait_chain();
    capture.to_note()
}
