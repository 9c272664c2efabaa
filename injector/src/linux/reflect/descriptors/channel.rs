//! Handing our descriptors to a copy, and finding numbers for them even if its original has run out.

use std::os::fd::{BorrowedFd, OwnedFd};

use crate::error::Result;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::{MESSAGE_WORDS, RemoteCalls};
use crate::requests::reflect::Descriptor;

/// One descriptor for the channel, and one for what comes through it.
const NEEDED: u64 = 2;

pub struct Channel<'a> {
    pub copy: &'a CopyThread,
    ours: OwnedFd,
    theirs: u64,
    /// The original's soft and hard limit on descriptors.
    limits: [u64; 2],
    /// The descriptors that are to be rebuilt.
    pub descriptors: Vec<Descriptor>,
    /// The last ones, if even the hard limit leaves no room. They are cut off.
    pub given_up: Vec<Descriptor>,
}

impl<'a> Channel<'a> {
    pub fn open(copy: &'a CopyThread, descriptors: &[Descriptor], shared: &[i32]) -> Result<Self> {
        let limits @ [_, hard] = copy.limits(libc::RLIMIT_NOFILE as u64)?;
        copy.set_limits(libc::RLIMIT_NOFILE as u64, [hard, hard])?;
        let (mut descriptors, mut given_up) = (descriptors.to_vec(), Vec::new());
        while descriptors.len() as u64 + NEEDED > hard
            && let Some(last) = descriptors.iter().rposition(|descriptor| !shared.contains(&descriptor.number))
        {
            given_up.insert(0, descriptors.remove(last));
        }
        let free = (0..).zip(&descriptors).take_while(|(expected, it)| *expected == it.number).count();
        let [theirs, ours] = copy.pair(libc::SYS_socketpair, &[libc::AF_UNIX as u64, libc::SOCK_DGRAM as u64, 0])?;
        let this = Self { copy, ours: copy.take(ours)?, theirs: free as u64, limits, descriptors, given_up };
        renumber(copy, theirs, free as i32).map(|()| this)
    }

    /// Gives the number that the file gets in the copy.
    pub fn give(&self, file: BorrowedFd<'_>) -> Result<u64> {
        self.copy.pass_descriptor(file, &self.ours, self.theirs, self.copy.put_words(&[0; MESSAGE_WORDS])?)
    }

    /// Leaves the copy as short of descriptors as the original was.
    pub fn close(self) -> Result<()> {
        self.copy.close(self.theirs)?;
        for descriptor in &self.given_up {
            renumber(self.copy, self.copy.call(libc::SYS_eventfd2, &[0, 0])?, descriptor.number)?;
        }
        self.copy.set_limits(libc::RLIMIT_NOFILE as u64, self.limits)
    }
}

pub fn renumber(copy: &CopyThread, from: u64, to: i32) -> Result<()> {
    if from == to as u64 {
        return Ok(());
    }
    copy.call(libc::SYS_dup3, &[from, to as u64, 0])?;
    copy.close(from)
}
