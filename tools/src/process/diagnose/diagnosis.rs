//! Why a process is stuck or busy, as data. The JSON of `regraft hang` is made from these types.

use std::time::Duration;

use serde::Serialize;

use super::survey::{optional_seconds, seconds};
use super::{Frame, Survey};

/// Who waits for whom in a process and its coupled group. It displays as the text of `regraft hang`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The gravest thing that was found.
    pub verdict: Verdict,
    /// The verdict in plain words.
    pub summary: String,
    /// The threads of each deadlock, of which each waits for the next if they form one ring.
    pub deadlocks: Vec<Vec<u32>>,
    /// The waits that lead from the chosen processes to other threads, the gravest first.
    pub chains: Vec<Chain>,
    /// The threads that hardly ever sleep, in the chosen processes and those that they wait for.
    pub runaway: Vec<u32>,
    /// The threads, of the same processes, that may be idle or may wait for a lock which cannot be seen into.
    pub unclear: Vec<u32>,
    /// What the threads that hardly ever sleep were doing, in the whole group.
    pub busy: Vec<BusyThread>,
    /// The other members of the first process's group.
    pub coupled: Vec<Member>,
    /// Sets of members whose use of the processor rose and fell together.
    pub shared_spikes: Vec<Vec<u32>>,
    /// The time over which the processor's use was measured.
    #[serde(rename = "interval_seconds", serialize_with = "optional_seconds")]
    pub interval: Option<Duration>,
    /// One for each process of which there were several dumps.
    pub comparisons: Vec<Comparison>,
    /// The threads of the whole group. Only those that had to be stopped have registers.
    #[serde(flatten)]
    pub survey: Survey,
}

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The dump was taken as a signal killed the process.
    Crash,
    /// Some threads wait for each other, and nobody else can end that.
    Deadlock,
    /// A [chain](Chain::is_blocking) holds threads up.
    Blocked,
    /// A thread hardly ever sleeps.
    Runaway,
    /// It waits for another process in an ordinary way, as for input or for a child.
    Waiting,
    /// Nothing.
    Healthy,
    /// Nothing was found, but [some threads](Diagnosis::unclear) wait where a deadlock and idleness look alike.
    Unknown,
}

impl Verdict {
    /// Whether something was found to be wrong.
    pub fn is_finding(self) -> bool {
        !matches!(self, Self::Waiting | Self::Healthy | Self::Unknown)
    }
}

/// Threads of which each waits for the next.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Chain {
    /// From a thread of a chosen process to the thread at the end, which may be the same.
    pub threads: Vec<u32>,
    /// The other threads of the chosen processes whose waits lead to the same end.
    pub others: Vec<u32>,
    /// It is more than a wait for input, a child or a thread: it has a lock, a wait to write, or a `vfork` in
    /// it, or its end is deadlocked, runaway, stopped or in an uninterruptible wait.
    #[serde(rename = "blocking")]
    pub is_blocking: bool,
    /// The last thread waits in turn for an earlier one. That is no deadlock, since a time limit or someone outside
    /// the circle could end it.
    #[serde(rename = "circular")]
    pub is_circular: bool,
    /// A thread that could end such a circle.
    pub way_out: Option<u32>,
}

/// A thread that hardly ever sleeps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BusyThread {
    /// Its id.
    pub tid: u32,
    /// The share of one processor that it got, from 0 to 1.
    pub cpu_share: f64,
    /// The stacks that it was seen with, the most frequent first.
    pub stacks: Vec<SampledStack>,
}

/// A stack that a thread was seen with.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SampledStack {
    /// How many samples had these procedures.
    pub count: usize,
    /// The frames of one of them.
    pub stack: Vec<Frame>,
}

/// A process of the coupled group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub pid: u32,
    /// How closely it is coupled.
    pub strength: Strength,
    /// What couples it.
    pub by: Coupling,
    /// The member that it is coupled with.
    pub with: u32,
    /// A chosen process waits for it, however indirectly.
    #[serde(rename = "awaited")]
    pub is_awaited: bool,
    /// Its threads that hardly ever sleep.
    pub busy: Vec<u32>,
    /// Its threads that are deadlocked, or held up by a blocking chain.
    pub stuck: Vec<u32>,
}

/// How closely a process is coupled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strength {
    /// It is in a wait chain.
    Strong,
    /// It is connected, but no wait crosses the connection now.
    Weak,
    /// It shares something that suggests common work, or the user named it.
    Meaning,
}

/// What couples a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Coupling {
    /// A pipe.
    Pipe,
    /// A Unix socket or a local TCP connection.
    Socket,
    /// A lock on a file.
    FileLock,
    /// One waits for the other as its child.
    Child,
    /// Memory that both map, or a lock in it.
    SharedMemory,
    /// A named or a System V semaphore.
    Semaphore,
    /// An eventfd.
    Event,
    /// The user named it.
    Named,
}

/// How a process changed between its first dump and its last.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The process.
    pub pid: u32,
    /// How many dumps there were.
    pub dumps: usize,
    /// The time from the first to the last, or zero if they do not say.
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub span: Duration,
    /// The threads that have one stack in every dump, and did no work between them.
    pub unchanged: Vec<u32>,
    /// The other threads that are in both.
    pub moved: Vec<u32>,
    /// The threads that are only in the last.
    pub started: Vec<u32>,
    /// The threads that are only in the first.
    pub ended: Vec<u32>,
    /// How many more descriptors it has.
    pub descriptor_growth: i64,
    /// How many more bytes are resident.
    pub resident_growth: i64,
}
