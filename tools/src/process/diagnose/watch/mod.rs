//! Waiting for a process to go wrong, and copying it when it does.

mod calls;
mod gate;
mod hang;
mod trigger;

use std::slice;
use std::time::{Duration, Instant};

use regraft_injector::capture::{Capture, Reach};
use regraft_injector::requests::{AwaitAlarm, Guard};
use regraft_injector::watch::{Alarm, Wanted};

use super::{Diagnosis, Examiner, examiner};
use crate::error::{Error, ErrorKind, Result};
use crate::process::live::Process;
use crate::process::reflect::Snapshot;
use crate::text::names::signal_name;
use calls::Calls;
use trigger::{Method, Poll};

pub use trigger::{Cause, Trigger};

/// A process is looked at this long before it is copied for a lasting state, so that its report can tell busy threads.
const LEAD_TIME: Duration = Duration::from_millis(200);
/// A system does one thing at a time, and other threads may need it.
const TURN: Duration = Duration::from_millis(100);

/// Watches one process. Its signals and its exit status stay as they would be. It is traced only if a crash or an exit
/// is waited for.
///
/// ```no_run
/// use std::time::Duration;
/// use regraft::diagnose::{Examiner, Trigger, Watch};
///
/// let process = regraft::live::System::local().open(4242)?;
/// let length = process.export("queue_length")?;
/// let is_full = move |process: &regraft::live::Process| Ok(process.read(length, 4)? == 1024u32.to_le_bytes());
/// let triggers = [Trigger::crash(), Trigger::when("the queue is full", Duration::from_secs(1), is_full)];
/// let mut watch = Watch::start(&process, triggers)?;
/// while let Some(catch) = watch.wait()? {
///     println!("{}\n{}", catch.reason(), catch.diagnose(&Examiner::new()));
///     catch.snapshot().dump("caught.core", &Default::default())?;
/// }
/// # Ok::<(), regraft::Error>(())
/// ```
pub struct Watch {
    process: Process,
    is_guarded: bool,
    pollers: Vec<Poller>,
    series: (u32, Duration),
    /// The cause of the next catch of a series, its number from 1, and when it is due.
    next_in_series: Option<(Cause, u32, Instant)>,
    first: Option<Catch>,
    has_ended: bool,
}

struct Poller {
    cause: Cause,
    period: Duration,
    due: Instant,
    poll: Poll,
}

/// A process as it was when a trigger fired. One that is dying waits until this is dropped.
pub struct Catch {
    cause: Cause,
    reason: String,
    snapshot: Snapshot,
    earlier: Capture,
    process: Process,
    dying: Option<Dying>,
}

/// Lets a process go on dying when it is dropped.
struct Dying(Process);

impl Watch {
    /// The triggers are in place when this returns. A process that is suspended, as when it was just launched, runs
    /// from then on.
    pub fn start(process: &Process, triggers: impl IntoIterator<Item = Trigger>) -> Result<Self> {
        let (mut wanted, mut pollers, mut first, mut call_triggers) = (Wanted::default(), Vec::new(), None, Vec::new());
        for Trigger { cause, method } in triggers {
            match method {
                Method::Start => {
                    first = Some(Catch::new(process, cause, "the watch began".into(), process.snapshot()?))
                }
                Method::Call(trigger) => call_triggers.push(trigger),
                Method::Crash => wanted.crashes = true,
                Method::Exit(statuses) => wanted.statuses.extend(statuses),
                Method::Polled(period, poll) => {
                    let wait = if cause == Cause::Timer { period } else { Duration::ZERO };
                    pollers.push(Poller { cause, period, due: later(Instant::now(), wait), poll });
                }
            }
        }
        if !call_triggers.is_empty() {
            let poll = Poll::Calls(Calls::install(process, call_triggers)?);
            pollers.push(Poller { cause: Cause::Call, period: calls::PERIOD, due: Instant::now(), poll });
        }
        let is_guarded = wanted.crashes || !wanted.statuses.is_empty();
        is_guarded.then(|| process.ask("watch", Guard { process: process.id(), wanted })).transpose()?;
        while !is_guarded && process.resume().is_ok_and(|left| left != 0) {}
        let (process, series) = (process.clone(), (1, Duration::ZERO));
        Ok(Self { process, is_guarded, pollers, series, next_in_series: None, first, has_ended: false })
    }

