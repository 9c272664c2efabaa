//! Catching a process just before it crashes or exits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Pid, ProcessId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub crashes: bool,
    pub statuses: Vec<u8>,
}

/// The process is held, until it is resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Alarm {
    /// `information` is the signal's `siginfo_t`.
    Crash {
        thread: Pid,
        signal: i32,
        information: Vec<u8>,
    },
    Exit {
        status: u8,
    },
}

/// Starts to watch a process. One that is held runs again, with no moment in which it is unwatched.
#[derive(Serialize, Deserialize)]
pub struct Guard {
    pub process: ProcessId,
    pub wanted: Wanted,
}

/// Gives `None` after the time, or at once if the process is not watched.
#[derive(Serialize, Deserialize)]
pub struct AwaitAlarm {
    pub process: ProcessId,
    pub limit: Duration,
    /// End the watch, unless it has an alarm. The process can then be traced again.
    pub dismisses: bool,
}
