//! The event stream, thread by thread.

use std::fmt;

use super::ComponentResults;
use crate::store::log::{Events, ThreadLog};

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
    pub(super) log: &'r ThreadLog,
}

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
        self.log.events()
    }
}

impl fmt::Debug for ThreadEvents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "events of thread {} of {}", self.tid(), self.pid())
    }
}
