//! What a patch that records events would otherwise have to ask the kernel.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ProcessId;

#[derive(Serialize, Deserialize)]
pub struct DescribeSurroundings {
    pub process: ProcessId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Surroundings {
    /// The process's id in its own namespace.
    pub own_id: u64,
    /// An address near the top of its initial stack.
    pub stack_top: u64,
    /// `AT_HWCAP2`.
    pub capabilities_2: u64,
    pub has_filter: bool,
    /// How much more it may map, if there is a limit.
    pub room_to_map: Option<u64>,
    /// How much more it may lock, if there is a limit.
    pub room_to_lock: Option<u64>,
    pub has_locked_memory: bool,
}

/// Gives two readings, which tell how long a tick is.
#[derive(Serialize, Deserialize)]
pub struct ReadClocks;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The processor's clock.
    pub ticks: u64,
    pub monotonic: Duration,
}
