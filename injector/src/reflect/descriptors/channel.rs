//! Handing our descriptors to a copy.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::room::renumber;
use crate::error::{Context, Result};
use crate::reflect::puppet::Puppet;

pub struct Channel<'a> {
    pub copy: &'a Puppet,
    ours: OwnedFd,
    theirs: u64,
}

impl<'a> Channel<'a> {
    /// The copy's end gets the descriptor `number`, which must be free.
    pub fn open(copy: &'a Puppet, number: i32) -> Result<Self> {
        let [theirs, ours] =
            copy.pair("socketpair", libc::SYS_socketpair, &[libc::AF_UNIX as u64, libc::SOCK_DGRAM as u64, 0])?;
        let this = Self { copy, ours: copy.take(ours)?, theirs: number as u64 };
        renumber(copy, theirs, number).map(|()| this)
    }

    /// Gives the number that the file gets in the copy.
    pub fn give(&self, file: BorrowedFd<'_>) -> Result<u64> {
        /// A control message's header, and one descriptor.
        const CONTROL_SIZE: u64 = 24;
        let (files, data) = ([file.as_raw_fd()], [IoSlice::new(&[0])]);
        sendmsg::<()>(self.ours.as_raw_fd(), &data, &[ControlMessage::ScmRights(&files)], MsgFlags::empty(), None)?;
        let control = self.copy.put_words(&[0; 3])?;
        let header = self.copy.put_words(&[0, 0, 0, 0, control, CONTROL_SIZE, 0])?;
        self.copy.call("recvmsg", libc::SYS_recvmsg, &[self.theirs, header, 0])?;
        match self.copy.words(control)? {
            [0, _, _] => Err(Errno::EMFILE).context("the copy cannot take a descriptor"),
            [_, _, number] => Ok(number),
        }
    }

    pub fn close(self) -> Result<()> {
        self.copy.close(self.theirs)
    }
}
