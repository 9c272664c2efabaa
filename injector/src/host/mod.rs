//! The instruction set that the agent, and so its targets, run on.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(any(target_arch = "aarch64", test))]
mod aarch64_liveness;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

use std::sync::LazyLock;

use nix::errno::Errno;

use crate::{ProcessAddress, Protection};

/// No stub is longer.
pub const STUB_SIZE: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    SystemCall,
    /// A system call whose count of bytes is added to the result that the thread is about to see.
    Transfer,
    Call,
}

/// Code that makes one system call or calls one procedure, and then puts a borrowed thread back as it was. While we
/// live we stop the thread before that, and do it ourselves.
pub struct Stub {
    pub code: Vec<u8>,
    /// What the code expects at the stack pointer.
    pub stack: Vec<u8>,
    pub stack_pointer: ProcessAddress,
    /// The offset in the code where the job starts.
    pub entry: u64,
    /// Where it ends.
    pub after_job: u64,
    /// The offset just after the first system call that follows the job.
    pub restoring: u64,
}

/// The kernel's record of the code that a signal handler interrupted.
pub struct SignalFrame {
    /// Offsets in the frame.
    pub program_counter: usize,
    pub stack_pointer: usize,
}

/// A system call that a thread is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl SystemCall {
    /// The arguments that are left out are 0.
    pub fn new(number: i64, arguments: &[u64]) -> Self {
        Self { number, arguments: padded(arguments) }
    }

    /// Whether the kernel continues it after a stop through `restart_syscall`, which knows its deadline.
    pub fn goes_on_by_restart(&self) -> bool {
        let [_, second, _, fourth, ..] = self.arguments;
        match self.number {
            libc::SYS_nanosleep => true,
            libc::SYS_clock_nanosleep => second as i32 & libc::TIMER_ABSTIME == 0,
            libc::SYS_futex => {
                [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&(second as i32 & libc::FUTEX_CMD_MASK))
                    && fourth != 0
            }
            number => Some(number) == POLL,
        }
    }
}

pub fn kernel_is_at_least(major: u32, minor: u32) -> bool {
    static VERSION: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        release.split(|letter: char| !letter.is_ascii_digit()).map_while(|part| part.parse().ok()).take(2).collect()
    });
    VERSION[..] >= [major, minor][..]
}

pub fn padded(arguments: &[u64]) -> [u64; 6] {
    std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}

/// Without a descriptor and an offset, the memory is anonymous.
pub fn mmap_arguments(
    at: ProcessAddress,
    size: u64,
    protection: Protection,
    flags: i32,
    file: Option<(u64, u64)>,
) -> [u64; 6] {
    let (descriptor, offset) = file.unwrap_or((u64::MAX, 0));
    let flags = flags | if file.is_none() { libc::MAP_ANONYMOUS } else { 0 };
    [at.0, size, protection.bits(), flags as u64, descriptor, offset]
}

impl Registers {
    /// What the system call that has just ended gave.
    pub fn outcome(&self) -> Result<u64, Errno> {
        match self.result() {
            failure @ -4095..0 => Err(Errno::from_raw(-failure as i32)),
            result => Ok(result as u64),
        }
    }
}

pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}
