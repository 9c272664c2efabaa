//! Starting a command that is traced from its first instruction, and relaying its streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::trace::{Stop, Tracee, permission, wait_until};
use crate::requests::{Relayed, Spawn, Streams};

impl Spawn {
    /// The calling thread becomes its tracer. Its first stop is on its way.
    pub(super) fn start(self, options: i32) -> Result<(Tracee, Option<Pipes>)> {
        let (program, arguments) = self.words.split_first().ok_or_else(|| failure!(NotFound, "no command"))?;
        let mut command = Command::new(program);
        command.args(arguments).envs(self.variables);
        self.folder.map(|folder| command.current_dir(folder));
        let stream = match self.streams {
            Streams::Inherited => Stdio::inherit,
            Streams::Relayed => Stdio::piped,
            Streams::None => Stdio::null,
        };
        command.stdin(stream()).stdout(stream()).stderr(stream());
        // `spawn` returns only after the `exec`, so the child tells us its id, and waits until it is traced.
        let ((mut told, mut tell), (mut wait, mut go)) = (io::pipe()?, io::pipe()?);
        let ours = go.as_raw_fd();
        // SAFETY: the closure makes only system calls. It closes a descriptor that nothing in the child will use.
        unsafe {
            command.pre_exec(move || {
                libc::close(ours);
                tell.write_all(&std::process::id().to_ne_bytes())?;
                wait.read_exact(&mut [0])
            })
        };
        let spawner = std::thread::Builder::new().spawn(move || command.spawn())?;
        let mut id = [0; 4];
        let tracee = told.read_exact(&mut id).ok().map(|()| Tracee(Pid::from_ne_bytes(id)));
        let refusal =
            tracee.filter(|tracee| tracee.seize(options).is_err()).map(|tracee| permission::refusal(tracee.0));
        if refusal.is_none() {
            _ = go.write_all(&[0]);
        }
        drop(go);
        // A signal on the way to the `exec` would stop it for ever.
        wait_until(Duration::MAX, &mut || {
            if let Some((tracee, Stop::Signal(signal))) = tracee.and_then(|tracee| Some((tracee, tracee.poll()?))) {
                _ = tracee.resume(signal);
            }
            spawner.is_finished()
        });
        let child = spawner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        refusal.map_or(Ok(()), Err)?;
        let mut child = child?;
        Ok((Tracee(child.id() as Pid), (self.streams == Streams::Relayed).then(|| Pipes::of(&mut child)).transpose()?))
    }
}

/// The standard streams of a command that a far client launched. Each is `None` once it has ended.
pub struct Pipes {
    input: Option<File>,
    outputs: [Option<File>; 2],
}

impl Pipes {
    fn of(child: &mut Child) -> Result<Self> {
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
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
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
