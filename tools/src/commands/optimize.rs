//! `regraft optimize`.

use std::path::PathBuf;

use anyhow::Result;
use regraft::internal::default_folder;
use regraft::{Error, ErrorKind, Tool};

use super::{Phases, inputs, rewrite};
use crate::ready::{Recorded, optimize};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    files: rewrite::Files,
    /// A folder with what `count` recorded for these files; may repeat [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    data: Vec<PathBuf>,
    #[command(flatten)]
    inputs: inputs::Arguments,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let default = [default_folder()];
    let folders = if arguments.data.is_empty() { &default[..] } else { &arguments.data };
    let recorded = phases.time("read counts", || Recorded::read(folders))?;
    let tool = Tool::new(|program| {
        program.components().try_for_each(|component| {
            let counts = recorded.profile_of(component.file_hash(), &component.path(), false);
            optimize::lay_out(component, counts.map_err(|error| Error::new(ErrorKind::NotFound, error))?)
        })
    });
    arguments.files.rewrite(&arguments.inputs, &tool, phases)
}
