//! Taking a [capture](crate::capture) from `/proc`, `/sys` and netlink, without stopping anything.

pub(crate) mod clock;
pub(crate) mod descriptors;
mod devices;
mod group;
mod links;
mod sockets;
mod stacks;
pub(crate) mod threads;

use crate::error::Result;
use crate::linux::agent::Agent;
use crate::linux::perform::Perform;
use crate::linux::process::{Process, Status};
use crate::requests::capture::{Capture, CaptureProcesses, MeasureUsage, Usage};

pub(crate) use sockets::{Sockets, owner_of_client};

impl Perform for CaptureProcesses {
    fn perform(self, _: &mut Agent) -> Result<Capture> {
        let processes = self.processes.into_iter().map(Process::find).collect::<Result<Vec<_>>>()?;
        Ok(group::capture(&processes, self.reach))
    }
}

impl Perform for MeasureUsage {
    fn perform(self, _: &mut Agent) -> Result<Self::Reply> {
        let measure = |pid| {
            let (processor_time, taken) = (clock::used_by(pid)?, clock::since_boot());
            let resident = Status::of(Process::open(pid).ok()?.thread).ok()?.number("VmRSS")?;
            Some(Usage { taken, processor_time, resident_bytes: resident as u64 * 1024 })
        };
        Ok(self.0.into_iter().map(measure).collect())
    }
}

/// The capture of a process and its wait chain, as a dump stores it.
pub(crate) fn note(process: &Process) -> Vec<u8> {
    group::capture_wait_chain(process).to_note()
}
