//! What a capture holds. Dumps store it, so a change to any field is a new [version](super::NOTE_VERSION).

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Awaited, Call, Interest};
use crate::{Pid, ProcessAddress, ProcessId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Capture {
    /// Since the system started.
    pub taken: Duration,
    /// Those that were asked for come first.
    pub processes: Vec<ProcessFacts>,
    pub modules: Vec<KernelModule>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

/// A module of the kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename = "Module")]
#[non_exhaustive]
pub struct KernelModule {
    /// Its name.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessFacts {
    pub id: ProcessId,
    pub name: String,
    pub command: String,
    pub resident_bytes: u64,
    /// Whether it has a handler for a signal that another process might send in the ordinary way.
    pub handles_signals: bool,
    /// Some thread holds the lock on its address space and cannot be interrupted, so its memory must not be read.
    pub is_memory_locked: bool,
    pub threads: Vec<ThreadFacts>,
    /// By number.
    pub descriptors: Vec<Descriptor>,
    pub children: Vec<Child>,
    pub links: Vec<Link>,
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Child {
    pub pid: Pid,
    /// As its parent knows it, in another pid namespace.
    pub inner_pid: Pid,
    pub parent_thread: Pid,
    /// It still uses its parent's memory, as after `vfork`.
    pub shares_memory: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadFacts {
    pub tid: Pid,
    /// As the process knows it, in another pid namespace.
    pub inner_tid: Pid,
    pub name: String,
    /// The kernel's letter.
    pub state: char,
    pub age: Duration,
    pub user_time: Duration,
    pub kernel_time: Duration,
    pub schedule: Schedule,
    /// How long ago it last ran.
    pub idle_time: Option<Duration>,
    /// Where it is, unless it is running.
    pub place: Option<Place>,
    pub call: Option<Call>,
    /// It slept from before it was looked at until all the others had been, so its wait is simultaneous with theirs.
    pub is_still: bool,
    pub kernel_stack: Vec<String>,
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub running: Duration,
    /// Ready to run, but without a processor.
    pub queued: Duration,
    /// How often it got a processor, or 0 if the kernel does not count.
    pub turns: u64,
    /// How often it gave one up.
    pub sleeps: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub stack_pointer: ProcessAddress,
    pub program_counter: ProcessAddress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename = "OpenFile")]
pub struct Descriptor {
    pub number: i32,
    /// A path, or a word such as `pipe:[7]`.
    pub name: String,
    pub access: Interest,
    pub position: u64,
    /// The file's device and inode.
    pub identity: ((u32, u32), u64),
    pub object: Object,
    pub locks: Vec<HeldLock>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Object {
    /// A regular file or a folder, and what it is stored on.
    File { is_folder: bool, file_system: Option<String>, device: Option<Device> },
    /// A character or block device.
    Device(Device),
    /// A pipe, or a FIFO.
    Pipe { is_named: bool },
    /// `None` for a family that is not described.
    Socket(Option<Socket>),
    /// An eventfd. Old kernels give it no id.
    Event { id: Option<u64>, count: u64 },
    /// The descriptors in an epoll set.
    Epoll(Vec<(i32, Interest)>),
    /// An io_uring: the numbers of the operations that wait for readiness, and the files that are registered.
    Ring { pending: Vec<u8>, files: Vec<String> },
    /// Anything else, such as a timerfd.
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub number: (u32, u32),
    pub name: Option<String>,
    pub driver: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Socket {
    pub protocol: Protocol,
    /// The number of a TCP state, which other protocols borrow.
    pub state: u8,
    pub local: Option<String>,
    pub remote: Option<String>,
    /// The inode of the other end if that is on this system, or of the listener that has yet to accept it.
    pub peer: Option<u64>,
    pub unread: u64,
    pub unsent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    UnixStream,
    UnixDatagram,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLock {
    pub family: LockFamily,
    pub is_exclusive: bool,
    pub bytes: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockFamily {
    Flock,
    /// A record lock that belongs to a process.
    Posix,
    /// A record lock that belongs to an open file.
    OpenFile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLock {
    pub lock: FileLock,
    /// The process that took it, which tells two shared locks apart. Its children may hold it too.
    pub taker: Pid,
}

/// Something that a process has in common with `pid`, which may be the process itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub pid: Pid,
    pub through: Through,
}

/// Descriptors and addresses are those of the process that has the link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Through {
    /// `access` is what the other may do with the pipe.
    Pipe { descriptor: i32, access: Interest },
    /// The other has the socket's peer.
    Socket { descriptor: i32 },
    /// The other has locked a file that this one has open.
    Lock { descriptor: i32, held: HeldLock },
    /// Both have one eventfd.
    Event { descriptor: i32 },
    /// The other maps the same shared memory.
    Memory { range: Range<ProcessAddress>, name: String },
    /// The other was the last to use a System V semaphore that this one waits for.
    Semaphores { id: i32 },
}

impl Capture {
    pub fn process(&self, pid: Pid) -> Option<&ProcessFacts> {
        self.processes.iter().find(|process| process.id.pid == pid)
    }
}

impl FileLock {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.family == LockFamily::Flock) == (other.family == LockFamily::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

impl ThreadFacts {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub fn awaited(&self) -> &Awaited {
        self.call.as_ref().map_or(&Awaited::Other, |call| &call.awaited)
    }
}

impl ProcessFacts {
    pub fn living(&self) -> impl Iterator<Item = &ThreadFacts> {
        self.threads.iter().filter(|thread| !thread.has_ended())
    }

    pub fn descriptor(&self, number: i32) -> Option<&Descriptor> {
        let index = self.descriptors.binary_search_by_key(&number, |descriptor| descriptor.number).ok()?;
        Some(&self.descriptors[index])
    }

    /// The descriptors that a thread waits for, with an epoll set's in place of the set itself.
    pub fn awaited_descriptors(&self, thread: &ThreadFacts) -> Vec<(i32, Interest)> {
        let Awaited::Descriptors(given) = thread.awaited() else { return Vec::new() };
        let expand = |entry: &(i32, Interest)| match self.object(entry.0) {
            Object::Epoll(watched) if !watched.is_empty() => watched.clone(),
            _ => vec![*entry],
        };
        Vec::from_iter(given.iter().map(expand)).concat()
    }

    /// What is behind a descriptor.
    pub fn object(&self, number: i32) -> &Object {
        self.descriptor(number).map_or(&Object::Other, |descriptor| &descriptor.object)
    }

    /// The processes that could make a pipe or a socket ready.
    pub fn other_ends(&self, number: i32, interest: Interest) -> impl Iterator<Item = Pid> {
        let is_other_end = move |link: &&Link| match link.through {
            Through::Pipe { descriptor, access } => descriptor == number && access.complements(interest),
            Through::Socket { descriptor } => descriptor == number,
            _ => false,
        };
        self.links.iter().filter(is_other_end).map(|link| link.pid)
    }

    /// The locks that keep a descriptor from getting `wanted`, each with a process that holds it.
    pub fn blocking_locks(&self, number: i32, wanted: &FileLock) -> impl Iterator<Item = (Pid, &HeldLock)> {
        self.links.iter().filter_map(move |link| match &link.through {
            Through::Lock { descriptor, held } if *descriptor == number && held.lock.conflicts_with(wanted) => {
                let is_own = link.pid == self.id.pid && [wanted.family, held.lock.family] == [LockFamily::Posix; 2];
                (!is_own).then_some((link.pid, held))
            }
            _ => None,
        })
    }

    /// The children that a thread waits for.
    pub fn awaited_children(&self, thread: &ThreadFacts) -> Vec<Pid> {
        let is_awaited = |child: &&Child| match thread.awaited() {
            Awaited::Child(chosen) => chosen.is_none_or(|pid| pid == child.inner_pid),
            Awaited::Vfork => child.shares_memory && child.parent_thread == thread.tid,
            _ => false,
        };
        self.children.iter().filter(is_awaited).map(|child| child.pid).collect()
    }

    /// The processes that also map an address.
    pub fn sharers(&self, address: ProcessAddress) -> impl Iterator<Item = Pid> {
        let has_it =
            move |link: &&Link| matches!(&link.through, Through::Memory { range, .. } if range.contains(&address));
        self.links.iter().filter(has_it).map(|link| link.pid)
    }
}