    /// Makes each firing give `count` catches, this far apart, unless the process is dying. Only a crash or an exit is
    /// waited for meanwhile.
    #[must_use]
    pub fn series(mut self, count: u32, gap: Duration) -> Self {
        self.series = (count, gap);
        self
    }

    /// Whether there can be no more catches, since the process has ended or is ending, or no trigger is left to fire.
    pub fn is_over(&self) -> bool {
        self.has_ended
            || (!self.is_guarded && self.pollers.is_empty() && self.next_in_series.is_none() && self.first.is_none())
    }

    /// Waits for the next catch, and gives `None` when the watch [is over](Self::is_over).
    ///
    /// If a trigger fires while a thread cannot be stopped, the error is [`Busy`](ErrorKind::Busy). The watch can go on.
    pub fn wait(&mut self) -> Result<Option<Catch>> {
        self.wait_for(Duration::MAX)
    }

    /// Like [`wait`](Self::wait), but also gives `None` after the time.
    pub fn wait_for(&mut self, limit: Duration) -> Result<Option<Catch>> {
        let deadline = later(Instant::now(), limit);
        while !self.is_over() {
            match self.step(deadline) {
                Ok(None) if Instant::now() < deadline => {}
                Err(error) if error.kind() == ErrorKind::Gone => self.has_ended = !self.process.is_alive()?,
                other => return other,
            }
        }
        Ok(None)
    }

    fn step(&mut self, deadline: Instant) -> Result<Option<Catch>> {
        if let Some(catch) = self.first.take().map_or_else(|| self.poll(), |first| Ok(Some(first)))? {
            let number = self.next_in_series.take().map_or(2, |(_, number, _)| number + 1);
            let due = later(Instant::now(), self.series.1);
            self.next_in_series = (number <= self.series.0).then_some((catch.cause, number, due));
            return Ok(Some(catch));
        }
        let due = self.next_in_series.map(|(.., due)| due).or_else(|| self.pollers.iter().map(|it| it.due).min());
        let until = due.unwrap_or(deadline).min(deadline).min(Instant::now() + TURN);
        let left = || until.saturating_duration_since(Instant::now());
        if let Some(last) = self.await_alarm(left())? {
            return Ok(Some(last));
        }
        self.has_ended = self.process.wait_for(left())?.is_some();
        Ok(None)
    }

    fn poll(&mut self) -> Result<Option<Catch>> {
        let now = Instant::now();
        if let Some((cause, number, due)) = self.next_in_series {
            let reason = || format!("{number} of a series of {}", self.series.0);
            return if due <= now { self.catch_lasting(cause, reason()).map(Some) } else { Ok(None) };
        }
        for index in 0..self.pollers.len() {
            let poller = &mut self.pollers[index];
            if poller.due > now {
                continue;
            }
            // A late turn is not made up for.
            poller.due = later(poller.due, poller.period).max(later(now, poller.period / 2));
            if let Some(catch) = self.check(index)? {
                return Ok(Some(catch));
            }
        }
        Ok(None)
    }

    fn check(&mut self, index: usize) -> Result<Option<Catch>> {
        let Poller { cause, ref mut poll, .. } = self.pollers[index];
        match poll {
            Poll::Process(check) => {
                return check(&self.process)?.map(|reason| self.catch_lasting(cause, reason)).transpose();
            }
            Poll::Calls(calls) if !calls.has_waiter()? => return Ok(None),
            Poll::Calls(_) | Poll::Copy(_) => {}
        }
        let mut catch = self.catch(cause, String::new())?;
        let found = match &mut self.pollers[index].poll {
            Poll::Copy(check) if catch.dying.is_none() => check(&catch.snapshot)?.map(|reason| (cause, reason)),
            Poll::Calls(calls) if catch.dying.is_none() => {
                _ = calls.release();
                calls.explain(&mut catch.snapshot)
            }
            _ => return Ok(Some(catch)),
        };
        Ok(found.map(|(cause, reason)| Catch { cause, reason, ..catch }))
    }

