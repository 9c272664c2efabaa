//! The instruction set that the agent, and so its targets, run on.
//!
//! Each has a folder, of which only the host's is compiled. The lists of names below are the whole interface, with the
//! public methods of [`Registers`]: a new folder compiles once it has them all, and no code outside asks which it is.

#[cfg(target_arch = "aarch64")]
mod aarch64;
// Its test needs no such processor.
#[cfg(all(test, not(target_arch = "aarch64")))]
#[path = "aarch64/liveness.rs"]
mod aarch64_liveness;
mod assembly;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as host;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;

// Code that we write into a process, and code that we recognise there.
pub use host::code::{
    clone_and_reap, detour, execute, execute_32_bit, jump_over_empty_procedure, jump_through_table, jump_to,
    loader_gate, raising_procedure, script_runner,
};
// Recording threads, and making them again in a copy.
pub use host::copies::{
    FEATURE_LIST, REGISTER_SETS, adapt_register_set, is_for_programs, register_layout, reissue_system_call,
};
// The state of a stopped thread.
pub use host::registers::{
    Registers, check_borrowing, end_wait_for_signal, has_room_for_mark, mark_count, separate_thread_pointer,
    thread_storage,
};
// The stub of a borrowed thread, and the kernel's signal frames.
pub use host::stub::{LAST_CALL_OF_STUB, SIGNAL_FRAME, STUB_ENTRY, is_signal_frame, return_slot, stub};
// Numbers, and facts about the kernel's ABI.
pub use host::{
    ARCHITECTURE, AUDIT_ARCHITECTURE, FORGETS_SYSTEM_CALLS, IO_PGETEVENTS, POLL, REACH, SCRIPT_CALL_WORDS,
    SCRIPT_SYSTEM_CALL, SENDFILE, SYSTEM_CALL, THREAD_POINTER_QUERY, VECTOR_SETS, has_shadow_stack, ticks,
};

use nix::errno::Errno;
use syscalls::Sysno;

use crate::linux::memory::Memory;
use crate::linux::reflect::timed_wait;
use crate::{ProcessAddress, Protection};

/// No stub is longer.
pub const STUB_SIZE: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    SystemCall,
    /// A system call whose count of bytes is added to the result that the thread is about to see.
    Transfer,
    /// A procedure's call. To stop the thread for us, a `munmap` of no bytes follows, with the result as argument 6.
    Call,
}

/// Code that makes one system call or calls one procedure, and then puts a borrowed thread back as it was. While we
/// live we stop the thread before that, and do it ourselves.
pub struct Stub {
    pub code: Vec<u8>,
    /// What the code expects at the stack pointer.
    pub stack: Vec<u8>,
    pub stack_pointer: ProcessAddress,
}

/// The kernel's record of the code that a signal handler interrupted. All but the first field are offsets in it.
pub struct SignalFrame {
    /// It starts this far past a multiple of 16.
    pub phase: u64,
    /// With the value of that word, which every frame has.
    pub signature: (usize, u64),
    pub alternate_stack: usize,
    pub program_counter: usize,
    pub stack_pointer: usize,
}

/// A system call that a thread is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl SystemCall {
    /// The arguments that are left out are 0.
    pub fn new(number: i64, arguments: &[u64]) -> Self {
        Self { number, arguments: padded(arguments) }
    }

    pub fn name(&self) -> &'static str {
        Sysno::new(self.number as usize).map_or("an unknown system call", |call| call.name())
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

/// The call that a copy must issue for one that a thread was in at `site`. `load` gives the code that loads a number.
fn number_to_reissue(call: SystemCall, site: ProcessAddress, memory: &Memory, load: fn(i64) -> Vec<u8>) -> Option<i64> {
    const LOOK_BACK: i64 = 48;
    if call.number != libc::SYS_restart_syscall {
        return Some(call.number);
    }
    let code = memory.bytes(site.offset(-LOOK_BACK), LOOK_BACK as u64).unwrap_or_default();
    timed_wait::number(call.arguments, memory, |number| memchr::memmem::find(&code, &load(number)).is_some())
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
    /// The call that the registers describe, whether or not the thread is in it.
    fn call(&self) -> SystemCall {
        SystemCall { number: self.call_number(), arguments: self.system_call_arguments() }
    }

    /// Whether the kernel has yet to move the program counter back to a system call. Only registers can show that.
    pub fn will_step_back(&self) -> bool {
        self.interrupted_call(|_| None).is_some()
    }

    /// What the system call that has just ended gave.
    pub fn outcome(&self) -> Result<u64, Errno> {
        match self.result() {
            failure @ -4095..0 => Err(Errno::from_raw(-failure as i32)),
            result => Ok(result as u64),
        }
    }
}

/// How many [marks](super::trace::time_out) fit in the upper half of a register, below a tag.
const WIDE_MARKS: u32 = 1 << 26;
const MARK_TAG: u64 = 0b01_0110;

fn mark_in(register: u64) -> Option<u32> {
    (register >> 58 == MARK_TAG).then_some((register >> 32) as u32 % WIDE_MARKS)
}

fn with_mark(register: u64, mark: u32) -> u64 {
    MARK_TAG << 58 | u64::from(mark) << 32 | u64::from(register as u32)
}

pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}
