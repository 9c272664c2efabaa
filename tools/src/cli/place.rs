//! The flags that say which machines and which of their processes are meant.

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use super::{UsageError, console};
use crate::{ErrorKind, Process, System, Transport};

#[derive(clap::Args, Clone, Default)]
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
    pub fn all(&self) -> Result<Vec<crate::Result<System>>> {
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
        if self.host.len() + self.via.len() > 1 {
            bail!(UsageError("this works on one machine at a time; give one --host or --via".into()));
        }
        Ok(self.all()?.remove(0)?)
    }
}

#[derive(clap::Args, Clone, Default)]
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

    /// Those on one system. Every pattern must match, but it is only a warning if some of them have ended.
    pub fn on(&self, system: &System) -> Result<Vec<Process>> {
        if !self.is_given() {
            bail!(UsageError("name a process, with -p PID or --process-name GLOB".into()));
        }
        if self.override_seccomp {
            system.override_seccomp()?;
        }
        let mut pids = self.pid.clone();
        let list = (!self.process_name.is_empty()).then(|| system.processes()).transpose()?;
        for pattern in &self.process_name {
            let (glob, before) = (WildMatch::new(pattern), pids.len());
            let named =
                list.iter().flat_map(|list| list.iter()).filter(|process| process.is_named(|name| glob.matches(name)));
            pids.extend(named.map(|process| process.pid()));
            if pids.len() == before {
                bail!("--process-name {pattern} matches no process{}; `regraft ps` lists them", system.whereabouts());
            }
        }
        let mut seen = std::collections::HashSet::new();
        pids.retain(|&pid| seen.insert(pid));
        let (ended, others): (Vec<_>, Vec<_>) = pids
            .into_iter()
            .map(|pid| system.open(pid))
            .partition(|opened| opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Gone));
        if others.is_empty() {
            return Ok(ended.into_iter().collect::<Result<_, _>>()?);
        }
        ended.into_iter().filter_map(Result::err).for_each(|error| console::warn(&error.to_string()));
        Ok(others.into_iter().collect::<Result<_, _>>()?)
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

/// Works on all at once, so that no machine waits for another.
pub fn in_parallel<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    if items.len() == 1 {
        return items.into_iter().map(work).collect();
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Lets work on several targets go on when one fails. All failures but the last are reported on the way.
#[derive(Default)]
pub struct Failures(Option<anyhow::Error>);

impl Failures {
    /// Gives what succeeded.
    pub fn keep<T>(&mut self, outcomes: impl IntoIterator<Item = Result<T>>) -> Vec<T> {
        let mut note = |error| self.0.replace(error).inspect(console::error);
        outcomes.into_iter().filter_map(|outcome| outcome.map_err(&mut note).ok()).collect()
    }

    pub fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}
