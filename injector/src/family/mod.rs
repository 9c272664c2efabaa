//! A launched command and its descendants.
//!
//! One thread of ours traces them all. It holds each that has just started a program, or loaded a library, until a
//! client has patched that and resumed it.

mod loader;
mod pipes;
mod spawn;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

pub use loader::{Hooks, watch_loader};
pub use pipes::{Pipes, Relayed};
pub use spawn::{Spawn, Streams};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::process::{Pid, Process, ProcessId, Status};
use crate::trace::{Holder, Stop, Stopped, Stopping, Threads, Tracee};

/// A process that waits to be patched.
pub struct Arrival {
    pub process: ProcessId,
    pub holder: Holder,
    pub moment: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// It has yet to run the first instruction of a new program, or of its loader.
    Exec,
    /// Its loader is about to change the list of libraries, or has done so.
    Loading,
    /// Its loader has finished.
    Entry,
}

pub struct Family {
    pub arrivals: Receiver<Arrival>,
    pub pipes: Option<Pipes>,
    follows: Arc<AtomicBool>,
}

impl Family {
    /// With `follows`, there are arrivals after the first, until the command's own process ends.
    pub fn launch(command: Spawn, follows: bool) -> Result<(Self, Arrival)> {
        let ((sender, arrivals), (outcome, has_started)) = (mpsc::channel(), mpsc::channel());
        let descendants = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let options = libc::PTRACE_O_TRACEEXEC | if follows { descendants } else { 0 };
        let follows = Arc::new(AtomicBool::new(follows));
        let goes_on = Arc::clone(&follows);
        std::thread::Builder::new().spawn(move || match command.start(options) {
            Ok((root, pipes)) => {
                _ = outcome.send(Ok(pipes));
                follow(root, &sender, &goes_on);
            }
            Err(error) => _ = outcome.send(Err(error)),
        })?;
        let pipes = has_started.recv().map_err(|_| Error::gone())??;
        let first = arrivals.recv().map_err(|_| Error::gone())?;
        Ok((Self { arrivals, pipes, follows }, first))
    }

    /// It takes effect when the next arrival is resumed.
    pub fn unfollow(&self) {
        self.follows.store(false, Ordering::Relaxed);
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.unfollow();
    }
}

/// Whoever is still traced when this thread ends is let go by the kernel.
fn follow(root: Tracee, arrivals: &Sender<Arrival>, goes_on: &AtomicBool) {
    while let Ok(found) = Tracee::any(true) {
        let Some((thread, stop)) = found else { continue };
        let moment = match stop {
            Stop::Event(libc::PTRACE_EVENT_EXEC) => Some(Moment::Exec),
            Stop::Signal(signal) => loader::moment(thread, signal),
            _ => None,
        };
        if let Some(moment) = moment {
            _ = thread.interrupt().and_then(|()| thread.resume(0));
            let Ok(held) = Stopping::in_call(thread, None).wait() else { continue };
            if !hold(held, arrivals, moment, goes_on) {
                return;
            }
            continue;
        }
        // A thread that cannot be resumed has been killed, and its end is reported next.
        _ = match stop {
            Stop::Ended(_) if thread == root => return,
            Stop::Ended(_) => Ok(()),
            Stop::Signal(signal) => {
                _ = Stopping::in_call(thread, None).hide_interruption();
                thread.resume(signal)
            }
            Stop::Group => thread.listen(),
            Stop::Interrupt | Stop::Event(_) | Stop::SystemCall => thread.resume(0),
        };
    }
}

/// Says whether following goes on.
fn hold(thread: Stopped, arrivals: &Sender<Arrival>, moment: Moment, goes_on: &AtomicBool) -> bool {
    let owner = Status::of(thread.tracee.0).ok().and_then(|status| status.number("Tgid"));
    let Some(process) = owner.and_then(|owner| Process::open(owner as Pid).ok()) else {
        _ = thread.tracee.resume(0);
        return true;
    };
    let ((holder, jobs), mut threads) = (Holder::new(), Threads::held(process, thread));
    threads.is_at_rest = moment != Moment::Loading;
    if let Err(unwanted) = arrivals.send(Arrival { process: process.id, holder, moment }) {
        // Dropping the holder waits until the jobs are dropped.
        drop((jobs, unwanted));
        return false;
    }
    jobs.serve(&mut threads);
    let goes_on = goes_on.load(Ordering::Relaxed);
    if goes_on {
        threads.stopped.drain(..).for_each(|thread| _ = thread.tracee.resume(0));
    }
    threads.release();
    goes_on
}
