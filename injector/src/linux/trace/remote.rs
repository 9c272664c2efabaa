//! Remote system calls: making a stopped thread of another process run system calls for us.
//!
//! [`RemoteCalls`] is the one way to make them. It is implemented by two guards, which differ in what becomes of the
//! thread when they are dropped, or when we die: a [borrowed](super::Borrowed) thread of a live process is put back as
//! it was, and a thread of a copy that is still being made is killed.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::{Stop, Tracee};
use crate::error::{Context, Error, Result};
use crate::linux::isa::{Registers, SystemCall, mmap_arguments};
use crate::linux::memory::{Memory, bytes_of};
use crate::{Pid, ProcessAddress, Protection};

/// A thread at the exit of a system call.
pub struct Returned {
    pub registers: Registers,
    /// The thread or process that the call has made. We trace it.
    pub child: Option<Tracee>,
}

/// The room that [`RemoteCalls::pass_descriptor`] needs: a control message with one descriptor, and a `msghdr`.
pub const MESSAGE_WORDS: usize = 10;

pub trait RemoteCalls {
    fn tracee(&self) -> Tracee;
    fn memory(&self) -> &Memory;
    /// Puts an argument where the next call can read it, and gives its address.
    fn put(&self, bytes: &[u8]) -> Result<u64>;
    /// Sets the thread's registers so that it makes this call next.
    fn set_up(&self, call: SystemCall) -> Result<()>;
    /// Deals with a stop on the way through a call. Gives the signal to pass on, or 0.
    fn on_stop(&self, stop: Stop) -> Result<i32>;
    /// The error for a call that has failed.
    fn failure(call: &SystemCall, errno: Errno) -> Error;

    /// Runs to the next entry or exit of a system call. Gives the child that was made on the way.
    fn run_to_system_call(&self) -> Result<Option<Tracee>> {
        let (tracee, mut signal, mut child) = (self.tracee(), 0, None);
        loop {
            tracee.resume_until_system_call(std::mem::take(&mut signal))?;
            match tracee.wait() {
                Stop::SystemCall => return Ok(child),
                Stop::Event(libc::PTRACE_EVENT_CLONE) => child = Some(Tracee(tracee.event_message()? as Pid)),
                other => signal = self.on_stop(other)?,
            }
        }
    }

    /// Runs through the call that has been set up.
    fn finish_call(&self) -> Result<Returned> {
        self.run_to_system_call()?;
        let child = self.run_to_system_call()?;
        Ok(Returned { registers: self.tracee().registers()?, child })
    }

    /// The outer error is ours, and the inner one is the call's own.
    fn try_call(&self, number: i64, arguments: &[u64]) -> Result<Result<u64, Errno>> {
        self.set_up(SystemCall::new(number, arguments))?;
        Ok(self.finish_call()?.registers.outcome())
    }

    fn call(&self, number: i64, arguments: &[u64]) -> Result<u64> {
        self.try_call(number, arguments)?.map_err(|errno| {
            let mut error = Self::failure(&SystemCall::new(number, arguments), errno);
            error.message += match (number, errno) {
                (_, Errno::EMFILE) => "; raise the process's limit on descriptors (`ulimit -n`) with `prlimit`",
                (libc::SYS_mmap, Errno::EAGAIN) => "; raise its limit on locked memory (`ulimit -l`) with `prlimit`",
                (libc::SYS_mmap, Errno::ENOMEM) => {
                    "; if it has a limit (`ulimit -v` or `-d`), raise that with `prlimit`"
                }
                _ => "",
            };
            error
        })
    }

    fn put_words(&self, words: &[u64]) -> Result<u64> {
        self.put(&bytes_of(words))
    }

    fn put_text(&self, text: &[u8]) -> Result<u64> {
        self.put(&[text, &[0]].concat())
    }

    fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        self.memory().words(ProcessAddress(address))
    }

    /// `file` is a descriptor and an offset. Without it, the memory is anonymous.
    fn map(
        &self,
        at: ProcessAddress,
        size: u64,
        protection: Protection,
        flags: i32,
        file: Option<(u64, u64)>,
    ) -> Result<ProcessAddress> {
        self.call(libc::SYS_mmap, &mmap_arguments(at, size, protection, flags, file)).map(ProcessAddress)
    }

    fn unmap(&self, at: ProcessAddress, size: u64) -> Result<()> {
        self.call(libc::SYS_munmap, &[at.0, size]).map(drop)
    }

    /// The descriptor is gone whatever the call says.
    fn close(&self, descriptor: u64) -> Result<()> {
        self.try_call(libc::SYS_close, &[descriptor]).map(drop)
    }

    /// Sends a file of ours through a pair of sockets, and gives the number that it gets in the process. `scratch` is
    /// [`MESSAGE_WORDS`] of writable memory there.
    fn pass_descriptor(&self, file: BorrowedFd<'_>, ours: &OwnedFd, theirs: u64, scratch: u64) -> Result<u64> {
        const CONTROL_SIZE: u64 = 24;
        let (files, data) = ([file.as_raw_fd()], [IoSlice::new(&[0])]);
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(ours.as_raw_fd(), &data, &[ControlMessage::ScmRights(&files)], flags, None)?;

        let message: [u64; MESSAGE_WORDS] = [0, 0, 0, 0, 0, 0, 0, scratch, CONTROL_SIZE, 0];
        self.memory().write(ProcessAddress(scratch), &bytes_of(&message))?;
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        self.call(libc::SYS_recvmsg, &[theirs, scratch + CONTROL_SIZE, flags as u64])?;
        match self.words(scratch)? {
            [0, _, _] => Err(Errno::EMFILE).context("it cannot take another descriptor"),
            [_, _, number] => Ok(number),
        }
    }
}
