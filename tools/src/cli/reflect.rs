//! `regraft reflect` and `regraft resume`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::call::Call;
use super::place::{Machines, ProcessChoice};
use super::{Phases, console, interrupt, units};
use crate::text::names::printable;
use crate::text::numbers::{grouped, quantity};
use crate::{CopyReport, ExitStatus, Process, ReflectOptions, Reflection, Snapshot};

#[derive(clap::Args)]
#[group(skip)]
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
#[group(skip)]
pub struct ResumeArguments {
    /// A file that `regraft dump` wrote
    core: PathBuf,
    #[command(flatten)]
    uses: Uses,
    #[command(flatten)]
    machines: Machines,
}

#[derive(clap::Args)]
#[group(skip)]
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
    if arguments.children {
        bail!(super::UsageError("reflect copies one process, so it does not take --children".into()));
    }
    let original = arguments.process.one()?;
    let options = arguments.share_fd.iter().copied().fold(arguments.uses.options(), ReflectOptions::share_descriptor);
    arguments.uses.apply(phases.run("reflect", || reflect(&original, &options))?)
}

fn reflect(original: &Process, options: &ReflectOptions) -> Result<Reflection> {
    let copy = original.reflect(options)?;
    console::note(&format!("copied {original} to {}, pausing it for {}", copy.pid(), milliseconds(copy.pause())));
    copy.warnings().iter().for_each(|warning| console::warn(warning));
    Ok(copy)
}

/// The copies that a tool works on under `--reflect`.
#[derive(Default)]
pub struct Copies(Mutex<Vec<Reflection>>);

impl Copies {
    pub fn make(&self, original: &Process) -> Result<Process> {
        let copy = reflect(original, &ReflectOptions::default())?;
        let process = Process::clone(&copy);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(copy);
        Ok(process)
    }

    pub fn conclude(self, keeps: bool) -> Result<()> {
        let mut copies = self.0.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter();
        copies.try_for_each(|copy| if keeps { Ok(copy.keep().map(drop)?) } else { conclude(copy) })
    }
}

pub fn resume(arguments: &ResumeArguments, phases: &mut Phases) -> Result<()> {
    let snapshot = Snapshot::open(&arguments.core)?;
    snapshot.warnings().iter().for_each(|warning| console::warn(warning));
    let system = arguments.machines.one()?;
    let copy = phases.run("resume", || snapshot.resume(&system, &arguments.uses.options()))?;
    console::note(&format!("resumed {snapshot} as {}", *copy));
    copy.warnings().iter().for_each(|warning| console::warn(warning));
    drop(snapshot);
    arguments.uses.apply(copy)
}

pub fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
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
            copy.twins()
                .iter()
                .try_for_each(|twin| writeln!(out, "{} -> {}", printable(&twin.original), printable(&twin.address)))
        })?;
        for call in &self.call {
            let result = call.make(&copy)?;
            console::results(|out| writeln!(out, "{} = {}", printable(&call.to_string()), printable(&result)))?;
        }
        if self.keep {
            return Ok(copy.keep().map(drop)?);
        }
        interrupt::catch();
        let (began, limit) = (
            Instant::now(),
            self.lifetime.unwrap_or(if self.call.is_empty() { Duration::MAX } else { Duration::ZERO }),
        );
        let mut status = None;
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

/// Ends a copy, and says what it was kept from.
fn conclude(copy: Reflection) -> Result<()> {
    let report = copy.end()?;
    summarise(&report);
    if report.ran_out_of_memory {
        bail!("the copy was ended early, since the original would have run out of memory");
    }
    Ok(())
}

fn summarise(report: &CopyReport) {
    const MOST_NAMED: usize = 8;
    if !report.cut_off.is_empty() {
        let named: Vec<_> =
            report.cut_off.iter().take(MOST_NAMED).map(|(number, target)| format!("{number} ({target})")).collect();
        let rest = if report.cut_off.len() > MOST_NAMED { ", …" } else { "" };
        console::note(&format!(
            "the copy was cut off from {}: {}{rest}",
            quantity(report.cut_off.len(), "descriptor"),
            named.join(", ")
        ));
    }
    for denial in &report.denials {
        let attempt = format!("{} {}", denial.call, denial.subject);
        let amount = match (denial.call.as_str(), denial.count) {
            ("write", bytes) => quantity(bytes as usize, "byte"),
            (_, 1) => "once".to_owned(),
            (_, times) => format!("{} times", grouped(times)),
        };
        console::note(&format!("denied: {} ({amount})", attempt.trim_end()));
    }
}
