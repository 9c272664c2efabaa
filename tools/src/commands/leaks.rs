//! `regraft leaks`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use regraft::reflect::Snapshot;

use super::dump::{Source, Subject, warn};
use super::{Format, Phases, UsageError, console, heap_view, status, units};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also show what has grown since this earlier dump of the process
    #[arg(long, value_name = "CORE")]
    since: Option<PathBuf>,
    /// Also show what grows between two copies that are this far apart
    #[arg(long, value_name = "TIME", value_parser = units::duration, conflicts_with = "since")]
    over: Option<Duration>,
    /// The largest groups as text, or every block as JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Exit with 3 if a block is lost or the heap is damaged
    #[arg(long)]
    fail_on_finding: bool,
    #[command(flatten)]
    subject: Subject,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let source = arguments.subject.open()?;
    let earlier = match (&arguments.since, arguments.over, &source) {
        (Some(path), ..) => Some(phases.run("search", || Snapshot::open(path).inspect(warn)?.leaks())?),
        (_, Some(time), Source::Process(process)) => {
            Some(phases.run("search", || process.leaks()).inspect(|_| std::thread::sleep(time))?)
        }
        (_, Some(_), _) => bail!(UsageError("--over needs a process; compare two dumps with --since".into())),
        (None, None, _) => None,
    };
    let report = phases.run("search", || match &source {
        Source::Process(process) => process.leaks(),
        Source::Core(snapshot) => snapshot.leaks(),
    })?;
    report.warnings.iter().for_each(|warning| console::warn(warning));
    let growth = earlier.map(|earlier| report.growth_since(&earlier));
    console::results(|out| match arguments.format {
        Format::Text => heap_view::write_text(out, &report, growth.as_ref()),
        Format::Json => heap_view::write_json(out, &report, growth.as_ref()),
    })?;
    let has_finding = !report.leaks.is_empty() || !report.damage.is_empty();
    if !has_finding && !report.is_complete {
        bail!("cannot tell whether anything is lost, since part of the heap could not be searched");
    }
    Ok(status::of_search(arguments.fail_on_finding && has_finding))
}
