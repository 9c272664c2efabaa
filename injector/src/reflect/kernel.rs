//! System calls that neither the standard library nor nix offers.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use crate::ProcessAddress;
use crate::process::Pid;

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

/// A way to find guard pages in a `pagemap` file: the category that `PAGEMAP_SCAN` puts them in.
#[derive(Clone, Copy, PartialEq)]
pub struct GuardSearch(u64);

impl GuardSearch {
    const GUARDS: Self = Self(1 << 8);
    /// The first kernels with guard pages show them only as swapped out.
    const SWAPPED: Self = Self(1 << 4);

    /// `None` if it has no guard pages.
    pub fn of_this_kernel() -> Option<Self> {
        // SAFETY: advice on no bytes changes nothing, and tells whether the kernel knows it.
        Errno::result(unsafe { libc::madvise(std::ptr::null_mut(), 0, MADV_GUARD_INSTALL) }).ok()?;
        let (pages, nothing) = (File::open("/proc/self/pagemap").ok()?, ProcessAddress(0)..ProcessAddress(0));
        [Self::GUARDS, Self::SWAPPED].into_iter().find(|search| search.step(&pages, &nothing, &mut [[0; 3]]).is_ok())
    }

    /// Whether it finds nothing but guard pages.
    pub fn is_exact(self) -> bool {
        self == Self::GUARDS
    }

    pub fn run(self, pages: &File, mut range: Range<ProcessAddress>) -> Vec<Range<ProcessAddress>> {
        let (mut found, mut places) = (Vec::new(), [[0; 3]; 64]);
        while let Ok(count) = self.step(pages, &range, &mut places) {
            found.extend(places[..count].iter().map(|&[start, end, _]| ProcessAddress(start)..ProcessAddress(end)));
            if count < places.len() {
                break;
            }
            range.start = ProcessAddress(places[count - 1][1]);
        }
        found
    }

    /// Fills `places` with the start, the end and the category of each run of pages, and says how many there are.
    fn step(self, pages: &File, range: &Range<ProcessAddress>, places: &mut [[u64; 3]]) -> Result<usize, Errno> {
        const PAGEMAP_SCAN: u32 = 0xc060_6610;
        let (list, room) = (places.as_mut_ptr().expose_provenance() as u64, places.len() as u64);
        // A `pm_scan_arg`.
        let mut request = [96, 0, range.start.0, range.end.0, 0, list, room, 0, 0, self.0, 0, self.0];
        // SAFETY: the kernel writes only to the request, and to as many places as that says.
        let count = unsafe { libc::ioctl(pages.as_raw_fd(), PAGEMAP_SCAN as _, request.as_mut_ptr()) };
        Errno::result(count).map(|count| count as usize)
    }
}
