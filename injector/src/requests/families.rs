//! Patches, in all the processes that have inherited them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Opened, PatchId};
use crate::ProcessId;
use crate::error::Error;

/// Patches that go in and come out together, in a process and in its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FamilyId {
    /// Random, and 0 in a patch that has no label.
    pub(crate) number: u64,
    /// When the first process started. No member is older.
    pub(crate) started: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Relative {
    pub opened: Opened,
    /// It has unloaded a component that had a patch.
    pub has_unloaded: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Detached {
    pub processes: Vec<Restored>,
    /// What [`ReadShared`](super::ReadShared) can now give: each patch with its family, its note, and whether its edits
    /// were in.
    pub results: Vec<(PatchId, FamilyId, ByteBuf, bool)>,
}

#[derive(Serialize, Deserialize)]
pub enum Loading {
    Quiet,
    Waiting,
    /// One has waited too long, and none waits any more.
    GaveUp,
}

/// The signals that count as a crash. A child may end of any other in the ordinary way.
pub const CRASHES: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

/// What became of one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restored {
    pub process: ProcessId,
    /// How many patches had edits in it.
    pub patches: u32,
    pub pause: Duration,
    /// The component of one had been unloaded.
    pub has_unloaded: bool,
    /// Its code is as it was, but its seccomp filter would not let it unmap our pages.
    pub keeps_pages: bool,
    /// Why it still has a patch.
    pub failure: Option<Error>,
}
