//! Bringing the results of live patches into a data folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use regraft_injector::requests::PatchId;

use crate::error::{Error, Result};
use crate::process::live::{Download, Process};
use crate::store::results::Results;

pub struct Collector {
    pub folder: PathBuf,
    /// What it has saved. `None` if the caller does not want that.
    results: Option<Mutex<Results>>,
}

impl Collector {
    pub fn new(folder: PathBuf, keeps_results: bool) -> Self {
        Self { folder, results: keeps_results.then(Mutex::default) }
    }

    /// Says whether it saved anything.
    pub fn collect(&self, process: &Process, patch: PatchId, note: &[u8], saves_zeros: bool) -> Result<bool> {
        let download = Download::fetch(process, patch, note, true)?;
        let Some(download) = download.filter(|download| saves_zeros || !download.is_zero()) else { return Ok(false) };
        log::debug!("saving {} of {process} in {}", download.name, self.folder.display());
        download.save(&self.folder)?;
        if let Some(results) = &self.results {
            results.lock().unwrap_or_else(PoisonError::into_inner).add_file(download.name, download.to_file()?)?;
        }
        Ok(true)
    }

    pub fn into_results(self) -> Results {
        self.results.unwrap_or_default().into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Fetching results takes them out of the process, so this is checked first. It leaves no folder behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    // Only the kind is kept, since the temporary file's name would confuse.
    let outcome = tempfile::tempfile_in(nearest).map(drop).map_err(|error| Error::from(io::Error::from(error.kind())));
    outcome.map_err(|error| error.during(format_args!("cannot write in {}, so give another --data", folder.display())))
}
