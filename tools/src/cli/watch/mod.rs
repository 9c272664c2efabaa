//! `regraft watch`.

mod actions;
mod triggers;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::place::ProcessChoice;
use super::{console, interrupt, units};
use crate::diagnose::Watch;
use crate::view::numbers::quantity;

/// How soon Ctrl-C is noticed.
const TURN: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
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
    let process = arguments.processes.one()?;
    watch(arguments, &process).map(|()| ExitCode::SUCCESS)
}

fn watch(arguments: &Arguments, process: &crate::Process) -> Result<()> {
    let mut actions = arguments.actions.prepare(process)?;
    interrupt::catch();
    let (count, gap) = arguments.series.unwrap_or((1, Duration::ZERO));
    let mut watch = Watch::start(process, arguments.triggers.all(arguments.series.is_some()))?.series(count, gap);
    console::note(&format!("attached to {process}"));
    let (began, mut catches, mut failures) = (Instant::now(), 0, 0);
    let is_wanted = || !interrupt::has_come() && arguments.length.is_none_or(|time| began.elapsed() < time);
    while catches < arguments.limit && !watch.is_over() && is_wanted() {
        let Some(catch) = watch.wait_for(TURN)? else { continue };
        catches += 1;
        console::note(&format!("caught {process}: {}", catch.reason()));
        for error in actions.perform(catch) {
            console::error(&error);
            failures += 1;
        }
    }
    if failures != 0 {
        bail!("{} failed", quantity(failures, "action"));
    }
    Ok(())
}
