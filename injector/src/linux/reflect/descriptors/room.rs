//! Free descriptor numbers in a copy, whose original may have run out of them.

use crate::error::Result;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::Descriptor;

/// One for the channel, and one for what comes through it.
const NEEDED: u64 = 2;

pub struct Room {
    /// The soft and the hard limit.
    limits: [u64; 2],
    /// The descriptors that are to be rebuilt.
    pub descriptors: Vec<Descriptor>,
    /// The last ones, if even the hard limit leaves no room. They are cut off.
    pub given_up: Vec<Descriptor>,
}

impl Room {
    pub fn make(copy: &CopyThread, descriptors: &[Descriptor], shared: &[i32]) -> Result<Self> {
        let limits @ [_, hard] = copy.limits(libc::RLIMIT_NOFILE as u64)?;
        copy.set_limits(libc::RLIMIT_NOFILE as u64, [hard, hard])?;
        let (mut descriptors, mut given_up) = (descriptors.to_vec(), Vec::new());
        while descriptors.len() as u64 + NEEDED > hard
            && let Some(last) = descriptors.iter().rposition(|descriptor| !shared.contains(&descriptor.number))
        {
            given_up.push(descriptors.remove(last));
        }
        Ok(Self { limits, descriptors, given_up })
    }

    pub fn free_number(&self) -> i32 {
        let numbers = self.descriptors.iter().map(|descriptor| descriptor.number);
        (0..).zip(numbers).take_while(|(expected, number)| expected == number).count() as i32
    }

    /// Leaves the copy as short of descriptors as the original was.
    pub fn give_back(self, copy: &CopyThread) -> Result<()> {
        for descriptor in self.given_up.iter().rev() {
            renumber(copy, copy.call(libc::SYS_eventfd2, &[0, 0])?, descriptor.number)?;
        }
        copy.set_limits(libc::RLIMIT_NOFILE as u64, self.limits)
    }
}

pub fn renumber(copy: &CopyThread, from: u64, to: i32) -> Result<()> {
    if from == to as u64 {
        return Ok(());
    }
    copy.call(libc::SYS_dup3, &[from, to as u64, 0])?;
    copy.close(from)
}
