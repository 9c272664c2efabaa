//! The options and replies of the requests about copies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::State;
use crate::requests::Opened;
use crate::{ProcessAddress, ProcessId};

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
