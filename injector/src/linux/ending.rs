//! How a process ended, even if it is not our child.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};

use crate::linux::kernel;
use crate::linux::process::{Process, Stat};
use crate::linux::trace::wait_until;
use crate::{Ending, ProcessId};

/// From `linux/pidfd.h`, for the first and smallest form of its structure. Linux 6.15 added the exit status.
const GET_INFO: u32 = 0xc040_ff0b;
const INFO_EXIT: u32 = 1 << 3;

pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// Raises that limit if we are about to need many descriptors.
pub fn make_room_for(descriptors: usize) {
    if descriptors > 256 {
        crate::linux::reflect::allow_many_files();
    }
}

pub struct ExitWatch {
    id: ProcessId,
    is_child: bool,
    handle: Option<OwnedFd>,
    /// The ending to report if the kernel has kept no status.
    pub expected: Ending,
    ending: Option<Ending>,
}

impl ExitWatch {
    pub fn new(id: ProcessId, is_child: bool) -> Self {
        let handle = kernel::process_handle(id.pid).ok();
        // However many processes there are, we need descriptors to restore them.
        let is_spare = |handle: &OwnedFd| (handle.as_raw_fd() as u64) < descriptor_limit() / 2;
        let is_same = Stat::of(id.pid).is_ok_and(|stat| stat.started() == id.started);
        let handle = handle.filter(|it| is_same && is_spare(it));
        Self { id, is_child, handle, expected: Ending::Unknown, ending: None }
    }

    pub fn ending(&mut self, limit: Duration) -> Option<Ending> {
        if self.ending.is_none() && self.has_ended(limit) {
            self.ending = Some(self.wait_status().map_or(self.expected, Ending::of_wait_status));
            self.handle = None;
        }
        self.ending
    }

    fn has_ended(&self, limit: Duration) -> bool {
        let Some(handle) = &self.handle else { return wait_until(limit, &mut || Process::find(self.id).is_err()) };
        let limit = PollTimeout::try_from(limit + Duration::from_micros(999)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], limit) == Ok(1)
    }

    fn wait_status(&self) -> Option<i32> {
        let mut status = 0;
        // SAFETY: the call writes one integer.
        if self.is_child && unsafe { libc::waitpid(self.id.pid, &raw mut status, libc::__WALL) } == self.id.pid {
            return Some(status);
        }
        // One that we may not trace, such as a set-uid program, always shows 0.
        let link = std::fs::read_link(format!("/proc/{}/exe", self.id.pid));
        let may_ask = !link.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
        let zombie = Stat::of(self.id.pid).ok().filter(|stat| may_ask && stat.started() == self.id.started);
        zombie.map(|stat| stat.number(52) as i32).or_else(|| {
            let mut information = [0u32; 16];
            information[0] = INFO_EXIT;
            // SAFETY: the request writes at most the 64 bytes that its number states.
            let result = unsafe { libc::ioctl(self.handle.as_ref()?.as_raw_fd(), GET_INFO as _, &raw mut information) };
            (result == 0 && information[0] & INFO_EXIT != 0).then_some(information[15] as i32)
        })
    }
}
