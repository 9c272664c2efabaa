//! Catching a process just before it dies.
//!
//! A guard traces every thread, and passes on each signal as it comes. It sleeps in the kernel meanwhile. When it ends
//! the kernel lets the threads go without stopping them, and so it is when we are killed.

mod bell;
mod guard;
mod rules;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Pid, Process, ProcessId};
use crate::requests::{LONGEST_WAIT, Request};
use crate::trace::{Holder, Threads, patiently};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub crashes: bool,
    pub statuses: Vec<u8>,
}

/// The process is held, until it is resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Alarm {
    /// `information` is the signal's `siginfo_t`.
    Crash {
        thread: Pid,
        signal: i32,
        information: Vec<u8>,
    },
    Exit {
        status: u8,
    },
}

/// The way to a guard.
pub(crate) struct Post {
    /// Dropping it ends the guard, unless an errand has been sent.
    rope: Mutex<Option<bell::Rope>>,
    errands: Sender<guard::Errand>,
    /// Disconnects when the guard ends.
    alarms: Receiver<Result<(Alarm, Holder)>>,
    /// The thread of ours that traces.
    tracer: Pid,
}

impl Post {
    /// Has the guard run `work`, so that the process is never untraced. If it is found dying, the error is `Gone`, and
    /// an alarm follows.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce(&mut Threads) -> Result<T> + Send + 'static) -> Result<T> {
        let (mut rope, (outcome, is_done)) =
            (self.rope.lock().unwrap_or_else(PoisonError::into_inner), mpsc::channel());
        _ = self.errands.send(Box::new(move |mut threads, next_rope| {
            let result = work(&mut threads);
            drop(threads);
            _ = outcome.send((result, next_rope));
        }));
        *rope = None;
        let (result, next_rope) = is_done.recv().map_err(|_| Error::gone())?;
        *rope = Some(next_rope);
        result
    }
}

/// Starts a guard. A process that is held passes to it with no moment between, and runs again.
#[derive(Serialize, Deserialize)]
pub struct Guard {
    pub process: ProcessId,
    pub wanted: Wanted,
}

impl Request for Guard {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        let Self { process, wanted } = self;
        if agent.guards.contains_key(&process) {
            return Err(Error::new(ErrorKind::Busy, "it is watched already"));
        }
        let holder = match agent.held.remove(&process) {
            Some(holder) => holder,
            None => Holder::spawn(move || Process::find(process).map(Threads::none))?,
        };
        let ((sender, alarms), (outcome, has_begun)) = (mpsc::channel(), mpsc::channel());
        let (errands, to_do) = mpsc::channel();
        let job = move |threads: &mut Threads| {
            match guard::Guard::begin(threads, wanted) {
                Ok((guard, rope)) => {
                    _ = outcome.send(Ok((rope, nix::unistd::gettid().as_raw())));
                    guard.stand(&sender, to_do);
                }
                Err(error) => _ = outcome.send(Err(error)),
            }
            Ok(())
        };
        std::thread::Builder::new().spawn(move || holder.run(job))?;
        let (rope, tracer) = has_begun.recv().map_err(|_| Error::gone())??;
        agent.guards.insert(process, Post { rope: Mutex::new(Some(rope)), errands, alarms, tracer });
        Ok(())
    }
}

/// Gives `None` after the time, or at once if there is no guard.
#[derive(Serialize, Deserialize)]
pub struct AwaitAlarm {
    pub process: ProcessId,
    pub limit: Duration,
    /// End the guard, unless it has an alarm. The process can then be traced again.
    pub dismisses: bool,
}

impl Request for AwaitAlarm {
    type Reply = Option<Alarm>;

    fn perform(self, agent: &mut Agent) -> Result<Option<Alarm>> {
        let Some(mut post) = agent.guards.remove(&self.process) else { return Ok(None) };
        post.rope.get_mut().unwrap_or_else(PoisonError::into_inner).take_if(|_| self.dismisses);
        match post.alarms.recv_timeout(if self.dismisses { Duration::MAX } else { self.limit.min(LONGEST_WAIT) }) {
            Ok(outcome) => {
                let (alarm, holder) = outcome?;
                agent.held.insert(self.process, holder);
                return Ok(Some(alarm));
            }
            Err(RecvTimeoutError::Timeout) => _ = agent.guards.insert(self.process, post),
            Err(RecvTimeoutError::Disconnected) => {
                let tracer = format!("/proc/self/task/{}", post.tracer);
                patiently(LONGEST_WAIT, || (!Path::new(&tracer).exists()).then_some(()));
            }
        }
        Ok(None)
    }
}
