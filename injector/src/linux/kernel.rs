//! System calls that neither the standard library nor nix offers.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use crate::{Pid, ProcessAddress};

pub const MADV_GUARD_INSTALL: i32 = 102;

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

/// A descriptor of ours for what a process has open.
pub fn duplicate(pid: Pid, descriptor: i32) -> io::Result<OwnedFd> {
    duplicate_from(process_handle(pid)?.as_fd(), descriptor)
}

/// `None` if the kernel will not say. Two that have no memory compare equal.
pub fn have_same_memory(one: Pid, other: Pid) -> Option<bool> {
    const KCMP_VM: i32 = 1;
    // SAFETY: the call takes plain numbers.
    Errno::result(unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) }).ok().map(|order| order == 0)
}

pub fn netlink_socket(kind: i32, protocol: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes plain numbers, and makes a descriptor.
    unsafe { owned(libc::socket(libc::AF_NETLINK, kind | libc::SOCK_CLOEXEC, protocol).into()) }
}

pub fn time(clock: ClockId) -> Duration {
    clock_gettime(clock).map_or(Duration::ZERO, Duration::from)
}

pub fn since_boot() -> Duration {
    time(ClockId::CLOCK_BOOTTIME)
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

/// Puts the calling thread before ordinary ones if it may, so that a pause does not last for someone else's time slice.
pub fn raise_priority() {
    set_policy(libc::SCHED_FIFO, 1);
    _ = nix::sys::prctl::set_timerslack(1000);
}

pub fn drop_priority() {
    set_policy(libc::SCHED_OTHER, 0);
}

fn set_policy(policy: i32, priority: i32) {
    // SAFETY: this changes only how this thread is scheduled, and the kernel's parameters are one integer.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy | libc::SCHED_RESET_ON_FORK, &raw const priority) };
}

/// The categories that `PAGEMAP_SCAN` puts guard pages in. The first kernels with them show them only as swapped out.
pub const GUARD_PAGES: u64 = 1 << 8;
const SWAPPED_PAGES: u64 = 1 << 4;

/// The category in which [`scan_pages`] finds guard pages. `None` if this kernel has none.
pub fn guard_category() -> Option<u64> {
    // SAFETY: advice on no bytes changes nothing, and tells whether the kernel knows it.
    Errno::result(unsafe { libc::madvise(std::ptr::null_mut(), 0, MADV_GUARD_INSTALL) }).ok()?;
    let (pages, nothing) = (File::open("/proc/self/pagemap").ok()?, ProcessAddress(0)..ProcessAddress(0));
    [GUARD_PAGES, SWAPPED_PAGES].into_iter().find(|&category| scan_pages(&pages, nothing.clone(), category).is_some())
}

pub fn is_at_least(major: u32, minor: u32) -> bool {
    static VERSION: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        release.split(|letter: char| !letter.is_ascii_digit()).map_while(|part| part.parse().ok()).take(2).collect()
    });
    VERSION[..] >= [major, minor][..]
}

/// The runs of pages that are in any of some `categories`. It skips empty page tables, and needs Linux 6.7.
pub fn scan_pages(
    pagemap: &File,
    mut range: Range<ProcessAddress>,
    categories: u64,
) -> Option<Vec<Range<ProcessAddress>>> {
    const PAGEMAP_SCAN: u32 = 0xc060_6610;
    let (mut found, mut runs) = (Vec::new(), [[0u64; 3]; 256]);
    loop {
        let (list, room) = (runs.as_mut_ptr().expose_provenance() as u64, runs.len() as u64);
        let mut request = [96, 0, range.start.0, range.end.0, 0, list, room, 0, 0, 0, categories, 0];
        // SAFETY: the request is the kernel's `pm_scan_arg`, and names room for as many runs as it says.
        let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN as _, request.as_mut_ptr()) };
        let filled = runs.get(..usize::try_from(count).ok()?)?;
        found.extend(filled.iter().map(|&[start, end, _]| ProcessAddress(start)..ProcessAddress(end)));
        if filled.len() < runs.len() {
            return Some(found);
        }
        range.start = found.last()?.end;
    }
}
