//! `regraft watch`.

mod actions;
mod triggers;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use regraft::diagnose::Watch;
use regraft::internal::cli::launch::{Foreground, LAUNCH_FAILED, in_our_place};
use regraft::live::{ExitStatus, Process};
use regraft::numbers::quantity;
use regraft::{Error, ErrorKind};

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
        return Ok(status::of_launch(launch(arguments)));
    }
    if !arguments.processes.is_given() {
        bail!(UsageError("name a process with -p PID or --process-name GLOB, or a command after --".into()));
    }
    let process = arguments.processes.one()?;
    let actions = arguments.actions.prepare()?;
    interrupt::catch();
    follow(start(arguments, &process)?, arguments, actions, &process, &mut || Ok(!interrupt::has_come()))?;
    Ok(ExitCode::SUCCESS)
}

/// Watches a command, whose streams and exit status pass through.
fn launch(arguments: &Arguments) -> Result<ExitStatus> {
    let (system, actions) = (arguments.processes.machines.one()?, arguments.actions.prepare()?);
    let command = Foreground::start(&system, in_our_place(&arguments.command), Vec::new(), false);
    let mut command = command.map_err(status::NotStarted::from)?;
    let process = command.process.clone();
    let watch = start(arguments, &process).inspect_err(|_| _ = process.terminate(LAUNCH_FAILED))?;
    // The command goes on whatever becomes of the watch.
    let goes_on = &mut || Ok(command.pass_on(interrupt::take()).map(|_| true)?);
    let outcome = follow(watch, arguments, actions, &process, goes_on).inspect_err(console::error);
    let was_let_go = outcome.is_err_and(|error| error.downcast_ref().map(Error::kind) == Some(ErrorKind::Denied));
    loop {
        if let Some(status) = command.attend(interrupt::take(), command.turn())? {
            ensure!(!was_let_go, "the command was not watched to its end");
            return Ok(status);
        }
    }
}

fn start(arguments: &Arguments, process: &Process) -> Result<Watch> {
    let (count, gap) = arguments.series.unwrap_or((1, Duration::ZERO));
    let watch = Watch::start(process, arguments.triggers.all(arguments.series.is_some()))?.series(count, gap);
    console::note(&format!("attached to {process}"));
    Ok(watch)
}

/// Acts on each catch. `goes_on` is asked several times a second.
fn follow(
    mut watch: Watch,
    arguments: &Arguments,
    mut actions: Actions<'_>,
    process: &Process,
    goes_on: &mut dyn FnMut() -> Result<bool>,
) -> Result<()> {
    let (began, mut catches, mut failures) = (Instant::now(), 0, 0);
    let is_in_time = || arguments.length.is_none_or(|time| began.elapsed() < time);
    while !watch.is_over() && is_in_time() && goes_on()? {
        let errors = match watch.wait_for(TURN) {
            Ok(None) => continue,
            Ok(Some(catch)) => {
                console::note(&format!("caught {process}: {}", catch.reason()));
                actions.perform(catch)
            }
            Err(error) if error.kind() == ErrorKind::Busy => actions.perform_without_copy(process, error),
            Err(error) => return Err(error.into()),
        };
        for error in errors {
            console::error(&error);
            failures += 1;
        }
        catches += 1;
        if catches == arguments.limit {
            console::note(&format!("that is the --limit of {catches}, so it is no longer watched"));
            break;
        }
    }
    ensure!(failures == 0, "{} failed", quantity(failures, "action"));
    Ok(())
}
