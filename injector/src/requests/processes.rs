//! Finding processes, and seeing them end.

use std::time::Duration;

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

/// The id of a process or of a thread, as the agent's system sees it.
pub type Pid = i32;

/// Tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

/// All but the kernel's threads and the zombies, by id.
#[derive(Serialize, Deserialize)]
pub struct ListProcesses;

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

/// Checks that a process is there and that we may look at it.
#[derive(Serialize, Deserialize)]
pub struct OpenProcess {
    pub pid: Pid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: ProcessId,
    pub isa: InstructionSet,
    pub page_size: u64,
    /// `AT_HWCAP`, which an ifunc's resolver is given.
    pub capabilities: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ListMappings {
    pub process: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct ListComponents {
    pub process: ProcessId,
}

/// Gives `None` if it still runs after the time.
#[derive(Serialize, Deserialize)]
pub struct AwaitEnd {
    pub process: ProcessId,
    pub limit: Duration,
}

/// Makes it exit with a status, at once and without its exit handlers.
#[derive(Serialize, Deserialize)]
pub struct Terminate {
    pub process: ProcessId,
    pub status: u8,
}

/// From now on, a target's seccomp filters are suspended while it makes system calls for us.
#[derive(Serialize, Deserialize)]
pub struct OverrideSeccomp;

impl Opened {
    pub fn architecture(&self) -> Architecture {
        self.isa.into()
    }
}

/// An [`Architecture`], as the protocol and dumps number it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum InstructionSet {
    #[default]
    X86_64,
    Aarch64,
}

impl From<Architecture> for InstructionSet {
    fn from(architecture: Architecture) -> Self {
        match architecture {
            Architecture::X86_64 => Self::X86_64,
            Architecture::Aarch64 => Self::Aarch64,
        }
    }
}

impl From<InstructionSet> for Architecture {
    fn from(isa: InstructionSet) -> Self {
        match isa {
            InstructionSet::X86_64 => Self::X86_64,
            InstructionSet::Aarch64 => Self::Aarch64,
        }
    }
}
