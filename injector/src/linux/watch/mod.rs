//! Catching a process just before it dies.
//!
//! A *watcher* is a thread of ours that traces every thread of the process, and passes on each signal as it comes. It
//! sleeps in the kernel meanwhile. When it ends, or we are killed, the kernel lets the threads go without stopping them.

mod rules;
mod waker;
mod watcher;

use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use self::waker::WakeHandle;
use self::watcher::{QueuedJob, Watcher};
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::perform::perform;
use crate::linux::process::Process;
use crate::linux::threading::{self, Receiver, Sender};
use crate::linux::trace::{Holder, Job, Threads, poll_until};
use crate::requests::watch::Alarm;
use crate::requests::{AwaitAlarm, Guard, LONGEST_WAIT};

/// How other threads of ours reach a watcher.
pub(crate) struct WatcherHandle {
    /// Dropping it wakes the watcher, which ends unless it has been sent a job.
    wake: Mutex<Option<WakeHandle>>,
    jobs: Sender<QueuedJob>,
    /// Disconnects when the watcher ends.
    alarms: Receiver<Result<(Alarm, Holder)>>,
    /// The thread of ours that traces.
    tracer: Pid,
}

impl WatcherHandle {
    /// Has the watcher run a job, so that the process is never untraced. If it is found dying, the error is `Gone`, and
    /// an alarm follows.
    pub fn run(&self, job: Job) -> Result<()> {
        let mut wake = threading::lock(&self.wake);
        let (done, is_done) = threading::channel();
        _ = self.jobs.send((job, done));
        *wake = None;
        is_done.recv().map(|next| *wake = Some(next))
    }
}

perform!(Guard, |request, agent| {
    let Guard { process, wanted } = request;
    if agent.watchers.contains_key(&process) {
        return Err(failure!(Busy, "it is watched already"));
    }
    let holder = match agent.held.remove(&process) {
        Some(holder) => holder,
        None => Holder::spawn(move || Process::find(process).map(Threads::none))?,
    };
    let ((sender, alarms), (outcome, has_begun)) = (threading::channel(), threading::channel());
    let (jobs, to_do) = threading::channel();
    let job = move |threads: &mut Threads| match Watcher::begin(threads, wanted) {
        Ok((watcher, handle)) => {
            _ = outcome.send(Ok((handle, nix::unistd::gettid().as_raw())));
            watcher.run(&sender, to_do);
        }
        Err(error) => _ = outcome.send(Err(error)),
    };
    threading::spawn(move || holder.submit(Box::new(job)))?;
    let (handle, tracer) = has_begun.recv()??;
    agent.watchers.insert(process, WatcherHandle { wake: Mutex::new(Some(handle)), jobs, alarms, tracer });
    Ok(())
});

perform!(AwaitAlarm, |request, agent| {
    let Some(mut watcher) = agent.watchers.remove(&request.process) else { return Ok(None) };
    watcher.wake.get_mut().unwrap_or_else(PoisonError::into_inner).take_if(|_| request.dismisses);
    match watcher.alarms.recv_timeout(if request.dismisses { Duration::MAX } else { request.limit.min(LONGEST_WAIT) }) {
        Ok(outcome) => {
            let (alarm, holder) = outcome?;
            agent.held.insert(request.process, holder);
            return Ok(Some(alarm));
        }
        Err(RecvTimeoutError::Timeout) => _ = agent.watchers.insert(request.process, watcher),
        Err(RecvTimeoutError::Disconnected) => {
            let tracer = format!("/proc/self/task/{}", watcher.tracer);
            poll_until(LONGEST_WAIT, || (!Path::new(&tracer).exists()).then_some(()));
        }
    }
    Ok(None)
});
