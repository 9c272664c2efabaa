//! A machine, and listing, opening and launching its processes.

use std::ffi::OsString;
use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use regraft_injector::requests::{self, ListProcesses, OpenProcess, OverrideSeccomp, Spawn, Streams, Summary};

use super::files::Files;
use super::{Process, Transport};
use crate::error::{Error, Result};

/// A machine whose processes can be opened and launched. Clones share one connection, which closes with the last of
/// them and of their processes.
///
/// ```
/// let mut processes = regraft::live::System::local().processes()?;
/// assert!(processes.iter().any(|process| process.pid() == std::process::id()));
/// processes.refresh()?;
/// println!("{} are running", processes.len());
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone)]
pub struct System(Arc<Shared>);

struct Shared {
    injector: regraft_injector::System,
    /// The transport's, for another machine.
    name: Option<String>,
    files: Files,
    overrides_seccomp: AtomicBool,
}

impl System {
    /// This machine.
    pub fn local() -> Self {
        Self::new(regraft_injector::System::local(), None)
    }

    /// Another machine. This only starts the transport: a login that fails shows at the first use.
    pub fn connect(transport: &Transport) -> Result<Self> {
        let name = transport.name();
        let injector = regraft_injector::System::through(transport.to_command()?, &name);
        Ok(Self::new(injector.map_err(Error::of_injector)?, Some(name)))
    }

    pub(crate) fn new(injector: regraft_injector::System, name: Option<String>) -> Self {
        Self(Arc::new(Shared { injector, files: Files::new(name.as_deref()), name, overrides_seccomp: false.into() }))
    }

    /// Those that run now, by id, without the kernel's threads.
    pub fn processes(&self) -> Result<Processes> {
        let list = self.ask("cannot list the processes", ListProcesses)?;
        Ok(Processes { system: self.clone(), list: list.into_iter().map(ProcessInfo).collect() })
    }

    /// Opens a process by the id that this system knows it by. The process is not touched.
    pub fn open(&self, pid: u32) -> Result<Process> {
        let request = OpenProcess { pid: pid.try_into().unwrap_or(i32::MAX) };
        let opened = self.ask(format_args!("cannot open {pid}{}", self.whereabouts()), request)?;
        Ok(Process::new(self.clone(), opened))
    }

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
        let streams = if self.name().is_some() { Streams::None } else { Streams::Inherited };
        self.start(Spawn { streams, ..command.0.clone() }, false)
    }

    pub(crate) fn start(&self, command: Spawn, follows: bool) -> Result<Process> {
        let program = command.words.first().cloned().unwrap_or_default();
        let attempt = format!("cannot run {}{}", program.display(), self.whereabouts());
        Ok(Process::new(self.clone(), self.ask(attempt, requests::Launch { command, follows })?))
    }

    /// Names a file of this machine to read in place of a component's own, such as one that is not stripped. It serves
    /// for each component with its build id, or with its name if neither has one.
    pub fn use_local_copy(&self, path: impl AsRef<Path>) -> Result<()> {
        self.files().add_copy(path.as_ref())
    }

    /// Has targets' seccomp filters suspended while they make system calls for us, which takes `CAP_SYS_ADMIN`.
    /// Without that, a filter is trusted to allow the calls, and kills its process if it does not.
    pub fn override_seccomp(&self) -> Result<()> {
        self.0.overrides_seccomp.store(true, Ordering::Relaxed);
        self.ask("cannot override seccomp", OverrideSeccomp)
    }

    pub(crate) fn overrides_seccomp(&self) -> bool {
        self.0.overrides_seccomp.load(Ordering::Relaxed)
    }

    pub(crate) fn ask<R: regraft_injector::Streaming>(
        &self,
        attempt: impl fmt::Display,
        request: R,
    ) -> Result<R::Reply> {
        self.injector().ask(request).map_err(|error| Error::of_injector(error).during(attempt))
    }

    pub(crate) fn injector(&self) -> &regraft_injector::System {
        &self.0.injector
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.files
    }

    /// The host or the transport, for another machine.
    pub(crate) fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// Such as " on web1", or nothing.
    pub(crate) fn whereabouts(&self) -> String {
        self.name().map_or_else(String::new, |name| format!(" on {name}"))
    }
}

impl fmt::Debug for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("System").field(&self.name().unwrap_or("local")).finish()
    }
}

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

/// The processes of a system at one moment.
#[derive(Clone, Debug)]
pub struct Processes {
    system: System,
    list: Vec<ProcessInfo>,
}

impl Processes {
    /// Asks the system again.
    pub fn refresh(&mut self) -> Result<()> {
        self.system.processes().map(|fresh| *self = fresh)
    }
}

impl Deref for Processes {
    type Target = [ProcessInfo];

    fn deref(&self) -> &[ProcessInfo] {
        &self.list
    }
}

/// What anyone may know of a process.
#[derive(Clone, Debug)]
pub struct ProcessInfo(Summary);

impl ProcessInfo {
    /// Its id.
    pub fn pid(&self) -> u32 {
        self.0.id.pid as u32
    }

    /// Its parent's id, or 0 if the system cannot see that.
    pub fn parent(&self) -> u32 {
        self.0.parent as u32
    }

    /// Its real user id.
    pub fn user(&self) -> u32 {
        self.0.user
    }

    /// The kernel's name for it, of at most 15 bytes.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The first 4 KiB of its command line, which it may have changed.
    pub fn arguments(&self) -> &[String] {
        &self.0.arguments
    }

    /// How long it has been running.
    pub fn age(&self) -> Duration {
        self.0.age
    }

    /// The bytes of its memory that are resident.
    pub fn memory(&self) -> u64 {
        self.0.resident_bytes
    }

    /// Whether `--process-name` may choose it by a pattern, which never means regraft or what started regraft.
    pub(crate) fn is_named(&self, matches: impl Fn(&str) -> bool) -> bool {
        let program = self.arguments().first().and_then(|first| Path::new(first).file_name()?.to_str());
        !self.0.is_ours && [self.name()].into_iter().chain(program).any(matches)
    }
}
