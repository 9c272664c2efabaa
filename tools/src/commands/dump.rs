//! `regraft dump`, and the choice between a process and a core file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use regraft::internal::queries;
use regraft::live::Process;
use regraft::numbers::{milliseconds, quantity};
use regraft::reflect::{DumpOptions, Snapshot};

use super::place::ProcessChoice;
use super::{Phases, UsageError, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it; a name that ends in .zst means --compress [default: NAME-PID.core]
    #[arg(short, long, value_name = "CORE")]
    output: Option<PathBuf>,
    /// Compress it with zstd
    #[arg(long)]
    compress: bool,
    /// Include the memory that the process has marked with MADV_DONTDUMP
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    process: ProcessChoice,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let process = arguments.process.one()?;
    let snapshot = phases.run("copy", || process.snapshot()).inspect(warn)?;
    let path = arguments.output.clone().unwrap_or_else(|| default_name(&snapshot, arguments.compress));
    let compresses = arguments.compress || path.extension().is_some_and(|extension| extension == "zst");
    phases.run("write", || {
        snapshot.dump(&path, &DumpOptions::default().compress(compresses).include_all(arguments.all))
    })?;
    let (threads, pause) = (quantity(snapshot.thread_ids().len(), "thread"), milliseconds(snapshot.pause()));
    console::note(&format!("{}: {threads} of {process}, which was paused for {pause}", path.display()));
    Ok(())
}

/// A name that the target chose cannot lead to another folder, or pass for a flag.
fn default_name(snapshot: &Snapshot, compresses: bool) -> PathBuf {
    let name = queries::program_name(snapshot);
    let name: String =
        name.iter().take(15).map(|&byte| if byte.is_ascii_alphanumeric() { byte.into() } else { '_' }).collect();
    format!("{name}-{}.core{}", snapshot.pid(), if compresses { ".zst" } else { "" }).into()
}

pub fn warn(snapshot: &Snapshot) {
    snapshot.warnings().iter().for_each(|warning| console::warn(warning));
}

#[derive(clap::Args)]
pub struct Subject {
    /// A core file, instead of a process
    core: Option<PathBuf>,
    #[command(flatten)]
    process: ProcessChoice,
}

pub enum Source {
    Process(Process),
    Core(Box<Snapshot>),
}

impl Subject {
    pub fn open(&self) -> Result<Source> {
        match (&self.core, self.process.is_given()) {
            (None, true) => Ok(Source::Process(self.process.one()?)),
            (Some(path), false) if !self.process.machines.is_given() => {
                Ok(Source::Core(Box::new(Snapshot::open(path).inspect(warn)?)))
            }
            _ => bail!(UsageError("name either a core file on this machine, or a process with -p PID".into())),
        }
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        match self.open()? {
            Source::Process(process) => Ok(process.snapshot().inspect(warn)?),
            Source::Core(snapshot) => Ok(*snapshot),
        }
    }
}
