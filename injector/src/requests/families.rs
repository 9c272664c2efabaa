//! Patches, in all the processes that have inherited them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Apply, Opened, PatchId};
use crate::error::Error;
use crate::{ProcessAddress, ProcessId};

/// Patches that go in and come out together, in a process and in its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FamilyId {
    /// Random, and 0 in a patch that has no label.
    pub(crate) number: u64,
    /// When the first process started. No member is older.
    pub(crate) started: u64,
}

/// Gives how long the process was stopped.
#[derive(Serialize, Deserialize)]
pub struct ApplyInFamily {
    pub apply: Apply,
    pub family: FamilyId,
}

/// Makes a process map the shared pages of others' patches too, so that `detach` finds them after those have ended.
#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub process: ProcessId,
    pub family: FamilyId,
    pub patches: Vec<PatchId>,
    /// The note that they all have.
    pub note: ByteBuf,
}

/// Leaves a family's patches in when the agent ends.
#[derive(Serialize, Deserialize)]
pub struct KeepFamily(pub FamilyId);

/// The processes that have the edits of a family which this agent has begun. Their ends can be asked for afterwards.
#[derive(Serialize, Deserialize)]
pub struct SurveyFamily(pub FamilyId);

#[derive(Serialize, Deserialize)]
pub struct Relative {
    pub opened: Opened,
    /// It has unloaded a component that had a patch.
    pub has_unloaded: bool,
}

/// Looks out for children that crash between two [surveys](SurveyFamily).
#[derive(Serialize, Deserialize)]
pub struct WatchChildren {
    pub family: FamilyId,
    pub members: Vec<ProcessId>,
}

/// Ends [`WatchChildren`]. Gives those that crashed and were in no survey, each with the signal.
#[derive(Serialize, Deserialize)]
pub struct TakeEarlyDeaths(pub FamilyId);

/// Takes the patches of a family that this agent has begun out of every process.
#[derive(Serialize, Deserialize)]
pub struct RestoreFamily(pub FamilyId);

/// Takes all patches out of a process, and out of all others that have the same ones. That includes those which it had
/// before it started another program, if a descendant still has them.
#[derive(Serialize, Deserialize)]
pub struct Detach {
    pub process: ProcessId,
    /// All other patches of its descendants go too.
    pub includes_descendants: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Detached {
    pub processes: Vec<Restored>,
    /// What [`ReadShared`](super::ReadShared) can now give: each patch with its family, its note, and whether its edits
    /// were in.
    pub results: Vec<(PatchId, FamilyId, ByteBuf, bool)>,
}

/// The existing descendants of a process that could be patched, parents first.
#[derive(Serialize, Deserialize)]
pub struct ListDescendants {
    pub process: ProcessId,
}

/// The processes that have a patch's edits in them, among those that we may read.
#[derive(Serialize, Deserialize)]
pub struct ListPatched;

/// A process that has pages of a family which another agent began. If we may not read the first, that is taken to.
#[derive(Serialize, Deserialize)]
pub struct FindHolder {
    pub family: FamilyId,
    pub first: ProcessId,
}

/// The patches of a process whose components have been unloaded: where each starts, and whose it is.
#[derive(Serialize, Deserialize)]
pub struct ListUnloaded {
    pub process: ProcessId,
}

/// Takes one patch out of one process. If its component has been unloaded, its pages go as a rewritten file's would
/// have, even if they are otherwise there for good.
#[derive(Serialize, Deserialize)]
pub struct Discard(pub PatchId);

/// Makes a member's loader wait for [`AwaitLoader`] at each change to its libraries. Says whether there was need.
#[derive(Serialize, Deserialize)]
pub struct GateLoader {
    pub process: ProcessId,
    pub family: FamilyId,
    /// The loader's `_dl_debug_state` and `_r_debug`.
    pub hook: ProcessAddress,
    pub record: ProcessAddress,
    /// Those of the patched libraries, if all are loaded.
    pub biases: Option<Vec<u64>>,
}

/// Lets those loaders go on that the last such request found waiting, and waits for the next.
#[derive(Serialize, Deserialize)]
pub struct AwaitLoader {
    pub family: FamilyId,
    pub limit: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Loading {
    Quiet,
    Waiting,
    /// One has waited too long, and none waits any more.
    GaveUp,
}

/// No loader waits from now on. Says whether one had tired of it already.
#[derive(Serialize, Deserialize)]
pub struct OpenGates(pub FamilyId);

/// The signals that count as a crash. A child may end of any other in the ordinary way.
pub const CRASHES: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

/// What became of one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
