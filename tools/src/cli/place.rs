//! The flags that say which machines and which of their processes are meant, and which local files stand in for theirs.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{UsageError, console};
use crate::process::live::{Process, System, Transport};
use crate::process::session::targets;
pub use crate::process::session::targets::in_parallel;

#[derive(clap::Args)]
#[command(next_help_heading = "Other machines")]
#[command(group = clap::ArgGroup::new("machine").args(["host", "via"]).multiple(true))]
pub struct Machines {
    /// Work on this machine, through your own ssh
    #[arg(long, value_name = "USER@HOST")]
    host: Vec<String>,
    /// Work wherever this command runs `regraft serve`, such as 'kubectl exec -i web --'
    #[arg(long, value_name = "COMMAND")]
    via: Vec<String>,
    /// The binary to run there [default: regraft]
    #[arg(long, value_name = "PATH", requires = "machine")]
    remote_command: Option<String>,
}

impl Machines {
    pub fn is_given(&self) -> bool {
        !self.host.is_empty() || !self.via.is_empty()
    }

    /// One for each flag, or else this machine. A transport that cannot start spoils only its own entry.
    pub fn all(&self) -> Result<Vec<crate::error::Result<System>>> {
        let mut transports: Vec<_> = self.host.iter().map(Transport::ssh).collect();
        for command in &self.via {
            let words =
                shlex::split(command).ok_or_else(|| UsageError(format!("--via {command}: a quote is not closed")))?;
            transports.push(Transport::command(words));
        }
        if transports.is_empty() {
            return Ok(vec![Ok(System::local())]);
        }
        let named = |transport| self.remote_command.iter().fold(transport, Transport::remote_command);
        Ok(transports.into_iter().map(|transport| System::connect(&named(transport))).collect())
    }

    pub fn one(&self) -> Result<System> {
        let advice = "this works on one machine at a time; give one --host or --via";
        ensure!(self.host.len() + self.via.len() <= 1, UsageError(advice.into()));
        Ok(self.all()?.remove(0)?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running processes")]
pub struct ProcessChoice {
    /// The process with this id
    #[arg(short, long, value_name = "PID")]
    pid: Vec<u32>,
    /// The processes whose program has a matching name
    #[arg(long, value_name = "GLOB")]
    process_name: Vec<String>,
    /// Suspend the target's seccomp filter while it makes our system calls; needs root
    #[arg(long)]
    pub override_seccomp: bool,
    #[command(flatten)]
    pub machines: Machines,
}

impl ProcessChoice {
    pub fn is_given(&self) -> bool {
        !self.pid.is_empty() || !self.process_name.is_empty()
    }

    /// Those on one system.
    pub fn on(&self, system: &System) -> Result<Vec<Process>> {
        ensure!(self.is_given(), UsageError("name a process, with -p PID or --process-name GLOB".into()));
        if self.override_seccomp {
            system.override_seccomp()?;
        }
        Ok(targets::open(system, &self.pid, &self.process_name)?)
    }

    /// All of them, on one machine.
    pub fn all(&self) -> Result<Vec<Process>> {
        self.on(&self.machines.one()?)
    }

    pub fn one(&self) -> Result<Process> {
        let mut all = self.all()?;
        if all.len() > 1 {
            let pids: Vec<_> = all.iter().map(|process| process.pid().to_string()).collect();
            bail!(UsageError(format!("this works on one process; choose among {} with -p", pids.join(", "))));
        }
        Ok(all.remove(0))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Binaries {
    /// Read a loaded program's or library's code and names from this local copy; may repeat
    #[arg(long, value_name = "FILE", help_heading = "Running processes")]
    binary: Vec<PathBuf>,
}

impl Binaries {
    pub fn register_with(&self, system: &System) -> Result<()> {
        Ok(self.binary.iter().try_for_each(|path| system.use_local_copy(path))?)
    }
}

/// Lets work on several targets go on when one fails. All failures but the last are reported on the way.
#[derive(Default)]
pub struct Failures(Option<anyhow::Error>);

impl Failures {
    pub fn add(&mut self, error: anyhow::Error) {
        self.0.replace(error).inspect(console::error);
    }

    /// Gives what succeeded.
    pub fn keep<T>(&mut self, outcomes: impl IntoIterator<Item = Result<T>>) -> Vec<T> {
        outcomes.into_iter().filter_map(|outcome| outcome.map_err(|error| self.add(error)).ok()).collect()
    }

    pub fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}
