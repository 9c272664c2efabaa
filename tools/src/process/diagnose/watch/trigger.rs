//! What a watch waits for.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use regraft_injector::capture::Usage;
use regraft_injector::requests::MeasureUsage;

use super::calls::{CallTrigger, Calls};
use super::hang::HangDetector;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::process::diagnose::load::share_between;
use crate::process::diagnose::view::words;
use crate::process::live::Process;
use crate::process::reflect::Snapshot;

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// Something that a [`Watch`](super::Watch) waits for. One that describes a state fires when that begins, and not
/// again until it has ended.
pub struct Trigger {
    pub(super) cause: Cause,
    pub(super) method: Method,
}

/// The kind of trigger that fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// [`Trigger::start`].
    Start,
    /// [`Trigger::every`].
    Timer,
    /// [`Trigger::crash`].
    Crash,
    /// [`Trigger::exit`].
    Exit,
    /// [`Trigger::hang`].
    Hang,
    /// [`Trigger::cpu`].
    Cpu,
    /// [`Trigger::memory`].
    Memory,
    /// [`Trigger::leaks`].
    Leaks,
    /// [`Trigger::call`].
    Call,
    /// [`Trigger::returning`].
    Return,
    /// [`Trigger::when`] or [`Trigger::when_copy`].
    Condition,
}

/// Says what has happened, if anything has.
type Check<T> = Box<dyn FnMut(&T) -> Result<Option<String>> + Send>;

pub(super) enum Method {
    Start,
    Crash,
    Exit(Vec<u8>),
    Call(CallTrigger),
    Polled(Duration, Poll),
}

pub(super) enum Poll {
    Process(Check<Process>),
    Copy(Check<Snapshot>),
    Calls(Calls),
}

impl Trigger {
    /// Once, at once. A command that was just launched has yet to run its first instruction.
    pub fn start() -> Self {
        Self { cause: Cause::Start, method: Method::Start }
    }

    /// Each time that this much has passed.
    pub fn every(period: Duration) -> Self {
        Self::polled(Cause::Timer, period, Box::new(move |_| Ok(Some(format!("{} passed", words::time(period))))))
    }

    /// A signal is about to kill the process, other than `SIGKILL` or a terminal's Ctrl-C.
    pub fn crash() -> Self {
        Self { cause: Cause::Crash, method: Method::Crash }
    }

    /// The process is exiting with one of these statuses.
    pub fn exit(statuses: impl IntoIterator<Item = u8>) -> Self {
        Self { cause: Cause::Exit, method: Method::Exit(statuses.into_iter().collect()) }
    }

    /// A thread has been deadlocked, or held up by a [blocking chain](crate::process::diagnose::Chain::is_blocking), for a time.
    pub fn hang(time: Duration) -> Self {
        let mut poller = HangDetector::new(time);
        Self::polled(Cause::Hang, (time / 2).max(SHORTEST_PERIOD), Box::new(move |process| poller.check(process)))
    }

    /// The process has used more than a share of one processor for a time. Two whole processors are a share of 2.
    pub fn cpu(share: f64, time: Duration) -> Self {
        let (mut last, mut above_since, mut was_so) = (None::<Usage>, None, false);
        let check = move |process: &Process| {
            let now = usage(process)?;
            let Some(before) = last.replace(now) else { return Ok(None) };
            above_since = above_since.or(Some(before.taken)).filter(|_| share_between(&before, &now) > share);
            let has_lasted = above_since.is_some_and(|since| now.taken.saturating_sub(since) >= time);
            let describe =
                || format!("it has used over {:.0}% of a processor for {}", 100.0 * share, words::time(time));
            Ok(begins(&mut was_so, has_lasted).then(describe))
        };
        Self::polled(Cause::Cpu, (time / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD), Box::new(check))
    }

    /// More than so many bytes of the process are resident.
    pub fn memory(bytes: u64) -> Self {
        let mut was_so = false;
        let check = move |process: &Process| {
            let resident = usage(process)?.resident_bytes;
            Ok(begins(&mut was_so, resident > bytes).then(|| format!("{} of it is resident", words::size(resident))))
        };
        Self::polled(Cause::Memory, LONGEST_PERIOD / 4, Box::new(check))
    }

