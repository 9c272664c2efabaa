//! Starting a command that is traced from its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::Pipes;
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::trace::{Stop, Tracee, permission, poll_until};
use crate::requests::{Spawn, Streams};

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
        poll_until(std::time::Duration::MAX, || {
            if let Some((tracee, Stop::Signal(signal))) = tracee.and_then(|tracee| Some((tracee, tracee.poll()?))) {
                _ = tracee.resume(signal);
            }
            spawner.is_finished().then_some(())
        });
        let child = spawner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        refusal.map_or(Ok(()), Err)?;
        let mut child = child?;
        Ok((Tracee(child.id() as Pid), (self.streams == Streams::Relayed).then(|| Pipes::of(&mut child)).transpose()?))
    }
}
