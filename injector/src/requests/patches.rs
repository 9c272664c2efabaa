//! Patches and the families of processes that have them, as requests and replies describe them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::Opened;
use crate::{Error, Loaded, Mapping, ProcessAddress, ProcessId};

/// A patch, and what its pages hold. Those of several processes share their large parts.
#[derive(Serialize, Deserialize)]
pub struct Image {
    /// An encoded [`Patch`].
    #[serde(serialize_with = "put_shared", deserialize_with = "get_shared")]
    pub record: Arc<Vec<u8>>,
    #[serde(serialize_with = "put_shared", deserialize_with = "get_shared")]
    pub code: Arc<Vec<u8>>,
    /// What the writable pages start with, where that is not zero.
    pub contents: Vec<(ProcessAddress, ByteBuf)>,
}

fn put_shared<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn get_shared<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Arc<Vec<u8>>, D::Error> {
    serde_bytes::deserialize(deserializer).map(Arc::new)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename = "PatchRegion")]
pub struct Region {
    pub start: ProcessAddress,
    pub size: u64,
    pub state: State,
    pub(crate) record_size: u64,
    /// The code that answers the unwinder, and the word that it passes other questions on through.
    pub(crate) hook: ProcessAddress,
    pub(crate) next_hook: ProcessAddress,
}

impl Region {
    /// Where its [`State`] is in the process, as a word.
    pub const STATE_OFFSET: u64 = 24;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "PatchState")]
pub enum State {
    /// Nothing leads to it yet, and its record may be incomplete.
    Preparing,
    /// Some or all of its edits are in.
    Applied,
    /// Its edits are out, but a thread may still use it.
    Retired,
}

#[derive(Serialize, Deserialize)]
pub struct Examined {
    pub mappings: Vec<Mapping>,
    pub components: Vec<Loaded>,
    /// Each with its record, once that is whole.
    pub patches: Vec<(Region, Option<ByteBuf>)>,
    /// The digests of the pieces of code that may differ from their files.
    pub changed_code: Vec<(ProcessAddress, u64)>,
    /// Why a patch could not be applied now.
    pub other_tracer: Option<Error>,
}

/// A patch in a process, by where its region starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PatchId {
    pub process: ProcessId,
    pub start: ProcessAddress,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reverted {
    /// Its pages stay, because a thread may still use them.
    pub remains: bool,
    pub pause: Duration,
}

/// A system call, with those of its arguments that are always the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddedCall {
    pub number: u32,
    pub arguments: [Option<u64>; 6],
}

/// All that a patch may ask of the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddedCalls {
    pub calls: Vec<AddedCall>,
    /// The process is to `dlopen` a library for it.
    pub loads_library: bool,
    /// It calls probes that are in a library.
    pub has_library_probes: bool,
}

impl AddedCalls {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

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
    /// The component of one had been unloaded, or had lost edits in another way.
    pub has_unloaded: bool,
    /// Its code is as it was, but its seccomp filter would not let it unmap our pages.
    pub keeps_pages: bool,
    /// The same, because a thread or a signal handler is still in them.
    pub is_using_pages: bool,
    /// Why it still has a patch.
    pub failure: Option<Error>,
}
