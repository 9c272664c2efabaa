//! Starting a command under our control.

use std::ffi::OsString;
use std::path::Path;

use regraft_injector::requests::{self, Spawn};

use super::{Process, System};
use crate::error::Result;

/// A command for [`System::launch`].
#[derive(Clone, Debug)]
pub struct Launch(pub(crate) Spawn);

impl Launch {
    /// A program, which is looked for in the system's `PATH`, and its arguments.
    pub fn new(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self(Spawn { words: words.into_iter().map(Into::into).collect(), ..Spawn::default() })
    }

    /// Sets an environment variable, on top of those that regraft has on that system.
    #[must_use]
    pub fn variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.0.variables.push((name.into(), value.into()));
        self
    }

    /// Sets its working folder.
    #[must_use]
    pub fn folder(self, path: impl AsRef<Path>) -> Self {
        Self(Spawn { folder: Some(path.as_ref().into()), ..self.0 })
    }
}

impl System {
    /// Starts a command, [suspended](Process::suspend) before its first instruction: not even its libraries are loaded.
    ///
    /// On this machine it has our standard streams. On another it has no input, and its output is dropped.
    ///
    /// ```
    /// use regraft::live::{ExitStatus, Launch, System};
    ///
    /// let process = System::local().launch(&Launch::new(["sh", "-c", "exit 3"]))?;
    /// assert!(process.is_alive()?);
    /// process.resume()?;
    /// assert_eq!(process.wait()?, ExitStatus::Exited(3));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn launch(&self, command: &Launch) -> Result<Process> {
        let streams = if self.name().is_some() { requests::Streams::None } else { requests::Streams::Inherited };
        self.start(Spawn { streams, ..command.0.clone() }, false)
    }

    pub(crate) fn start(&self, command: Spawn, follows: bool) -> Result<Process> {
        let program = command.words.first().cloned().unwrap_or_default();
        let attempt = format!("cannot run {}{}", program.display(), self.whereabouts());
        Ok(Process::new(self.clone(), self.ask(attempt, requests::Launch { command, follows })?))
    }
}
