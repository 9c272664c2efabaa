//! The thread that traces a watched process.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::rules::{LONGEST_STOP, Rules, call_of, lacks_privileges};
use super::waker::{WakeHandle, Waker};
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::launch::privileges;
use crate::linux::process::{Process, is_alive};
use crate::linux::signals;
use crate::linux::threading::{Receiver, Sender};
use crate::linux::trace::{
    Holder, Job, OuterTracer, Stop, Stopped, Threads, Tracee, permission, poll_until, raise_priority, reaping,
};
use crate::requests::watch::{Alarm, Wanted};

/// A job, and where to send the handle for the next wake-up once it is done.
pub type QueuedJob = (Job, Sender<WakeHandle>);

pub struct Watcher {
    process: Process,
    rules: Arc<Rules>,
    waker: Waker,
}

impl Watcher {
    /// Traces all threads, and lets those run that are `held`.
    pub fn begin(held: &mut Threads, wanted: Wanted) -> Result<(Self, WakeHandle)> {
        signals::block_all();
        let (process, (waker, handle)) = (held.process, Waker::new()?);
        let rules = Arc::new(Rules { process, wanted });
        let mut seen = HashSet::new();
        for thread in held.hand_over() {
            seen.insert(thread.tracee.0);
            _ = thread.go_on_traced(rules.options());
        }
        loop {
            let mut new = process.threads()?;
            new.retain(|&thread| seen.insert(thread));
            if new.is_empty() {
                return Ok((Self { process, rules, waker }, handle));
            }
            // The threads that a seized one starts are traced by the kernel.
            let refuses = |&&thread: &&Pid| {
                Tracee(thread).seize(rules.options()).is_err() && !Tracee(thread).is_ours() && is_alive(thread)
            };
            if let Some(&thread) = reaping(&new, || new.iter().find(refuses)) {
                return Err(permission::refusal(thread));
            }
        }
    }

    /// Returns when it is woken without a job, the process ends, or an alarm has been dealt with.
    pub fn run(mut self, alarms: &Sender<Result<(Alarm, Holder)>>, jobs_to_do: Receiver<QueuedJob>) {
        while let Ok(found) = Tracee::any(true) {
            let Some((thread, stop)) = found else { continue };
            if matches!(stop, Stop::Ended(_)) && thread.0 == self.waker.0 {
                let Ok((job, done)) = jobs_to_do.recv_timeout(Duration::ZERO) else { return };
                let Ok((waker, handle)) = Waker::new() else { return };
                self.waker = waker;
                raise_priority();
                job(&mut self.threads());
                _ = done.send(handle);
            } else if matches!(stop, Stop::Ended(_)) {
                if thread.0 == self.process.id.pid || Process::find(self.process.id).is_err() {
                    return;
                }
            } else if let Some((alarm, culprit, all)) = self.alarm(thread, stop) {
                // Whoever waits for a job must be free to take the alarm.
                drop(jobs_to_do);
                return self.hold(alarm, culprit, all, alarms);
            } else if lacks_privileges(thread, stop) {
                let cause = match privileges::start_again(thread) {
                    Ok(()) => "it has started a program that needs privileges, and was let go to get them",
                    Err(_) => "its new program cannot be read or started again, and runs without any privileges",
                };
                _ = alarms.send(Err(failure!(Denied, "{cause}; run regraft as root")));
                _ = thread.detach(0);
                return;
            } else if let Some(stalled) = self.rules.pass(thread, stop) {
                let mut threads = self.threads();
                threads.stopped.push(stalled);
                threads.release();
            }
        }
    }

    fn threads(&self) -> Threads {
        let mut threads = Threads::none(Process::find(self.process.id).unwrap_or(self.process));
        threads.outer_tracer = Some(self.rules.clone());
        threads
    }

    /// With the thread that caused it, and all the threads, stopped.
    fn alarm(&self, thread: Tracee, stop: Stop) -> Option<(Alarm, Tracee, Vec<Tracee>)> {
        let alarm = self.rules.alarm(thread, stop)?;
        if matches!(alarm, Alarm::Crash { .. }) {
            return Some((alarm, thread, self.stop_all()));
        }
        // When one thread exits the whole process, all come to this stop in any order.
        let all = self.await_stops();
        let caller = all.iter().copied().find(|&thread| call_of(thread) == Some(libc::SYS_exit_group));
        let caller = caller.or_else(|| (call_of(thread) == Some(libc::SYS_exit)).then_some(thread))?;
        Some((alarm, caller, all))
    }

    fn stop_all(&self) -> Vec<Tracee> {
        let threads = self.process.threads().unwrap_or_default().into_iter().map(Tracee);
        threads.filter(|thread| thread.poll().is_none()).for_each(|thread| _ = thread.interrupt());
        self.await_stops()
    }

    /// Gives the threads that are in a stop of any kind. One that was about to take a signal still is.
    fn await_stops(&self) -> Vec<Tracee> {
        let threads = || self.process.threads().unwrap_or_default().into_iter().map(Tracee);
        poll_until(LONGEST_STOP, || {
            threads().all(|thread| thread.poll().is_some() || !is_alive(thread.0)).then_some(())
        });
        threads().filter(|thread| thread.poll().is_some_and(|stop| !matches!(stop, Stop::Ended(_)))).collect()
    }

    fn hold(&self, alarm: Alarm, culprit: Tracee, mut all: Vec<Tracee>, alarms: &Sender<Result<(Alarm, Holder)>>) {
        // A request borrows the first thread, and that takes its signal from it.
        all.sort_by_key(|&thread| thread == culprit);
        let mut threads = Threads::none(Process { thread: culprit.0, ..self.process });
        for &tracee in &all {
            _ = tracee.set_options(0);
            threads.stopped.extend(tracee.registers().map(|registers| Stopped::new(tracee, registers)));
        }
        let (holder, jobs) = Holder::new();
        let sent = alarms.send(Ok((alarm.clone(), holder)));
        if sent.is_ok() {
            jobs.serve(&mut threads);
        }
        self.release(&alarm, threads);
        // Dropping a holder that nobody took waits for this.
        drop(jobs);
    }

    fn release(&self, alarm: &Alarm, mut threads: Threads) {
        for Stopped { tracee, .. } in threads.stopped.drain(..).rev() {
            let signal = match (tracee.poll(), alarm) {
                (Some(Stop::Signal(signal)), _) => signal,
                (_, &Alarm::Crash { thread, signal, .. }) if thread == tracee.0 => {
                    // SAFETY: the call takes plain numbers. The thread is stopped, so its id is still its own.
                    unsafe { libc::syscall(libc::SYS_tgkill, self.process.id.pid, thread, signal) };
                    0
                }
                _ => 0,
            };
            _ = tracee.detach(signal);
        }
    }
}
