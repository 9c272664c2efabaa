//! `regraft reset`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Phases, console};
use crate::data::counter_file::CounterFile;
use crate::data::folder;
use crate::data::slots::CounterFileError;
use crate::results::{self, SiteKind};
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
    for path in [folder::files(&folder, folder::EXTENSION)?, folder::files(&folder, results::EXTENSION)?].concat() {
        match phases.run("reset", || reset(&path)) {
            Ok(()) => done += 1,
            Err(error) if matches!(error.downcast_ref(), Some(CounterFileError::Incomplete)) => {
                console::warn(&format!("passing over {}: {error}", path.display()));
            }
            Err(error) => return Err(error).with_context(|| format!("cannot reset {}", path.display())),
        }
    }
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
        lock_all(&slots.file)?;
        return Ok(slots.file.set_len(slots.header.slots_offset)?);
    }
    let has_only_counters = description.sites_of(SiteKind::Counter) as u64 == description.words();
    Ok(if has_only_counters { slots.cancel_sums() } else { slots.zero() }?)
}

/// Fails if a program has the log mapped, and keeps others waiting until the file is closed.
fn lock_all(file: &File) -> Result<()> {
    let lock =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and `lock` is of the type that this command reads.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(());
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::WouldBlock => bail!("a program is still recording events in it"),
        error => Err(error.into()),
    }
}
