//! The memory of a process.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{ProcessAddress, ProcessId, Protection};

#[derive(Serialize, Deserialize)]
pub struct ReadMemory {
    pub process: ProcessId,
    pub address: ProcessAddress,
    /// At most [`LARGEST_PIECE`].
    pub size: u64,
}

/// Writes all or nothing, unless the process unmaps the memory meanwhile.
#[derive(Serialize, Deserialize)]
pub struct WriteMemory {
    pub process: ProcessId,
    pub address: ProcessAddress,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// Maps zeroed pages.
#[derive(Serialize, Deserialize)]
pub struct Allocate {
    pub process: ProcessId,
    pub size: u64,
    pub protection: Protection,
    /// A direct jump must reach from here to all of them.
    pub near: Option<ProcessAddress>,
}

#[derive(Serialize, Deserialize)]
pub struct Free {
    pub process: ProcessId,
    pub pages: Range<ProcessAddress>,
}
