//! What a running copy needs beside its [`State`](super::State) and its memory, and so what a dump must store too.
//!
//! Dumps keep it in a note of its own, so a change to any field is a new [version](NOTE_VERSION).

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, failure};
use crate::{Pid, ProcessAddress, wire};

pub const NOTE_VERSION: u8 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Inheritance {
    /// Sorted.
    pub marks: Vec<(Mark, Range<ProcessAddress>)>,
    /// The soft and the hard limit of each resource, by its number.
    pub limits: Vec<[u64; 2]>,
    pub umask: u32,
    pub personality: u32,
    pub deleted_files: Vec<DeletedFile>,
    /// Each with its descriptor.
    pub settings: Vec<(i32, Setting)>,
    /// In a note, each of the next two follows as a value of its own, which an earlier dump may lack.
    #[serde(skip)]
    pub attributes: Attributes,
    #[serde(skip)]
    pub supplement: Supplement,
}

#[derive(Serialize, Deserialize)]
pub struct DeletedFile {
    pub descriptor: i32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// They are restored in this order: a mapping that is made anew loses them, giving it a key resets its protection, and
/// a sealed one takes no more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mark {
    /// Return addresses that only the processor may write, so that no new thread can be given them.
    ShadowStack,
    /// The kernel may zero it at any time. The C library keeps the state of `getrandom` there.
    Droppable,
    WipedOnFork,
    LeftOutOfForks,
    LeftOutOfDumps,
    HugePages,
    NoHugePages,
    ProtectionKey(u32),
    /// Touching it faults, although its mapping allows that.
    Guard,
    Sealed,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Setting {
    /// The option, and its `timeval` or number.
    SocketOption(i32, [u64; 2]),
    ShutForReading,
    PipeSize(u64),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Attributes {
    pub is_subreaper: bool,
    /// By the thread's id outside its pid namespace.
    pub scheduling: Vec<(Pid, Scheduling)>,
    /// The seals of each memfd that allows sealing, by descriptor.
    pub seals: Vec<(i32, i32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Scheduling {
    pub nice: i32,
    /// A bit for each processor that the thread may use. Empty if it may use all, however many a machine has.
    pub affinity: Vec<u64>,
    /// In nanoseconds. Reading it takes `CAP_SYS_NICE`.
    pub timer_slack: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Supplement {
    /// The threads that have the batch or the idle scheduling policy, each with that policy.
    pub policies: Vec<(Pid, i32)>,
    /// The `siginfo_t` of each pending signal, after its thread's id, or after 0 if any thread may take it.
    pub signals: Vec<(Pid, Vec<u8>)>,
    /// What the original had that no copy gets, in words.
    pub lacks: Vec<String>,
}

impl Inheritance {
    pub fn to_note(&self) -> Vec<u8> {
        wire::encode(&(NOTE_VERSION, self, &self.attributes, &self.supplement))
    }

    pub fn from_note(note: &[u8]) -> Result<Self> {
        fn next<T: Default + DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
            if bytes.is_empty() { Some(Default::default()) } else { postcard::take_from_bytes(bytes).ok() }
        }
        let decode = |bytes| {
            let (this, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
            let (attributes, rest) = next(rest)?;
            Some(Self { attributes, supplement: next(rest)?.0, ..this })
        };
        wire::decode_note(note, &[NOTE_VERSION], decode)
            .map_err(|fault| failure!(Other, "its note on what it inherits {fault}"))
    }

    pub fn seals_of(&self, descriptor: i32) -> Option<i32> {
        self.attributes.seals.iter().find(|it| it.0 == descriptor).map(|it| it.1)
    }
}
