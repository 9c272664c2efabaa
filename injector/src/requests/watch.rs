//! Catching a process just before it crashes or exits.

use serde::{Deserialize, Serialize};

use crate::Pid;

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
