//! `regraft inspect`.

use std::path::PathBuf;

use anyhow::Result;

use super::inputs::{self, Chosen};
use super::{Phases, console};
use crate::view::json::{self, ComponentEntry};
use crate::view::{dot, listing};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A program or a library
    file: PathBuf,
    /// The IR as text, the hierarchy as JSON, or control-flow graphs for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    inputs: inputs::Arguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let files = inputs::read(std::slice::from_ref(&arguments.file), &arguments.inputs, phases)?;
    // The process is about to end, which frees the IR much faster.
    let Chosen { input, procedures } = &files.leak()[0];
    let component = &input.component;
    match arguments.format {
        Format::Text => phases.time("print", || console::results(|out| listing::write(out, component, procedures))),
        Format::Dot => phases.time("print", || console::results(|out| dot::write(out, component, procedures))),
        Format::Json => {
            let entry = phases.run("lift", || ComponentEntry::with_blocks(component, procedures));
            phases.time("print", || console::results(|out| json::write(out, "inspect", &[entry])))
        }
    }
}
