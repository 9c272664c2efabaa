//! Copies of a process: what is known of one, what a dump stores, and the replies that describe a new one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::requests::Opened;
use crate::{ProcessAddress, ProcessId};

pub(crate) mod inheritance;
pub(crate) mod state;

pub(crate) use inheritance::{DeletedFile, Inheritance, Mark, Scheduling, Setting};
pub use state::{Backing, Continuation, Descriptor, DescriptorKind, Processor, Region, State, Thread};

pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub copy: ProcessId,
    pub state: State,
    pub pause: Duration,
    pub warnings: Vec<String>,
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

/// A listening socket that only the copy has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Twin {
    /// The socket's number, in both processes.
    pub descriptor: i32,
    /// Where the original listens.
    pub original: String,
    /// Where the copy listens: a port on loopback, or a path. Only our user and root can connect.
    pub address: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// How often each call was denied for each subject. For `write`, how many bytes were swallowed.
    pub denied: BTreeMap<(String, String), u64>,
    pub ran_out_of_memory: bool,
}
