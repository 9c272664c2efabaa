//! One run of a tool on running processes or on a launched command: patching them, following them, and collecting
//! their results.
//!
//! [`attach`], [`launch`] and [`detach`] take a [`Job`] or plain options. They print nothing and handle no signal:
//! their caller's [`Observer`] does, and warnings and progress go to the `log` crate.

pub mod attach;
mod attachment;
mod builds;
mod collector;
pub mod detach;
pub mod foreground;
pub mod launch;
mod loader;
pub mod pending;
mod reloads;
pub mod targets;

use std::path::PathBuf;
use std::rc::Rc;

use regraft_reader::ReadOptions;

use super::live::{Examination, LoadedComponent, Prepared, Storage};
use crate::api::{Program, Tool};
use crate::engine::Finished;
use crate::engine::selection::Selection;
use crate::error::{Error, Result};

/// Whoever runs a job.
pub(crate) trait Observer {
    /// No message is logged during a phase that `is_silent`, so progress may be drawn. Phases do not nest.
    fn begin_phase(&self, name: &'static str, is_silent: bool);
    fn end_phase(&self);
    /// The tool has been run on the component with this name.
    fn changed(&self, finished: &Finished, name: &str);
    /// The job goes on with its other processes, but has failed.
    fn failed(&self, error: Error);
    /// Takes the signal, if any, with which the user has asked to end since the last call.
    fn take_signal(&self) -> Option<i32>;
}

/// A tool, and how to apply it.
pub(crate) struct Job<'a> {
    pub tool: &'a Tool<'a>,
    /// The patterns that choose components. Without any, the main program is chosen.
    pub components: &'a [String],
    pub selection: &'a Selection,
    pub read_options: ReadOptions,
    /// The data folder, as an absolute path.
    pub folder: PathBuf,
    /// The tool may look at libraries that are not chosen, so they must be loaded before it runs.
    pub sees_libraries: bool,
    /// The caller wants the results of this run, besides having them saved.
    pub returns_results: bool,
    pub observer: &'a dyn Observer,
}

impl Job<'_> {
    /// Runs the tool on the components that these patterns choose. If the process `is_running`, threads may be
    /// anywhere in their code.
    fn prepare(
        &self,
        examination: &Examination,
        components: &[String],
        is_running: bool,
        storage: Storage,
    ) -> Result<Vec<Prepared>> {
        let examination = &Rc::new(examination.clone());
        log::debug!("running {} on {}", self.tool.name, examination.process);
        let setup = self.tool.setup(Some(self.folder.clone()), self.read_options.clone());
        let (members, setup) = (examination.members(&self.read_options)?, setup.for_process(examination, is_running));
        let program = self.phase("read", true, || Program::new(members, components, self.selection, setup))?;
        self.phase("change", false, || self.tool.apply(&program))?;
        let prepared = self.phase("add probes", true, || Prepared::all(program, storage))?;
        if prepared.iter().any(Prepared::shares_results) {
            collector::check_writable(&self.folder)?;
        }
        for Prepared { finished, .. } in &prepared {
            self.observer.changed(finished, &examination.components[finished.index].name());
        }
        Ok(prepared)
    }

    fn chooses(&self, component: &LoadedComponent) -> bool {
        component.is_chosen_by(self.components)
    }

    fn phase<T>(&self, name: &'static str, is_silent: bool, work: impl FnOnce() -> T) -> T {
        self.observer.begin_phase(name, is_silent);
        let outcome = work();
        self.observer.end_phase();
        outcome
    }

    /// Gives what succeeded, or reports the failure.
    fn or_report<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.observer.failed(error)).ok()
    }
}
