//! What a running copy needs beside its [`State`](super::State) and its memory, and so what a dump must store too.
//!
//! Dumps keep it in a note of its own, so a change to any field is a new [version](NOTE_VERSION).

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Result, failure};
use crate::{Pid, ProcessAddress, wire};

pub const NOTE_VERSION: u8 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inheritance {
    pub marks: Marks,
    /// The soft and the hard limit of each resource, by its number.
    pub(crate) limits: Vec<[u64; 2]>,
    pub(crate) umask: u32,
    pub(crate) personality: u32,
    pub(crate) deleted_files: Vec<DeletedFile>,
    pub settings: Settings,
    /// In a note they follow the rest as a value of their own, which the first dumps lack.
    #[serde(skip)]
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeletedFile {
    pub(crate) descriptor: i32,
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Marks(pub(crate) Vec<(Mark, Range<ProcessAddress>)>);

/// They are restored in this order: a mapping that is made anew loses them, giving it a key resets its protection, and
/// a sealed one takes no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// Each with its descriptor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(pub(crate) Vec<(i32, Setting)>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Setting {
    /// The option, and its `timeval` or number.
    SocketOption(i32, [u64; 2]),
    ShutForReading,
    PipeSize(u64),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub is_subreaper: bool,
    /// By the thread's id outside its pid namespace.
    pub scheduling: Vec<(Pid, Scheduling)>,
    /// The seals of each memfd that allows sealing, by descriptor.
    pub seals: Vec<(i32, i32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scheduling {
    pub nice: i32,
    /// A bit for each processor that the thread may use. Empty if it may use all, however many a machine has.
    pub affinity: Vec<u64>,
    /// In nanoseconds. Reading it takes `CAP_SYS_NICE`.
    pub timer_slack: Option<u64>,
}

impl Inheritance {
    pub fn to_note(&self) -> Vec<u8> {
        [vec![NOTE_VERSION], wire::encode(self), wire::encode(&self.attributes)].concat()
    }

    pub fn from_note(note: &[u8]) -> Result<Self> {
        let decode = |bytes| {
            let (this, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
            let attributes = if rest.is_empty() { Attributes::default() } else { wire::decode(rest).ok()? };
            Some(Self { attributes, ..this })
        };
        wire::decode_note(note, &[NOTE_VERSION], decode)
            .map_err(|fault| failure!(Other, "its note on what it inherits {fault}"))
    }
}

impl Attributes {
    pub fn seals_of(&self, descriptor: i32) -> Option<i32> {
        self.seals.iter().find(|it| it.0 == descriptor).map(|it| it.1)
    }
}
