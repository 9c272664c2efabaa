//! Linux on x86-64: its constants are here, and the rest of the [interface](super) is in the modules.

pub mod code;
pub mod copies;
pub mod registers;
pub mod stub;

use regraft_ir::Architecture;

use crate::Pid;
use crate::error::Result;
use crate::linux::process::Status;

pub const ARCHITECTURE: Architecture = Architecture::X86_64;
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
/// How far a direct jump reaches, less a margin.
pub const REACH: u64 = (2 << 30) - (1 << 16);
/// The register sets beside the general one. The first that exists holds the others: XSAVE, then FXSAVE.
pub const VECTOR_SETS: [i32; 2] = [0x202, libc::NT_PRFPREG];
/// Whether the kernel forgets a system call's first argument and its way of restarting before a thread stops.
pub const FORGETS_SYSTEM_CALLS: bool = false;
/// The script runner pops this many words for each call, and has its system call at this offset.
pub const SCRIPT_CALL_WORDS: usize = 7;
pub const SCRIPT_SYSTEM_CALL: u64 = 10;
/// The system call, with its first argument, that probes make to read the thread pointer, if they need one.
pub const THREAD_POINTER_QUERY: Option<(i64, i32)> = Some((libc::SYS_arch_prctl, 0x1003));
/// Calls that not every instruction set has, or that the `libc` crate does not name for each.
pub const POLL: Option<i64> = Some(libc::SYS_poll);
pub const IO_PGETEVENTS: i64 = 333;
pub const SENDFILE: i64 = libc::SYS_sendfile;

pub fn has_shadow_stack(thread: Pid) -> Result<bool> {
    Ok(Status::of(thread)?.text("x86_Thread_features").is_some_and(|features| features.contains("shstk")))
}

/// The clock that probes read.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it changes nothing.
    unsafe { std::arch::x86_64::_rdtsc() }
}
