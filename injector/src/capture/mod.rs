//! What only a living process has: its threads' waits and times, its open files and the processes at their other ends.
//!
//! A capture stops nothing. It is not atomic, so each waiting thread is looked at twice: those that
//! [stayed still](ThreadFacts::is_still) were all waiting at one instant.

mod call;
pub(crate) mod clock;
pub(crate) mod descriptors;
mod devices;
mod facts;
mod futex;
mod group;
mod links;
pub mod pthread;
mod sockets;
mod stacks;
pub(crate) mod threads;
mod wait_chain;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use call::{Awaited, Call, Interest};
pub use facts::*;
pub use futex::{Futex, Role};
pub use group::Reach;
pub use sockets::LISTENING;
pub(crate) use sockets::{Sockets, owner_of_client};
pub use stacks::{CopyStacks, StackCopy};
pub use wait_chain::awaited_processes;

use crate::agent::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Pid, Process, ProcessId, Status};
use crate::requests::Request;

pub const NOTE_VERSION: u8 = 1;

/// A thread that polls more descriptors than this is not taken to wait for whoever is behind them.
pub const MOST_AWAITED: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct CaptureProcesses {
    pub processes: Vec<ProcessId>,
    pub reach: Reach,
}

impl Request for CaptureProcesses {
    type Reply = Capture;

    fn perform(self, _: &mut Agent) -> Result<Capture> {
        let processes = self.processes.into_iter().map(Process::find).collect::<Result<Vec<_>>>()?;
        Ok(group::capture(&processes, self.reach))
    }
}

/// It costs a few system calls for each process, however many threads that has.
#[derive(Serialize, Deserialize)]
pub struct MeasureUsage(pub Vec<Pid>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Since the system started.
    pub taken: Duration,
    pub processor_time: Duration,
    pub resident_bytes: u64,
}

impl Request for MeasureUsage {
    /// `None` for a process that has ended.
    type Reply = Vec<Option<Usage>>;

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
    postcard::to_extend(&group::capture_wait_chain(process), vec![NOTE_VERSION]).unwrap_or_default()
}

impl Capture {
    pub fn from_note(note: &[u8]) -> Result<Self> {
        let failure = |message: String| Error::new(ErrorKind::Other, message);
        match note.split_first() {
            Some((&NOTE_VERSION, rest)) => postcard::from_bytes(rest).ok(),
            Some((other, _)) => {
                return Err(failure(format!(
                    "it has version {other}, and this regraft knows only {NOTE_VERSION}: use a newer regraft"
                )));
            }
            None => None,
        }
        .filter(|capture: &Self| !capture.processes.is_empty())
        .ok_or_else(|| failure("it is damaged".to_owned()))
    }
}
