//! A process, and its end.

use std::fmt;
use std::time::{Duration, Instant};

use regraft_injector::requests::{AwaitEnd, Opened, Terminate};
use regraft_injector::{Ending, ProcessId};

use super::System;
use crate::error::{Error, Result};

/// A running program. It stays with the process that it was opened on, even if a later one gets the same id.
///
/// Holding one costs the process nothing: regraft traces it only for the length of an operation, or while it is
/// suspended.
#[derive(Clone, Debug)]
pub struct Process {
    system: System,
    opened: Opened,
    /// It is this very process.
    pub(super) is_current: bool,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitStatus {
    /// It exited with this status.
    Exited(i32),
    /// This signal ended it.
    Killed(i32),
    /// Its parent has taken the status, and the kernel, being older than 6.15, kept no copy.
    Unknown,
}

impl Process {
    pub(crate) fn new(system: System, opened: Opened) -> Self {
        Self { system, opened, is_current: false }
    }

    /// This very process. No process may trace itself, so a child process helps until the last clone is dropped.
    ///
    /// ```
    /// let process = regraft::live::Process::current()?;
    /// assert!(process.components()?[0].is_main());
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn current() -> Result<Self> {
        let injector = regraft_injector::System::for_own_process().map_err(Error::of_injector)?;
        Ok(Self { is_current: true, ..System::new(injector, None).open(std::process::id())? })
    }

    /// Its id on its system.
    pub fn pid(&self) -> u32 {
        self.opened.id.pid as u32
    }

    /// The system that it runs on.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// Whether it has yet to end.
    pub fn is_alive(&self) -> Result<bool> {
        Ok(self.exit_status()?.is_none())
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.wait_for(Duration::ZERO)
    }

    /// Waits until it ends.
    pub fn wait(&self) -> Result<ExitStatus> {
        Ok(self.wait_for(Duration::MAX)?.unwrap_or(ExitStatus::Unknown))
    }

    /// Waits until it ends, or else gives `None` after the time.
    pub fn wait_for(&self, limit: Duration) -> Result<Option<ExitStatus>> {
        // A system does one thing at a time, and other threads may need it.
        const TURN: Duration = Duration::from_millis(50);
        let began = Instant::now();
        loop {
            let left = limit.saturating_sub(began.elapsed());
            match self.ask("wait for", AwaitEnd { process: self.id(), limit: left.min(TURN) })? {
                Some(ending) => return Ok(Some(ExitStatus::of(ending))),
                None if left <= TURN => return Ok(None),
                None => std::thread::yield_now(),
            }
        }
    }

    /// Ends it at once, as if it had called `_exit(status)`.
    pub fn terminate(&self, status: u8) -> Result<()> {
        self.ask("terminate", Terminate { process: self.id(), status })
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.opened.id
    }

    pub(crate) fn opened(&self) -> &Opened {
        &self.opened
    }

    /// An error starts with "cannot", the `verb` and this process.
    pub(crate) fn ask<R: regraft_injector::Streaming>(&self, verb: impl fmt::Display, request: R) -> Result<R::Reply> {
        self.system.ask(format_args!("cannot {verb} {self}"), request)
    }
}

/// Its id, and its host if that is another machine.
impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.pid(), self.system.whereabouts())
    }
}

impl ExitStatus {
    pub(crate) fn of(ending: Ending) -> Self {
        match ending {
            Ending::Exited(status) => Self::Exited(status),
            Ending::Killed(signal) => Self::Killed(signal),
            Ending::Unknown => Self::Unknown,
        }
    }
}