    /// The process has [lost](Snapshot::leaks) more than so many bytes since the first search, or since this last fired.
    /// A copy is made and searched once in each period.
    pub fn leaks(bytes: u64, period: Duration) -> Self {
        // A thread that is caught inside `malloc` can make one search incomplete.
        const MOST_BLIND_SEARCHES: u32 = 3;
        let (mut least, mut is_first, mut blind_searches) = (None::<u64>, true, 0);
        let check = move |copy: &Snapshot| {
            let lost: u64 = match (copy.leaks(), std::mem::take(&mut is_first)) {
                // A command that has just started has no heap yet.
                (Err(_), true) => 0,
                (Ok(report), _) if !report.is_complete && report.leaks.is_empty() => {
                    blind_searches += 1;
                    let why = report.warnings.join("; ");
                    ensure!(blind_searches < MOST_BLIND_SEARCHES, Other, "cannot tell whether anything is lost: {why}");
                    return Ok(None);
                }
                (report, _) => report?.leaks.iter().map(|leak| leak.size).sum(),
            };
            blind_searches = 0;
            let growth = lost - *least.insert(least.unwrap_or(lost).min(lost));
            Ok((growth > bytes).then(|| {
                least = Some(lost);
                format!("it has lost {} more", words::size(growth))
            }))
        };
        Self { cause: Cause::Leaks, method: Method::Polled(period, Poll::Copy(Box::new(check))) }
    }

    /// A thread enters a procedure of a loaded component. It waits there until the process has been copied; calls that
    /// come before the next [`wait`](super::Watch::wait) pass.
    pub fn call(procedure: &str) -> Self {
        Self { cause: Cause::Call, method: Method::Call(CallTrigger { name: procedure.to_owned(), results: None }) }
    }

    /// Like [`call`](Self::call), for a return with one of these results. Negative ones fit an `int` as well as a
    /// `long`. A result that comes from a jump through a pointer or into another component is not seen.
    pub fn returning(procedure: &str, results: RangeInclusive<i64>) -> Self {
        let trigger = CallTrigger { name: procedure.to_owned(), results: Some(results) };
        Self { cause: Cause::Return, method: Method::Call(trigger) }
    }

    /// A condition of your own has become true. It is asked once in each period, while the process runs. Beside a
    /// [`crash`](Self::crash) or [`exit`](Self::exit) trigger it may read and write the process, but not stop it.
    ///
    /// ```
    /// use regraft::diagnose::{Cause, Trigger, Watch};
    ///
    /// let process = regraft::live::System::local().launch(&regraft::live::Launch::new(["sleep", "100"]))?;
    /// let has_libraries = |process: &regraft::live::Process| Ok(process.components()?.len() > 3);
    /// let trigger = Trigger::when("it is loaded", std::time::Duration::from_millis(10), has_libraries);
    /// let catch = Watch::start(&process, [trigger])?.wait()?.expect("it is still running");
    /// process.terminate(0)?;
    /// assert_eq!((catch.cause(), catch.reason()), (Cause::Condition, "it is loaded"));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn when(
        name: &str,
        period: Duration,
        condition: impl FnMut(&Process) -> Result<bool> + Send + 'static,
    ) -> Self {
        Self::polled(Cause::Condition, period, named(name, condition))
    }

    /// Like [`when`](Self::when), for a condition that needs memory to hold still. It is asked about a new copy each
    /// time, and that copy is the one that is caught.
    pub fn when_copy(
        name: &str,
        period: Duration,
        condition: impl FnMut(&Snapshot) -> Result<bool> + Send + 'static,
    ) -> Self {
        Self { cause: Cause::Condition, method: Method::Polled(period, Poll::Copy(named(name, condition))) }
    }

    fn polled(cause: Cause, period: Duration, check: Check<Process>) -> Self {
        Self { cause, method: Method::Polled(period, Poll::Process(check)) }
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trigger").field(&self.cause).finish()
    }
}

fn named<T>(name: &str, mut condition: impl FnMut(&T) -> Result<bool> + Send + 'static) -> Check<T> {
    let (name, mut was_so) = (name.to_owned(), false);
    Box::new(move |subject| Ok(begins(&mut was_so, condition(subject)?).then(|| name.clone())))
}

pub(super) fn usage(process: &Process) -> Result<Usage> {
    let measured = process.ask("measure", MeasureUsage(vec![process.id().pid]))?.pop().flatten();
    measured.ok_or_else(|| Error::new(ErrorKind::Gone, format!("{process} has ended")))
}

/// Whether a state has just begun.
fn begins(was_so: &mut bool, is_so: bool) -> bool {
    !std::mem::replace(was_so, is_so) && is_so
}