    fn catch_lasting(&mut self, cause: Cause, reason: String) -> Result<Catch> {
        if cause == Cause::Condition {
            return self.catch(cause, reason);
        }
        let earlier = examiner::capture(slice::from_ref(&self.process), Reach::Threads)?;
        std::thread::sleep(LEAD_TIME);
        Ok(Catch { earlier, ..self.catch(cause, reason)? })
    }

    /// Copies the process. If that finds it dying, this is that catch.
    fn catch(&mut self, cause: Cause, reason: String) -> Result<Catch> {
        match self.process.snapshot() {
            Ok(snapshot) => Ok(Catch::new(&self.process, cause, reason, snapshot)),
            Err(error) => self.await_alarm(TURN)?.ok_or(error),
        }
    }

    fn await_alarm(&mut self, limit: Duration) -> Result<Option<Catch>> {
        if !self.is_guarded {
            return Ok(None);
        }
        let alarm = self.process.ask("watch", AwaitAlarm { process: self.process.id(), limit, dismisses: false })?;
        self.is_guarded = alarm.is_none();
        let Some(alarm) = alarm else { return Ok(None) };
        self.has_ended = true;
        let dying = Dying(self.process.clone());
        // Nothing runs in it, which a full stack or a filter of system calls might not allow.
        let mut snapshot = Snapshot::in_place(&self.process)?;
        let (cause, reason) = match alarm {
            Alarm::Crash { thread, signal, information } => {
                snapshot.record_crash(thread, information);
                (Cause::Crash, format!("thread {thread} took {}", signal_name(signal)))
            }
            Alarm::Exit { status } => (Cause::Exit, format!("it is exiting with status {status}")),
        };
        Ok(Some(Catch { dying: Some(dying), ..Catch::new(&self.process, cause, reason, snapshot) }))
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").field("process", &self.process).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Catch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Catch").field("reason", &self.reason()).finish_non_exhaustive()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let dismissal = AwaitAlarm { process: self.process.id(), limit: Duration::ZERO, dismisses: true };
        if self.is_guarded && matches!(self.process.ask("watch", dismissal), Ok(Some(_))) {
            drop(Dying(self.process.clone()));
        }
    }
}

impl Drop for Dying {
    fn drop(&mut self) {
        _ = self.0.resume();
    }
}

impl Catch {
    fn new(process: &Process, cause: Cause, reason: String, snapshot: Snapshot) -> Self {
        Self { cause, reason, snapshot, earlier: Capture::default(), process: process.clone(), dying: None }
    }

    /// The kind of trigger that fired.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// What happened, in words: "thread 12 took SIGSEGV".
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Its memory and threads, to read, dump or search for leaks.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Why it was stuck or busy then.
    pub fn diagnose(&self, examiner: &Examiner) -> Diagnosis {
        examiner.diagnose_copy(&self.snapshot, &self.process, &self.earlier)
    }

    /// Lets a dying process go, and gives a held copy that outlasts it. One that is exiting can no longer be copied.
    pub fn into_copy(self) -> Result<Snapshot> {
        match self.cause {
            Cause::Exit => Err(Error::invalid(format_args!("cannot copy {}: it is exiting", self.process))),
            Cause::Crash => self.process.snapshot(),
            _ => Ok(self.snapshot),
        }
    }
}

/// No later than in a century, which any clock can count to.
fn later(instant: Instant, time: Duration) -> Instant {
    instant + time.min(Duration::from_secs(100 * 365 * 86_400))
}
