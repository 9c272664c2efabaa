//! `regraft threads` and `regraft hang`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use super::place::ProcessChoice;
use super::{Format, Phases, console, units};
use crate::diagnose::Examiner;
use crate::view::json;

#[derive(clap::Args)]
#[group(skip)]
struct Subjects {
    /// Look here for separate debug files, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    processes: ProcessChoice,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct ThreadsArguments {
    /// Only this thread; may repeat
    #[arg(long, value_name = "TID")]
    thread: Vec<u32>,
    /// List every thread and frame, with registers, as --thread does
    #[arg(long)]
    full: bool,
    /// Threads grouped by their stacks as text, or each one as JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    subjects: Subjects,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct HangArguments {
    /// How long to watch running processes for lasting waits and busy threads
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    /// Text, JSON, or the graph of waits for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: HangFormat,
    /// Exit with 3 if something is wrong
    #[arg(long)]
    fail_on_finding: bool,
    #[command(flatten)]
    subjects: Subjects,
}

#[derive(Clone, Copy, ValueEnum)]
enum HangFormat {
    Text,
    Json,
    Dot,
}

impl Subjects {
    fn examiner(&self) -> Examiner {
        self.debug_dir.iter().fold(Examiner::new(), Examiner::debug_dir)
    }
}

pub fn threads(arguments: &ThreadsArguments, phases: &mut Phases) -> Result<()> {
    let examiner = arguments.thread.iter().copied().fold(arguments.subjects.examiner(), Examiner::thread);
    let processes = arguments.subjects.processes.all()?;
    let snapshot = phases.run("examine", || examiner.snapshot(&processes))?;
    console::results(|out| match arguments.format {
        Format::Text if arguments.full || !arguments.thread.is_empty() => write!(out, "{snapshot:#}"),
        Format::Text => write!(out, "{snapshot}"),
        Format::Json => json::write_fields(out, "threads", &snapshot),
    })
}

pub fn hang(arguments: &HangArguments, phases: &mut Phases) -> Result<ExitCode> {
    let examiner = arguments.subjects.examiner().interval(arguments.interval);
    let processes = arguments.subjects.processes.all()?;
    let diagnosis = phases.run("examine", || examiner.diagnose(&processes))?;
    console::results(|out| match arguments.format {
        HangFormat::Text => write!(out, "{diagnosis}"),
        HangFormat::Json => json::write_fields(out, "hang", &diagnosis),
        HangFormat::Dot => out.write_all(diagnosis.to_dot().as_bytes()),
    })?;
    Ok(ExitCode::from(if arguments.fail_on_finding && diagnosis.verdict.is_finding() { 3 } else { 0 }))
}
