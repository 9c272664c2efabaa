//! `regraft watch`.

mod actions;
mod launch;
mod triggers;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use regraft::ErrorKind;
use regraft::diagnose::Watch;
use regraft::live::Process;
use regraft::numbers::quantity;

use self::actions::Actions;
use super::place::ProcessChoice;
use super::{UsageError, console, interrupt, status, units};

/// How soon Ctrl-C is noticed.
const TURN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Launch this command, and watch it from its first instruction
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["pid", "process_name"])]
    command: Vec<OsString>,
    /// Stop watching after so many catches
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Stop watching after this time
    #[arg(long = "for", value_name = "TIME", value_parser = units::duration)]
    length: Option<Duration>,
    /// Catch it N times for each trigger, TIME apart, such as 3:10s
    #[arg(long, value_name = "N:TIME", value_parser = triggers::series)]
    series: Option<(u32, Duration)>,
    #[command(flatten)]
    triggers: triggers::Arguments,
    #[command(flatten)]
    actions: actions::Arguments,
    #[command(flatten)]
    processes: ProcessChoice,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if !arguments.command.is_empty() {
        return Ok(status::of_launch(launch::run(arguments)));
    }
    if !arguments.processes.is_given() {
        bail!(UsageError("name a process with -p PID or --process-name GLOB, or a command after --".into()));
    }
    let process = arguments.processes.one()?;
    let actions = arguments.actions.prepare()?;
    interrupt::catch();
    Watcher::start(arguments, actions, &process)?.run(|| Ok(!interrupt::has_come()))?;
    Ok(ExitCode::SUCCESS)
}

/// A watch, and what is to be done about its catches.
struct Watcher<'a> {
    arguments: &'a Arguments,
    actions: Actions<'a>,
    process: &'a Process,
    watch: Watch,
}

impl<'a> Watcher<'a> {
    fn start(arguments: &'a Arguments, actions: Actions<'a>, process: &'a Process) -> Result<Self> {
        let (count, gap) = arguments.series.unwrap_or((1, Duration::ZERO));
        let watch = Watch::start(process, arguments.triggers.all(arguments.series.is_some()))?.series(count, gap);
        console::note(&format!("attached to {process}"));
        Ok(Self { arguments, actions, process, watch })
    }

    /// `goes_on` is asked several times a second.
    fn run(mut self, mut goes_on: impl FnMut() -> Result<bool>) -> Result<()> {
        let (began, mut catches, mut failures) = (Instant::now(), 0, 0);
        let is_in_time = || self.arguments.length.is_none_or(|time| began.elapsed() < time);
        while !self.watch.is_over() && is_in_time() && goes_on()? {
            let errors = match self.watch.wait_for(TURN) {
                Ok(None) => continue,
                Ok(Some(catch)) => {
                    console::note(&format!("caught {}: {}", self.process, catch.reason()));
                    self.actions.perform(catch)
                }
                Err(error) if error.kind() == ErrorKind::Busy => self.actions.perform_without_copy(self.process, error),
                Err(error) => return Err(error.into()),
            };
            for error in errors {
                console::error(&error);
                failures += 1;
            }
            catches += 1;
            if catches == self.arguments.limit {
                console::note(&format!("that is the --limit of {catches}, so it is no longer watched"));
                break;
            }
        }
        ensure!(failures == 0, "{} failed", quantity(failures, "action"));
        Ok(())
    }
}
