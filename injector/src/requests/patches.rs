//! Patches. Each request is a whole transaction.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Loaded, Mapping, ProcessAddress, ProcessId};

/// A patch, and what its pages hold.
#[derive(Serialize, Deserialize)]
pub struct Image {
    /// An encoded [`Patch`].
    pub record: ByteBuf,
    pub code: ByteBuf,
    /// What the writable pages start with, where that is not zero.
    pub contents: Vec<(ProcessAddress, ByteBuf)>,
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

/// All that making a patch needs to know of a process, besides its files.
#[derive(Serialize, Deserialize)]
pub struct Examine {
    pub process: ProcessId,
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
    pub other_tracer: Option<crate::Error>,
}

/// A patch in a process, by where its region starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PatchId {
    pub process: ProcessId,
    pub start: ProcessAddress,
}

/// Gives how long the process was stopped. [`ApplyInFamily`](super::ApplyInFamily) also looks after its children.
#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub process: ProcessId,
    pub image: Image,
    /// It stays when the agent ends.
    pub is_kept: bool,
}

/// Tells the unwinder of the patches that went in before the C library was loaded. The process must be suspended.
#[derive(Serialize, Deserialize)]
pub struct TellUnwinder {
    pub process: ProcessId,
}

/// Leaves a patch in when the agent ends.
#[derive(Serialize, Deserialize)]
pub struct Keep(pub PatchId);

/// It is no error if the patch is gone, with its process or without.
#[derive(Serialize, Deserialize)]
pub struct Revert(pub PatchId);

/// Streams what a patch's shared pages hold, in pieces that start with their offset as a little-endian word. An empty
/// piece ends each set of pages.
#[derive(Serialize, Deserialize)]
pub struct ReadShared {
    pub patch: PatchId,
    /// Zeroes and forgets them afterwards.
    pub is_final: bool,
}

/// Closes the descriptors that a killed regraft left in a process.
#[derive(Serialize, Deserialize)]
pub struct CloseStrays {
    pub process: ProcessId,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reverted {
    /// Its pages stay, because a thread may still use them.
    pub remains: bool,
    pub pause: Duration,
}
