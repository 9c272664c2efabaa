//! The standard streams of a command that a far client launched.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::Result;
use crate::requests::Relayed;

/// Each is `None` once it has ended.
pub struct Pipes {
    input: Option<File>,
    outputs: [Option<File>; 2],
}

impl Pipes {
    pub(super) fn of(child: &mut Child) -> Result<Self> {
        let ours = |pipe: Option<OwnedFd>| {
            pipe.map(|pipe| fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(|_| File::from(pipe))).transpose()
        };
        let outputs = [ours(child.stdout.take().map(Into::into))?, ours(child.stderr.take().map(Into::into))?];
        Ok(Self { input: ours(child.stdin.take().map(Into::into))?, outputs })
    }

    /// Waits for output until the time is up. `input` is `None` at its end.
    pub fn relay(&mut self, input: Option<&[u8]>, limit: Duration) -> Relayed {
        let mut relayed = Relayed::default();
        self.input.take_if(|_| input.is_none());
        relayed.taken = match self.input.as_mut().zip(input).map(|(pipe, bytes)| pipe.write(bytes)) {
            Some(Ok(size)) => size,
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => 0,
            _ => input.map_or(0, <[u8]>::len),
        } as u64;
        let mut waits: Vec<_> =
            self.outputs.iter().flatten().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        if relayed.taken == 0 {
            _ = poll(&mut waits, PollTimeout::try_from(limit).unwrap_or(PollTimeout::ZERO));
        }
        for (pipe, bytes) in self.outputs.iter_mut().zip(&mut relayed.outputs) {
            const MOST: u64 = 1 << 20;
            // Reading fails with `WouldBlock` until the pipe has been closed.
            pipe.take_if(|pipe| Read::take(pipe, MOST).read_to_end(bytes).is_ok_and(|size| (size as u64) < MOST));
        }
        relayed
    }
}
