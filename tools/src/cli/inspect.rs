//! `regraft inspect`.

use std::path::PathBuf;

use anyhow::Result;

use super::inputs::{self, Chosen};
use super::place::ProcessChoice;
use super::{Phases, console};
use crate::view::json::{self, ComponentEntry};
use crate::view::{dot, listing};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A program or a library
    #[arg(required_unless_present_any = ["pid", "process_name"], conflicts_with_all = ["pid", "process_name", "host", "via", "binary"])]
    file: Option<PathBuf>,
    /// The IR as text, the hierarchy as JSON, or control-flow graphs for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    inputs: inputs::Arguments,
    #[command(flatten)]
    processes: ProcessChoice,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let all = match &arguments.file {
        Some(file) => inputs::read(std::slice::from_ref(file), &arguments.inputs, phases)?,
        None => arguments.inputs.read_process(&arguments.processes.one()?, phases)?,
    };
    // The process is about to end, which frees the IR much faster.
    let mut all = all.leak().iter().map(|Chosen { input, procedures }| (&input.component, procedures));
    match arguments.format {
        Format::Text => phases.time("print", || {
            console::results(|out| all.try_for_each(|(component, chosen)| listing::write(out, component, chosen)))
        }),
        Format::Dot => phases.time("print", || {
            console::results(|out| all.try_for_each(|(component, chosen)| dot::write(out, component, chosen)))
        }),
        Format::Json => {
            let entries: Vec<_> = phases.run("lift", || {
                all.map(|(component, chosen)| ComponentEntry::with_blocks(component, chosen)).collect()
            });
            phases.time("print", || console::results(|out| json::write(out, "inspect", &entries)))
        }
    }
}
