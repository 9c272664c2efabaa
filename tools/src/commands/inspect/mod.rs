//! `regraft inspect`.

mod dot;
mod heat;
mod listing;
mod read;

use std::path::PathBuf;

use anyhow::{Result, bail};
use regraft::internal::cli::hierarchy;
use regraft::internal::{is_core_file, json};
use regraft::reflect::Snapshot;
use xxhash_rust::xxh3::xxh3_64;

use super::place::{Binaries, ProcessChoice};
use super::{Phases, UsageError, console, inputs};
use crate::ready::Recorded;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A program, a library or a core file
    #[arg(conflicts_with_all = ["pid", "process_name", "host", "via", "binary"])]
    file: Option<PathBuf>,
    /// The IR as text, the hierarchy as JSON, or control-flow graphs for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Show this folder's counts or coverage on the IR, and as heat on the graph; may repeat
    #[arg(long, value_name = "DIR")]
    data: Vec<PathBuf>,
    #[command(flatten)]
    inputs: inputs::Arguments,
    #[command(flatten)]
    processes: ProcessChoice,
    #[command(flatten)]
    binaries: Binaries,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    if matches!(arguments.format, Format::Json) && !arguments.data.is_empty() {
        bail!(UsageError("--data suits the text and the graph: `report --format json` has the counts".to_owned()));
    }
    let recorded = (!arguments.data.is_empty()).then(|| Recorded::read(&arguments.data)).transpose()?;
    let all = match &arguments.file {
        Some(file) if is_core_file(file) => read::core(&Snapshot::open(file)?, &arguments.inputs, phases)?,
        Some(file) => read::files(std::slice::from_ref(file), &arguments.inputs, phases)?,
        None if !arguments.processes.is_given() => {
            bail!(UsageError("name a file, or a process with -p PID or --process-name GLOB".into()))
        }
        None => {
            let process = arguments.processes.one()?;
            arguments.binaries.register_with(process.system())?;
            read::process(&process, &arguments.inputs, phases)?
        }
    };
    // The process is about to end, which frees the IR much faster.
    let all = all.leak().iter().map(|(input, procedures)| {
        let counts = recorded.as_ref().map(|it| it.profile_of(xxh3_64(&input.bytes), &input.component.path, true));
        Ok((&input.component, procedures, counts.transpose()?))
    });
    let mut all = all.collect::<Result<Vec<_>>>()?.into_iter();
    let write = match arguments.format {
        Format::Text => listing::write,
        Format::Dot => dot::write,
        Format::Json => {
            let entries = all.map(|(component, chosen, _)| hierarchy::entry(component, chosen, true));
            let entries = phases.run("lift", || Vec::from_iter(entries));
            return phases.time("print", || console::results(|out| json::write_components(out, "inspect", &entries)));
        }
    };
    phases.time("print", || {
        console::results(|out| all.try_for_each(|(component, chosen, counts)| write(out, component, chosen, counts)))
    })
}
