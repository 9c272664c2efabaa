//! What only a living process has: its threads' waits and times, its open files and the processes at their other ends.
//!
//! A capture stops nothing. It is not atomic, so each waiting thread is looked at twice: those that
//! [stayed still](ThreadFacts::is_still) were all waiting at one instant.

mod call;
mod facts;
mod futex;
pub mod pthread;
mod wait_chain;

pub use call::{Awaited, Call, Interest};
pub use facts::*;
pub use futex::{Futex, Role};
pub use wait_chain::awaited_processes;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Result, failure};
use crate::{Pid, ProcessAddress, wire};

pub const NOTE_VERSION: u8 = 1;

/// A thread that polls more descriptors than this is not taken to wait for whoever is behind them.
pub const MOST_AWAITED: usize = 4;

pub const LISTENING: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    /// The threads' times and calls. Nothing that is open.
    Threads,
    /// The whole group, but of its threads no more than that.
    Outline,
    /// All of the processes themselves, and their links to others.
    Own,
    /// Also those that they wait for, however indirectly, and the neighbours of all these.
    Group,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Since the system started.
    pub taken: Duration,
    pub processor_time: Duration,
    pub resident_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StackCopy {
    pub tid: Pid,
    /// The kernel's general register set, if the thread was stopped.
    pub registers: Vec<u64>,
    /// On AArch64, where that set lacks it.
    pub thread_pointer: Option<u64>,
    pub place: Option<Place>,
    /// Those of its system call, if it was not stopped.
    pub arguments: Option<[u64; 6]>,
    pub start: ProcessAddress,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Why it was not stopped, if it should have been.
    pub obstacle: Option<String>,
}

impl Capture {
    pub fn to_note(&self) -> Vec<u8> {
        [vec![NOTE_VERSION], wire::encode(self)].concat()
    }

    pub fn from_note(note: &[u8]) -> Result<Self> {
        let decode = |bytes| wire::decode(bytes).ok().filter(|capture: &Self| !capture.processes.is_empty());
        wire::decode_note(note, &[NOTE_VERSION], decode).map_err(|fault| failure!(Other, "it {fault}"))
    }
}
