//! `regraft reset`.

use std::path::PathBuf;

use anyhow::Result;
use regraft::internal::{default_folder, forget_lost, reset};
use regraft::numbers::quantity;

use super::{Phases, console};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The data folder [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let folder = arguments.folder.clone().unwrap_or_else(default_folder);
    let done = phases.time("reset", || reset(&folder))?;
    forget_lost(&folder)?;
    console::note(&format!("{}: reset {}", folder.display(), quantity(done, "counter file")));
    Ok(())
}
