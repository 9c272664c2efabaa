//! Handing our descriptors to a copy.

use std::os::fd::{BorrowedFd, OwnedFd};

use super::room::renumber;
use crate::error::Result;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::{MESSAGE_WORDS, RemoteCalls};

pub struct Channel<'a> {
    pub copy: &'a CopyThread,
    ours: OwnedFd,
    theirs: u64,
}

impl<'a> Channel<'a> {
    /// The copy's end gets the descriptor `number`, which must be free.
    pub fn open(copy: &'a CopyThread, number: i32) -> Result<Self> {
        let [theirs, ours] = copy.pair(libc::SYS_socketpair, &[libc::AF_UNIX as u64, libc::SOCK_DGRAM as u64, 0])?;
        let this = Self { copy, ours: copy.take(ours)?, theirs: number as u64 };
        renumber(copy, theirs, number).map(|()| this)
    }

    /// Gives the number that the file gets in the copy.
    pub fn give(&self, file: BorrowedFd<'_>) -> Result<u64> {
        self.copy.pass_descriptor(file, &self.ours, self.theirs, self.copy.put_words(&[0; MESSAGE_WORDS])?)
    }

    pub fn close(self) -> Result<()> {
        self.copy.close(self.theirs)
    }
}
