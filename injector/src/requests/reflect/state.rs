//! All that is known of a process at one moment, apart from the contents of its memory.
//!
//! It is part of the protocol and of our core files: a change needs a new `dump::NOTE_VERSION` and `wire::VERSION`.

use std::ops::Range;
use std::time::Duration;

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

use crate::requests::InstructionSet;
use crate::{Mapping, Pid, ProcessAddress};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    #[serde(with = "InstructionSet")]
    pub isa: Architecture,
    pub page_size: u64,
    pub pid: Pid,
    pub parent: Pid,
    pub user: u32,
    pub group: u32,
    /// The arguments, each followed by a zero.
    pub command_line: Vec<u8>,
    pub auxiliary_vector: Vec<u8>,
    pub threads: Vec<Thread>,
    /// The `siginfo_t` of a fatal signal, which the first thread took.
    pub signal: Option<Vec<u8>>,
    /// In the order of their addresses.
    pub regions: Vec<Region>,
    pub descriptors: Vec<Descriptor>,
    /// What the kernel showed of the original. It has a version of its own.
    pub capture: Option<Vec<u8>>,
    /// Absent if the process could not be asked.
    pub continuation: Option<Continuation>,
}

impl State {
    pub fn architecture(&self) -> Architecture {
        self.isa
    }

    /// Whether its regions and their saved parts are in order, as they may not be in a file or from a far system.
    pub fn is_consistent(&self) -> bool {
        let mut bounds = Vec::new();
        for Region { mapping, saved, .. } in &self.regions {
            bounds.push(mapping.start);
            saved.iter().for_each(|part| bounds.extend([part.start, part.end]));
            bounds.push(mapping.end);
        }
        bounds.is_sorted() && self.page_size.is_power_of_two() && (4096..=65536).contains(&self.page_size)
    }

    /// The saved parts of the regions that pass a test, in order.
    pub fn saved(&self, is_wanted: &dyn Fn(&Region) -> bool) -> Vec<Range<ProcessAddress>> {
        Vec::from_iter(self.regions.iter().filter(|it| is_wanted(it)).map(|it| &it.saved[..])).concat()
    }

    /// The words that the kernel keeps for the process and gives back later, each of which may be a pointer.
    pub fn words_in_kernel(&self) -> Vec<u64> {
        let mut words = Vec::from_iter(self.threads.iter().filter_map(|thread| Some(thread.alternate_stack?[0])));
        for descriptor in &self.descriptors {
            if let DescriptorKind::Epoll(entries) = &descriptor.kind {
                words.extend(entries.iter().map(|&(.., data)| data));
            }
        }
        let value = |timer: &Timer| if let TimerKind::Posix { value, .. } = timer.kind { Some(value) } else { None };
        self.continuation.iter().for_each(|it| words.extend(it.timers.iter().filter_map(value)));
        words
    }

    /// An entry of the auxiliary vector.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        auxiliary(&self.auxiliary_vector, key)
    }

    pub fn region_at(&self, address: ProcessAddress) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.mapping.end <= address);
        self.regions.get(index).filter(|region| region.mapping.start <= address)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub id: Pid,
    /// Its id in its own pid namespace, which is the one in its memory.
    pub inner_id: Pid,
    pub name: Vec<u8>,
    /// By the type of their notes in a core file. The general registers come first.
    pub register_sets: Vec<(u32, Vec<u8>)>,
    pub signal_mask: u64,
    /// The arguments of `set_robust_list`.
    pub robust_list: [u64; 2],
    /// The address, size and signature of its area for restartable sequences.
    pub rseq: Option<(ProcessAddress, u32, u32)>,
    /// The word that the kernel clears when the thread ends.
    pub end_word: ProcessAddress,
    /// A `stack_t`.
    pub alternate_stack: Option<[u64; 3]>,
}

impl Thread {
    pub const GENERAL_REGISTERS: u32 = 1;

    pub fn register_set(&self, kind: u32) -> Option<&[u8]> {
        self.register_sets.iter().find(|(other, _)| *other == kind).map(|(_, bytes)| &bytes[..])
    }

