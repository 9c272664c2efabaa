//! System calls that neither the standard library nor nix offers.

use std::cmp::Ordering;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use crate::process::Pid;

/// # Safety
/// `result` must come from a call that makes a descriptor.
unsafe fn owned(result: i64) -> io::Result<OwnedFd> {
    // SAFETY: a new descriptor has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(result)? as i32) })
}

pub fn process_handle(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes plain numbers, and makes a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

pub fn duplicate_from(process: BorrowedFd<'_>, descriptor: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes plain numbers, and makes a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)) }
}

/// Orders two descriptors of a process by their open files, which are equal if one was duplicated from the other.
pub fn compare_files(pid: Pid, one: i32, other: i32) -> Option<Ordering> {
    const FILES: i32 = 0;
    // SAFETY: the call takes plain numbers.
    let result = unsafe { libc::syscall(libc::SYS_kcmp, pid, pid, FILES, one as u64, other as u64) };
    [Ordering::Equal, Ordering::Less, Ordering::Greater].get(usize::try_from(result).ok()?).copied()
}

/// The arguments that a thread gave `set_robust_list`.
pub fn robust_list(thread: Pid) -> [u64; 2] {
    let (mut head, mut size) = (0u64, 0u64);
    // SAFETY: the call writes one word to each place.
    unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut head, &raw mut size) };
    [head, size]
}

/// Ends the calling thread's precedence over ordinary ones.
pub fn yield_precedence() {
    let parameters = [0i32; 16];
    // SAFETY: this changes only how this thread is scheduled, and the parameters are longer than the kernel's.
    unsafe {
        let policy = libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK;
        libc::syscall(libc::SYS_sched_setscheduler, 0, policy, parameters.as_ptr());
    }
}
