//! Applying a tool to running processes and launched commands.

pub mod attach;
mod attachment;
mod builds;
pub mod detach;
pub mod launch;
pub mod pending;
pub mod relay;
mod reloads;
mod view;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use regraft_injector::requests::PatchId;

use super::binaries::Binaries;
use super::{Phases, console, inputs, rewrite};
use crate::engine::Setup;
use crate::process::live::{Download, Examination, Prepared, Storage};
use crate::{Process, Results, Tool};

/// A tool, and what the command line says about its use.
pub struct Job<'a> {
    pub tool: &'a Tool<'a>,
    pub inputs: &'a inputs::Arguments,
    pub binaries: &'a Binaries,
    /// The data folder, as an absolute path.
    pub folder: PathBuf,
}

/// One use of a tool on a process.
struct Round<'a> {
    examination: &'a Rc<Examination>,
    /// The patterns that choose components.
    components: &'a [String],
    /// Threads may be anywhere in the chosen code.
    is_running: bool,
    storage: Storage,
}

impl Job<'_> {
    /// Runs the tool, and says what it did.
    fn prepare(&self, round: &Round<'_>, phases: &mut Phases) -> Result<Vec<Prepared>> {
        let Round { examination, components, is_running, storage } = *round;
        let (tool, folder) = (self.tool.name.clone(), Some(self.folder.clone()));
        let setup = Setup { tool, options: self.tool.options.clone(), folder, ..Setup::default() };
        let members = examination.members(&self.inputs.read_options_for(self.tool))?;
        let program = phases
            .run("read", || self.inputs.program_of(members, components, setup.for_process(examination, is_running)))?;
        phases.time("change", || self.tool.apply(&program))?;
        let prepared = phases.run("add probes", || Prepared::all(program, storage))?;
        if prepared.iter().any(Prepared::shares_results) {
            check_writable(&self.folder)?;
        }
        for Prepared { finished, .. } in &prepared {
            rewrite::summarise(finished, &examination.components[finished.index].name());
        }
        Ok(prepared)
    }
}

/// Finding this out once the results have been fetched would lose them. It leaves no folder behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    // The temporary file's name would only confuse.
    let outcome = tempfile::tempfile_in(nearest).map(drop).map_err(|error| io::Error::from(error.kind()));
    outcome.with_context(|| format!("cannot write in {}, so give another --data", folder.display()))
}

/// Brings results back into a data folder, and keeps those of this run for a report.
struct Collector {
    folder: PathBuf,
    /// `None` if nobody will be shown them.
    results: Option<std::sync::Mutex<Results>>,
}

impl Collector {
    fn new(folder: PathBuf, will_show: bool) -> Self {
        Self { folder, results: will_show.then(Default::default) }
    }

    /// Says whether it saved anything.
    fn collect(&self, process: &Process, patch: PatchId, note: &[u8], saves_zeros: bool) -> Result<bool> {
        let Some(download) =
            Download::fetch(process, patch, note, true)?.filter(|download| saves_zeros || !download.is_zero())
        else {
            return Ok(false);
        };
        download.save(&self.folder)?;
        if let Some(results) = &self.results {
            results.lock().unwrap_or_else(std::sync::PoisonError::into_inner).add_download(&download)?;
        }
        Ok(true)
    }

    fn show(self, tool: &Tool<'_>) -> Result<()> {
        let results = self.results.unwrap_or_default().into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
        if results.components().iter().any(|component| component.tool() == tool.name) {
            console::foreign_results(|| tool.show(results))
        } else {
            Ok(())
        }
    }
}
