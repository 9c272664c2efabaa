//! `regraft threads` and `regraft hang`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use regraft::diagnose::Examiner;
use regraft::internal::json;
use regraft::live::Process;
use regraft::reflect::Snapshot;

use super::place::ProcessChoice;
use super::{Format, FormatOrGraph, Phases, UsageError, console, status, units};

#[derive(clap::Args)]
struct Subjects {
    /// Core files, in place of running processes
    #[arg(value_name = "CORE", conflicts_with_all = ["pid", "process_name", "host", "via"])]
    cores: Vec<PathBuf>,
    /// Read code and symbols from this copy of a program or library; may repeat
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Look here for separate debug files and for such copies; may repeat
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    processes: ProcessChoice,
}

#[derive(clap::Args)]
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
pub struct HangArguments {
    /// How long to watch running processes for lasting waits and busy threads
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    /// Text, JSON, or the graph of waits for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: FormatOrGraph,
    /// Exit with 3 if something is wrong
    #[arg(long)]
    fail_on_finding: bool,
    #[command(flatten)]
    subjects: Subjects,
}

impl Subjects {
    fn examiner(&self) -> Result<Examiner> {
        if let Some(missing) = self.binary.iter().find(|file| !file.is_file()) {
            bail!("--binary {} is not a file", missing.display());
        }
        let examiner = self.debug_dir.iter().fold(Examiner::new(), Examiner::debug_dir);
        Ok(self.binary.iter().fold(examiner, Examiner::binary))
    }

    fn examine<T>(
        &self,
        live: impl FnOnce(&[Process]) -> regraft::Result<T>,
        dumped: impl FnOnce(&[Snapshot]) -> regraft::Result<T>,
    ) -> Result<T> {
        if self.processes.is_given() {
            return Ok(live(&self.processes.all()?)?);
        }
        if self.cores.is_empty() {
            bail!(UsageError("name a process with -p PID or --process-name GLOB, or a core file".into()));
        }
        let dumps = self.cores.iter().map(Snapshot::open).collect::<regraft::Result<Vec<_>>>()?;
        dumps.iter().flat_map(Snapshot::warnings).for_each(|warning| console::warn(warning));
        Ok(dumped(&dumps)?)
    }
}

pub fn threads(arguments: &ThreadsArguments, phases: &mut Phases) -> Result<()> {
    let examiner = arguments.thread.iter().copied().fold(arguments.subjects.examiner()?, Examiner::thread);
    let is_full = arguments.full || !arguments.thread.is_empty();
    let shows_registers = is_full || matches!(arguments.format, Format::Json) || !arguments.subjects.cores.is_empty();
    let examiner = if shows_registers { examiner } else { examiner.without_registers() };
    let examine = || arguments.subjects.examine(|live| examiner.survey(live), |dumps| examiner.survey_dumps(dumps));
    let survey = phases.run("examine", examine)?;
    console::results(|out| match arguments.format {
        Format::Text if is_full => write!(out, "{survey:#}"),
        Format::Text => write!(out, "{survey}"),
        Format::Json => json::write_fields(out, "threads", &survey),
    })
}

pub fn hang(arguments: &HangArguments, phases: &mut Phases) -> Result<ExitCode> {
    let examiner = arguments.subjects.examiner()?.interval(arguments.interval);
    let examine = || arguments.subjects.examine(|live| examiner.diagnose(live), |dumps| examiner.diagnose_dumps(dumps));
    let diagnosis = phases.run("examine", examine)?;
    console::results(|out| match arguments.format {
        FormatOrGraph::Text => write!(out, "{diagnosis}"),
        FormatOrGraph::Json => json::write_fields(out, "hang", &diagnosis),
        FormatOrGraph::Dot => out.write_all(diagnosis.to_dot().as_bytes()),
    })?;
    Ok(status::of_search(arguments.fail_on_finding && diagnosis.verdict.is_finding()))
}
