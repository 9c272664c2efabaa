//! All that is known of a process at one moment, apart from the contents of its memory.
//!
//! It is part of the protocol and of our core files: a change needs a new `dump::NOTE_VERSION` and `wire::VERSION`.

use std::ops::Range;
use std::time::Duration;

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

use super::Descriptor;
use crate::requests::InstructionSet;
use crate::{Mapping, Pid, ProcessAddress};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub isa: InstructionSet,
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
        self.isa.into()
    }

    /// Whether its regions and their saved parts are in order, as they may not be in a file or from a far system.
    pub fn is_consistent(&self) -> bool {
        let bounds = self.regions.iter().flat_map(|region| {
            let saved = region.saved.iter().flat_map(|part| [part.start, part.end]);
            [region.mapping.start].into_iter().chain(saved).chain([region.mapping.end])
        });
        bounds.is_sorted() && self.page_size.is_power_of_two() && (4096..=65536).contains(&self.page_size)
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

    pub fn stack_pointer(&self, architecture: Architecture) -> Option<ProcessAddress> {
        let index = match architecture {
            Architecture::X86_64 => 19,
            Architecture::Aarch64 => 31,
        };
        let word = self.register_set(Self::GENERAL_REGISTERS)?.as_chunks().0.get(index)?;
        Some(ProcessAddress(u64::from_le_bytes(*word)))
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
    Posix {
        id: u64,
        clock: i32,
        signal: u32,
        value: u64,
        notice: i32,
        thread: Pid,
    },
}

/// An entry of an auxiliary vector.
pub(crate) fn auxiliary(vector: &[u8], key: u64) -> Option<u64> {
    let mut entries = vector.as_chunks::<16>().0.iter().copied().map(u128::from_le_bytes);
    entries.find(|&entry| entry as u64 == key).map(|entry| (entry >> 64) as u64)
}