    /// The words of a register set, or none.
    pub fn words(&self, kind: u32) -> Vec<u64> {
        self.register_set(kind).unwrap_or_default().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    pub fn stack_pointer(&self, architecture: Architecture) -> Option<u64> {
        let index = match architecture {
            Architecture::X86_64 => 19,
            Architecture::Aarch64 => 31,
        };
        self.words(Self::GENERAL_REGISTERS).get(index).copied()
    }

    pub fn thread_pointer(&self, architecture: Architecture) -> Option<u64> {
        match architecture {
            Architecture::X86_64 => self.words(Self::GENERAL_REGISTERS).get(21).copied(),
            Architecture::Aarch64 => self.words(object::elf::NT_ARM_TLS.0).first().copied(),
        }
    }
}

/// A mapping, and where its contents are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub mapping: Mapping,
    pub backing: Backing,
    /// The parts that a core file holds, in order. The rest is as its backing says.
    pub saved: Vec<Range<ProcessAddress>>,
    /// The size of the mapped file.
    pub file_size: Option<u64>,
    /// Writing to it would change what other processes see.
    pub reaches_outside: bool,
    pub grows_down: bool,
    /// The process asked that core files leave it out.
    pub is_confidential: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    /// What is not saved is zero.
    Zeros,
    /// It is as in its file. At most the first page is saved, to recognise the file by.
    File,
    /// A file's pages that the process has changed. All are saved.
    ChangedFile,
    /// The kernel's own, as the vDSO is.
    Kernel,
    /// Reading it might have an effect, so it is dropped.
    Device,
    /// A core file leaves it out.
    Omitted,
}

impl Region {
    pub fn new(mapping: Mapping, backing: Backing) -> Self {
        let (saved, file_size) = (Vec::new(), None);
        Self { mapping, backing, saved, file_size, reaches_outside: false, grows_down: false, is_confidential: false }
    }

    pub fn saved_bytes(&self) -> u64 {
        self.saved.iter().map(|part| part.end - part.start).sum()
    }
}

/// What it takes beside memory, threads and descriptors for a process to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Continuation {
    pub inner_pid: Pid,
    /// The kernel's `sigaction` of each signal that is handled or ignored.
    pub signal_actions: Vec<(i32, [u64; 4])>,
    pub timers: Vec<Timer>,
    pub executable: Vec<u8>,
    pub working_folder: Vec<u8>,
    /// The addresses that a `prctl_mm_map` starts with: of code, data, the break, the stack and the arguments.
    pub layout: [u64; 11],
    /// The soft limits on the stack and on open files.
    pub limits: [u64; 2],
    pub monotonic_clock: Duration,
    pub boot_clock: Duration,
    pub vdso: Vec<u8>,
    pub processor: Processor,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Processor {
    /// Those that a program may have chosen its code by, as `/proc/cpuinfo` names them.
    pub features: Vec<String>,
    /// On x86-64, the number, offset and size of each part of the extended registers.
    pub register_layout: Vec<[u32; 3]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timer {
    pub(crate) kind: TimerKind,
    /// The interval and the time left, as the kernel's structure has them.
    pub(crate) setting: [u64; 4],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TimerKind {
    /// One of the three of `setitimer`.
    Interval(u64),
    /// One of `timer_create`, with its `sigevent`.
    Posix { id: u64, clock: i32, signal: u32, value: u64, notice: i32, thread: Pid },
}

/// An entry of an auxiliary vector.
pub(crate) fn auxiliary(vector: &[u8], key: u64) -> Option<u64> {
    let mut entries = vector.as_chunks::<16>().0.iter().copied().map(u128::from_le_bytes);
    entries.find(|&entry| entry as u64 == key).map(|entry| (entry >> 64) as u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub number: i32,
    /// As `open` takes them.
    pub flags: i32,
    /// A path, or a word such as `pipe:[4242]`.
    pub target: Vec<u8>,
    pub inode: u64,
    pub kind: DescriptorKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DescriptorKind {
    /// Of this lower descriptor.
    Duplicate(i32),
    /// A regular file.
    File { offset: u64, size: u64, is_deleted: bool },
    /// A folder, and how far it has been listed.
    Folder { offset: u64 },
    /// One that keeps no state, such as `/dev/null`.
    HarmlessDevice,
    /// The process holds both ends, or the only one that is left.
    InnerPipe { unread: Vec<u8> },
    /// One of a pair of sockets that the process holds both of.
    InnerSocket { peer: u64, is_stream: bool },
    /// A socket that accepts connections.
    Listener { family: i32, is_stream: bool, address: String },
    /// The descriptor, events and data of each entry.
    Epoll(Vec<(i32, u32, u64)>),
    /// An eventfd.
    Event { count: u64, is_semaphore: bool },
    /// A timerfd.
    Timer { clock: i32, left: Duration, interval: Duration },
    /// A signalfd.
    Signals { mask: u64 },
    /// It leads out of the process, as a connection or a terminal does.
    Outside,
}

impl Descriptor {
    pub fn can_read(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_WRONLY
    }

    pub fn can_write(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_RDONLY
    }

    pub fn name(&self) -> String {
        match &self.kind {
            DescriptorKind::Listener { address, .. } => address.clone(),
            _ => String::from_utf8_lossy(&self.target).into_owned(),
        }
    }
}
