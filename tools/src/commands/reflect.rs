//! `regraft reflect` and `regraft resume`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use regraft::live::ExitStatus;
use regraft::names::printable;
use regraft::reflect::{ReflectOptions, Reflection, Snapshot};

use super::call::Call;
use super::copies::{conclude, reflect};
use super::place::{Machines, ProcessChoice};
use super::{Phases, UsageError, console, interrupt, units};

#[derive(clap::Args)]
pub struct Arguments {
    /// Leave this descriptor shared with the original, so that what the copy does with it is real; may repeat
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    share_fd: Vec<i32>,
    /// Refused, with the reason
    #[arg(long, hide = true)]
    children: bool,
    #[command(flatten)]
    uses: Uses,
    #[command(flatten)]
    process: ProcessChoice,
}

#[derive(clap::Args)]
pub struct ResumeArguments {
    /// A file that `regraft dump` wrote
    core: PathBuf,
    #[command(flatten)]
    uses: Uses,
    #[command(flatten)]
    machines: Machines,
}

#[derive(clap::Args)]
struct Uses {
    /// Give each listening socket a private twin, and print it as OLD -> NEW
    #[arg(long)]
    listen: bool,
    /// Call a procedure in the copy and print its result, such as 'getenv("HOME")'; may repeat
    #[arg(long, value_name = "CALL")]
    call: Vec<Call>,
    /// End the copy after this time [default: at Ctrl-C, or after the last --call]
    #[arg(long = "for", value_name = "TIME", value_parser = units::duration)]
    lifetime: Option<Duration>,
    /// Return at once, and let the copy run until it is killed
    #[arg(long, conflicts_with = "lifetime")]
    keep: bool,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    ensure!(!arguments.children, UsageError("reflect copies one process, so it does not take --children".into()));
    let original = arguments.process.one()?;
    let options = arguments.share_fd.iter().copied().fold(arguments.uses.options(), ReflectOptions::share_descriptor);
    arguments.uses.apply(phases.run("reflect", || reflect(&original, &options))?)
}

pub fn resume(arguments: &ResumeArguments, phases: &mut Phases) -> Result<()> {
    let snapshot = Snapshot::open(&arguments.core).inspect(super::dump::warn)?;
    let system = arguments.machines.one()?;
    let copy = phases.run("resume", || snapshot.resume(&system, &arguments.uses.options()))?;
    console::note(&format!("resumed {snapshot} as {}", *copy));
    copy.warnings().iter().for_each(|warning| console::warn(warning));
    drop(snapshot);
    arguments.uses.apply(copy)
}

impl Uses {
    fn options(&self) -> ReflectOptions {
        ReflectOptions::default().listen(self.listen)
    }

    fn apply(&self, copy: Reflection) -> Result<()> {
        if self.listen && copy.twins().is_empty() {
            console::warn("it has no listening TCP or Unix socket");
        }
        // A call that never returns must not make us deaf to Ctrl-C.
        if self.call.is_empty() {
            interrupt::catch();
        }
        console::results(|out| {
            writeln!(out, "{}", copy.pid())?;
            let mut twins = copy.twins().iter();
            twins.try_for_each(|twin| writeln!(out, "{} -> {}", printable(&twin.original), printable(&twin.address)))
        })?;
        for call in &self.call {
            let result = call.make(&copy)?;
            console::results(|out| writeln!(out, "{} = {}", printable(&call.text), printable(&result)))?;
        }
        if self.keep {
            return Ok(copy.keep().map(drop)?);
        }
        interrupt::catch();
        let limit = self.lifetime.unwrap_or(if self.call.is_empty() { Duration::MAX } else { Duration::ZERO });
        let (began, mut status) = (Instant::now(), None);
        while status.is_none() && !interrupt::has_come() && began.elapsed() < limit {
            status = copy.wait_for(limit.saturating_sub(began.elapsed()).min(Duration::from_millis(50)))?;
        }
        match status {
            Some(ExitStatus::Exited(status)) => console::note(&format!("the copy exited with {status}")),
            Some(ExitStatus::Killed(signal)) => console::note(&format!("the copy was ended by signal {signal}")),
            Some(_) => console::note("the copy has ended"),
            None => {}
        }
        conclude(copy)
    }
}
