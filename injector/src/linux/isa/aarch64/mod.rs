//! Linux on AArch64: its constants are here, and the rest of the [interface](super) is in the modules.

pub mod code;
pub mod copies;
pub mod registers;
pub mod stub;

mod liveness;
mod ptrace;

use regraft_ir::Architecture;

use crate::Pid;
use crate::error::Result;
use crate::linux::process;

pub const ARCHITECTURE: Architecture = Architecture::Aarch64;
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_00b7;
pub const SYSTEM_CALL: &[u8] = &SVC.to_le_bytes();
/// How far a direct jump reaches, less a margin.
pub const REACH: u64 = (128 << 20) - (1 << 16);
/// The register sets beside the general one. The first that exists holds the others: SVE, then SIMD.
pub const VECTOR_SETS: [i32; 2] = [0x405, libc::NT_PRFPREG];
/// Whether the kernel forgets a system call's first argument and its way of restarting before a thread stops.
pub const FORGETS_SYSTEM_CALLS: bool = true;
/// The script runner pops this many words for each call, and has its system call at this offset.
pub const SCRIPT_CALL_WORDS: usize = 8;
pub const SCRIPT_SYSTEM_CALL: u64 = 16;
/// The system call, with its first argument, that probes make to read the thread pointer, if they need one.
pub const THREAD_POINTER_QUERY: Option<(i64, i32)> = None;
/// Calls that not every instruction set has, or that the `libc` crate does not name for each.
pub const POLL: Option<i64> = None;
pub const IO_PGETEVENTS: i64 = 292;
pub const SENDFILE: i64 = 71;

const SVC: u32 = 0xd400_0001;

/// Only its mapping shows a guarded control stack without a stop.
pub fn has_shadow_stack(thread: Pid) -> Result<bool> {
    const HAS_GCS: u64 = 1 << 32;
    // SAFETY: it only reads the process's auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP) } & HAS_GCS == 0 {
        return Ok(false);
    }
    let text = std::fs::read(format!("/proc/{thread}/smaps")).map_err(|error| process::explain(thread, error))?;
    let mut flags = text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"VmFlags:"));
    Ok(flags.any(|flags| flags.split(|&byte| byte == b' ').any(|flag| flag == b"ss")))
}

/// The clock that probes read.
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read this register, and nothing else changes.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}
