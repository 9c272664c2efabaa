//! `regraft reset`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Phases, console};
use crate::store::counter_file::CounterFile;
use crate::store::results::{self, SiteKind};
use crate::store::slots::CounterFileError;
use crate::store::{emptying, folder};
use crate::text::numbers::quantity;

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
    for path in [folder::files(&folder, folder::EXTENSION)?, folder::files(&folder, results::EXTENSION)?].concat() {
        match phases.run("reset", || reset(&path)) {
            Ok(()) => done += 1,
            Err(error) if matches!(error.downcast_ref(), Some(CounterFileError::Incomplete)) => {
                console::warn(&format!("passing over {}: {error}", path.display()));
            }
            Err(error) => return Err(error).with_context(|| format!("cannot reset {}", path.display())),
        }
    }
    super::pending::forget_lost(&folder)?;
    console::note(&format!("{}: reset {}", folder.display(), quantity(done, "counter file")));
    Ok(())
}

fn reset(path: &Path) -> Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    if path.extension().is_some_and(|extension| extension == folder::EXTENSION) {
        return Ok(CounterFile::open(file)?.reset()?);
    }
    let (slots, description) = results::store::open(file)?;
    if !slots.header.log(description.architecture).is_empty() {
        return Ok(emptying::cut(path, &slots.file, slots.header.slots_offset)?);
    }
    let has_only_counters = description.sites_of(SiteKind::Counter) as u64 == description.words();
    Ok(if has_only_counters { slots.cancel_sums() } else { slots.zero() }?)
}
