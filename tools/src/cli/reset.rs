//! `regraft reset`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Phases, console};
use crate::data::counter_file::{CounterFile, CounterFileError};
use crate::data::folder;
use crate::view::numbers::quantity;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The data folder [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let folder = arguments.folder.clone().unwrap_or_else(folder::default);
    let mut done = 0;
    for path in folder::counter_files(&folder)? {
        match phases.run("reset", || reset(&path)) {
            Ok(()) => done += 1,
            Err(error @ CounterFileError::Incomplete) => {
                console::warn(&format!("passing over {}: {error}", path.display()));
            }
            Err(error) => return Err(error).with_context(|| format!("cannot reset {}", path.display())),
        }
    }
    console::note(&format!("{}: reset {}", folder.display(), quantity(done, "counter file")));
    Ok(())
}

fn reset(path: &Path) -> Result<(), CounterFileError> {
    Ok(CounterFile::open(File::options().read(true).write(true).open(path)?)?.reset()?)
}
