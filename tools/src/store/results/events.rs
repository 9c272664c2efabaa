//! The event stream, thread by thread.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use super::{ComponentResults, SiteId};
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::EMITTED;
use crate::store::log;

/// The events that one thread recorded in one component.
///
/// ```
/// use regraft::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let (output, data) = (folder.path().join("bash"), folder.path().join("data"));
///
/// let program = Program::open("/usr/bin/bash")?;
/// program.procedure("main")?.add_event(At::Entry, (Argument(0),))?;
/// program.write(&output)?;
/// std::process::Command::new(&output).args(["-c", ":"]).env("REGRAFT_DATA", &data).status()?;
///
/// let results = Results::open(&data)?;
/// let first = results.threads().next().unwrap().events().next().unwrap()?;
/// assert_eq!(first.values(), [3]);
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ThreadEvents<'r> {
    pub(super) results: &'r ComponentResults,
    pub(super) log: &'r log::ThreadLog,
}

/// One thread's events in order, read from the file piece by piece. A clone is cheap, and looks ahead.
#[derive(Clone)]
pub struct Events(log::Events);

/// What [`add_event`](crate::Instrument::add_event) or [`emit`](crate::emit) recorded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event(pub(crate) log::Event);

impl<'r> ThreadEvents<'r> {
    /// The results that they are part of, which know their sites.
    pub fn component(self) -> &'r ComponentResults {
        self.results
    }

    /// The id of its process.
    pub fn pid(self) -> u32 {
        self.log.process as u32
    }

    /// Its own id.
    pub fn tid(self) -> u32 {
        self.log.thread as u32
    }

    /// Its events.
    pub fn events(self) -> Events {
        Events(self.log.events())
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let unreadable = |error| Error::wrap(ErrorKind::Read, error).during("cannot read events");
        Some(self.0.next()?.map(Event).map_err(unreadable))
    }
}

impl Event {
    /// Where it was added. One that a probe emitted has no site.
    #[inline]
    pub fn site_id(&self) -> Option<SiteId> {
        (self.0.tag != EMITTED).then_some(SiteId(self.0.tag))
    }

    /// Its words.
    #[inline]
    pub fn values(&self) -> &[u64] {
        self.0.words()
    }

    /// When it happened, on the target's monotonic clock.
    #[inline]
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.0.nanoseconds)
    }

    /// The processor's clock, which orders one run's events across threads and components.
    #[inline]
    pub fn ticks(&self) -> u64 {
        self.0.ticks
    }

    /// `Greater` if more of the stack was in use than at `other`.
    #[inline]
    pub fn compare_depth(&self, other: &Self) -> Ordering {
        self.depth_below(other).cmp(&0)
    }

    /// How many more bytes of the stack were in use than at `other`. Between two stacks, it is their distance.
    #[inline]
    pub fn depth_below(&self, other: &Self) -> i64 {
        other.0.stack.above(self.0.stack)
    }
}

impl fmt::Debug for ThreadEvents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "events of thread {} of {}", self.tid(), self.pid())
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
