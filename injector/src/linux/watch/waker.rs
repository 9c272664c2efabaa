//! Waking a thread that waits for its tracees.
//!
//! Only a signal or a child ends that wait, and a library may not set a signal handler. So the thread has a child of
//! its own, which exits when a pipe is closed.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use crate::Pid;
use crate::error::Result;

/// Dropping it wakes the thread.
pub type WakeHandle = PipeWriter;

/// The child.
pub struct Waker(pub Pid);

impl Waker {
    /// The calling thread's signals should be blocked, so that Ctrl-C does not wake it.
    pub fn new() -> Result<(Self, WakeHandle)> {
        let (reader, handle) = io::pipe()?;
        // SAFETY: this is a `fork` without an exit signal, which nobody else's `wait` will see. The child makes only
        // system calls, on its own copy of the descriptors.
        let child = Errno::result(unsafe {
            let child = libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0);
            if child == 0 {
                libc::close(handle.as_raw_fd());
                libc::dup2(reader.as_raw_fd(), 0);
                libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
                libc::read(0, [0u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
            child
        })?;
        Ok((Self(child as Pid), handle))
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        // SAFETY: the id is that of our own child, which nothing else reaps. The status may be null.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, std::ptr::null_mut(), libc::__WALL);
        }
    }
}
