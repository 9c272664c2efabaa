//! A launched command and its descendants.
//!
//! One thread of ours traces them all. It holds each that has just started a program, or loaded a library, until a
//! client has patched that and resumed it.

mod loader;
mod spawn;
mod streams;

use std::sync::mpsc::{self, Receiver, Sender};

pub use loader::watch_loader;
pub use spawn::Spawn;
pub use streams::{Relayed, Streams};

use crate::error::{Error, Result};
use crate::process::{Pid, Process, ProcessId, Status};
use crate::trace::{Holder, Stop, Stopping, Threads, Tracee};

/// A process that waits to be patched.
pub struct Arrival {
    pub process: ProcessId,
    pub holder: Holder,
    /// It has yet to run the first instruction of its program.
    pub is_new_program: bool,
}

pub struct Family {
    pub arrivals: Receiver<Arrival>,
    pub streams: Option<Streams>,
}

impl Family {
    /// With `follows`, there are arrivals after the first, until the command's own process ends.
    pub fn launch(command: Spawn, follows: bool) -> Result<(Self, Arrival)> {
        let ((sender, arrivals), (outcome, has_started)) = (mpsc::channel(), mpsc::channel());
        let descendants = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let options = libc::PTRACE_O_TRACEEXEC | if follows { descendants } else { 0 };
        std::thread::Builder::new().spawn(move || match command.start(options) {
            Ok((root, streams)) => {
                _ = outcome.send(Ok(streams));
                follow(root, &sender, follows);
            }
            Err(error) => _ = outcome.send(Err(error)),
        })?;
        let streams = has_started.recv().map_err(|_| Error::gone())??;
        let first = arrivals.recv().map_err(|_| Error::gone())?;
        Ok((Self { arrivals, streams }, first))
    }
}

/// Whoever is still traced when this thread ends is let go by the kernel.
fn follow(root: Tracee, arrivals: &Sender<Arrival>, follows: bool) {
    while let Ok(found) = Tracee::any(true) {
        let Some((thread, stop)) = found else { continue };
        // A thread that cannot be dealt with has been killed, and its end is reported next.
        _ = match stop {
            Stop::Ended(_) if thread == root => return,
            Stop::Ended(_) => Ok(()),
            Stop::Event(libc::PTRACE_EVENT_EXEC) => hold(thread, arrivals, true, follows),
            Stop::Signal(signal) if loader::is_call(thread, signal) => hold(thread, arrivals, false, follows),
            Stop::Signal(signal) => Stopping::in_call(thread, None).hide_interruption().and_then(|_| thread.resume(signal)),
            Stop::Group => thread.listen(),
            Stop::Interrupt | Stop::Event(_) | Stop::SystemCall => thread.resume(0),
        }
        .or_else(|_| thread.resume(0));
        if !follows && stop == Stop::Event(libc::PTRACE_EVENT_EXEC) {
            return;
        }
    }
}

fn hold(thread: Tracee, arrivals: &Sender<Arrival>, is_new_program: bool, stays_traced: bool) -> Result<()> {
    let process = Process::open(Status::of(thread.0)?.number("Tgid").ok_or_else(Error::gone)? as Pid)?;
    thread.interrupt()?;
    thread.resume(0)?;
    let mut threads = Threads::held(process, Stopping::in_call(thread, None).wait()?);
    threads.is_at_rest = is_new_program;
    let (holder, jobs) = Holder::new();
    // With nobody listening, the holder is dropped, which must not wait for this thread.
    if let Err(mpsc::SendError(unwanted)) = arrivals.send(Arrival { process: process.id, holder, is_new_program }) {
        drop(jobs);
        drop(unwanted);
        return Ok(());
    }
    jobs.serve(&mut threads);
    if stays_traced {
        threads.stopped.drain(..).try_for_each(|thread| thread.tracee.resume(0))?;
    }
    threads.release();
    Ok(())
}
