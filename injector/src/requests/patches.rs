//! Patches, as requests and replies describe them.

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

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reverted {
    /// Its pages stay, because a thread may still use them.
    pub remains: bool,
    pub pause: Duration,
}

/// A system call, with those of its arguments that are always the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
