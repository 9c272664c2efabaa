//! The threads of a process.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Pid, ProcessAddress, ProcessId};

#[derive(Serialize, Deserialize)]
pub struct ListThreads {
    pub process: ProcessId,
}

/// Gives the number of suspensions in force.
#[derive(Serialize, Deserialize)]
pub struct Suspend {
    pub process: ProcessId,
    /// The thread that asks, if it is one of them.
    pub spared: Option<Pid>,
}

/// Gives the number of suspensions still in force.
#[derive(Serialize, Deserialize)]
pub struct Resume {
    pub process: ProcessId,
}

/// Calls a procedure on a thread that waits for work, and so holds none of the C library's locks.
#[derive(Serialize, Deserialize)]
#[serde(rename = "CallProcedure")]
pub struct Call {
    pub process: ProcessId,
    pub procedure: ProcessAddress,
    /// At most six.
    pub arguments: Vec<u64>,
    /// The procedure takes no lock, so any thread will do.
    pub is_self_contained: bool,
}

/// Moves each thread that is in a range, or was interrupted there by a signal, to the same offset from `to`.
/// Gives how many places changed.
#[derive(Serialize, Deserialize)]
pub struct MoveThreads {
    pub process: ProcessId,
    pub from: Range<ProcessAddress>,
    pub to: ProcessAddress,
}
