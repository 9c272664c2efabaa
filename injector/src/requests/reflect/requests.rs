//! What an agent can be asked about copies.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::State;
use crate::requests::Opened;
use crate::{ProcessAddress, ProcessId};

/// Makes a copy that never runs.
#[derive(Serialize, Deserialize)]
pub struct HoldCopy {
    pub process: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub copy: ProcessId,
    pub state: State,
    pub pause: Duration,
    pub warnings: Vec<String>,
}

/// What a dump of a held copy needs beside its state and memory, as the contents of a note.
#[derive(Serialize, Deserialize)]
pub struct ReadInheritance {
    pub copy: ProcessId,
}

/// Describes a process that is held, so that it can stand for its own copy.
#[derive(Serialize, Deserialize)]
pub struct DescribeHeld {
    pub process: ProcessId,
}

/// Streams parts of a copy's memory, one after the other. What cannot be read is zero.
#[derive(Serialize, Deserialize)]
pub struct ReadCopy {
    pub copy: ProcessId,
    pub parts: Vec<Range<ProcessAddress>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// Each listening socket gets a twin.
    pub listens: bool,
    /// The descriptors that stay the original's.
    pub shared: Vec<i32>,
    /// A word of 32 bits that is set to one in the copy alone.
    pub sign: Option<ProcessAddress>,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub copy: Opened,
    pub pause: Duration,
    pub twins: Vec<Twin>,
    /// The descriptors that no longer lead where they did.
    pub cut_off: Vec<(i32, String)>,
    pub warnings: Vec<String>,
}

/// Makes a copy that runs.
#[derive(Serialize, Deserialize)]
pub struct RunCopy {
    pub process: ProcessId,
    pub options: RunOptions,
}

/// Makes a held copy with the mappings of a process that is gone. [`FillCopy`] and [`StartCopy`] follow.
#[derive(Serialize, Deserialize)]
pub struct PrepareCopy {
    pub state: State,
}

/// The same, for a dump that has the note of [`ReadInheritance`].
#[derive(Serialize, Deserialize)]
pub struct PrepareHeir {
    pub state: State,
    #[serde(with = "serde_bytes")]
    pub inheritance: Vec<u8>,
}

/// Gives a prepared copy some of the memory that was saved of one region.
#[derive(Serialize, Deserialize)]
pub struct FillCopy {
    pub copy: ProcessId,
    pub address: ProcessAddress,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// Lets a prepared copy run, under a new id.
#[derive(Serialize, Deserialize)]
pub struct StartCopy {
    pub copy: ProcessId,
    pub options: RunOptions,
}

/// What has happened to a copy so far.
#[derive(Serialize, Deserialize)]
pub struct ReviewCopy {
    pub copy: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct EndCopy {
    pub copy: ProcessId,
}

/// Lets a copy outlive the agent.
#[derive(Serialize, Deserialize)]
pub struct KeepCopy {
    pub copy: ProcessId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    pub descriptor: i32,
    pub original: String,
    /// An address on loopback, or a path.
    pub address: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// How often each call was denied for each subject. For `write`, how many bytes were swallowed.
    pub denied: BTreeMap<(String, String), u64>,
    pub ran_out_of_memory: bool,
}
