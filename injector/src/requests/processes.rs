//! Processes, as requests and replies describe them.

use std::time::Duration;

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

/// The id of a process or of a thread, as the agent's system sees it.
pub type Pid = i32;

/// Tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: Pid,
    /// In clock ticks since the system started.
    pub started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    /// Only its parent was told.
    Unknown,
}

/// The longest that a request waits for something to happen.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: ProcessId,
    pub parent: Pid,
    pub user: u32,
    /// The kernel's name for it, of at most 15 bytes.
    pub name: String,
    pub arguments: Vec<String>,
    pub age: Duration,
    pub resident_bytes: u64,
    /// It is the agent's process, or started it.
    pub is_ours: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: ProcessId,
    #[serde(with = "InstructionSet")]
    pub isa: Architecture,
    pub page_size: u64,
    /// `AT_HWCAP`, which an ifunc's resolver is given.
    pub capabilities: u64,
}

/// An [`Architecture`], as the protocol and dumps number it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Architecture")]
pub enum InstructionSet {
    X86_64,
    Aarch64,
}

/// What a patch that records events would otherwise have to ask the kernel.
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The processor's clock.
    pub ticks: u64,
    pub monotonic: Duration,
}
