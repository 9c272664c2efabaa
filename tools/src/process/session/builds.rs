//! Running a tool once for each build, however many processes have it.

use std::sync::Arc;

use regraft_ir::{Change, Obstacle};

use super::Job;
use crate::error::{Error, ErrorKind, Result, bail, ensure};
use crate::process::live::{Examination, LoadedComponent, Prepared, Storage};

/// The names and build ids of the components that a tool may look at.
type Names = Vec<(String, Vec<u8>)>;

pub(super) struct Builds<'a> {
    pub job: &'a Job<'a>,
    prepared: Vec<(Names, Arc<[Prepared]>)>,
    /// Those that have nothing to change, each with the reason.
    unchanged: Vec<(Names, String)>,
}

impl<'a> Builds<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self { job, prepared: Vec::new(), unchanged: Vec::new() }
    }

    fn names(&self, examination: &Examination) -> Names {
        let is_seen = |component: &&LoadedComponent| self.job.sees_libraries || self.job.chooses(component);
        examination.components.iter().filter(is_seen).map(|it| (it.name().into(), it.0.build_id.clone())).collect()
    }

    /// The changes for a process, if they were made for another with the same code.
    pub fn known(&self, examination: &Examination) -> Option<Arc<[Prepared]>> {
        let names = self.names(examination);
        let mut alike = self.prepared.iter().filter(|(other, _)| *other == names);
        alike.find(|(_, all)| all.iter().all(|prepared| prepared.suits(examination))).map(|(_, all)| Arc::clone(all))
    }

    /// The changes for the only component of an examination, which were made along with those for others.
    pub fn part_for(&self, examination: &Examination) -> Option<&Prepared> {
        self.prepared.iter().flat_map(|(_, all)| all.iter()).find(|prepared| prepared.suits(examination))
    }

    /// The changes for a process. With `is_lenient`, the patterns of `--component` need not all match. An error of the
    /// kind `NotFound` only says that the process has nothing of what was chosen.
    pub fn of(&mut self, examination: &Examination, is_lenient: bool) -> Result<Arc<[Prepared]>> {
        if let Some(prepared) = self.known(examination) {
            log::debug!("{} runs code that the tool has changed already", examination.process);
            return Ok(prepared);
        }
        let names = self.names(examination);
        let is_identified = !names.is_empty() && names.iter().all(|(_, build_id)| !build_id.is_empty());
        if let Some((_, reason)) =
            self.unchanged.iter().find(|(other, _)| is_lenient && is_identified && *other == names)
        {
            return Err(Error::not_found(reason));
        }
        let (present, _) = examination.sort_patterns(self.job.components);
        let patterns = if is_lenient && !present.is_empty() { &present } else { self.job.components };
        let prepared = self.job.prepare(examination, patterns, true, Storage::Shared);
        let prepared = prepared.and_then(|prepared| check_changes(prepared, examination));
        match &prepared {
            Ok(prepared) => self.prepared.push((names, Arc::clone(prepared))),
            Err(error) if error.kind() == ErrorKind::NotFound => self.unchanged.push((names, error.to_string())),
            Err(_) => {}
        }
        prepared
    }

    /// Frees those that only a new process could need.
    pub fn keep_only_libraries(&mut self) {
        self.prepared.retain(|(_, all)| all.iter().any(|prepared| !prepared.loaded.is_main()));
    }
}

fn check_changes(prepared: Vec<Prepared>, examination: &Examination) -> Result<Arc<[Prepared]>> {
    let chosen = prepared.iter().flat_map(|Prepared { finished, .. }| {
        finished.procedures.iter().map(|&id| &finished.input.component.procedures[id])
    });
    let process = &examination.process;
    let is_unchanged = chosen.clone().all(|procedure| procedure.change == Change::None);
    if is_unchanged && chosen.clone().any(|procedure| procedure.obstacle == Some(Obstacle::AlreadyPatched)) {
        bail!(Busy, "{process} has a patch in that code already; `regraft detach -p {}` takes it out", process.pid());
    }
    ensure!(prepared.iter().any(Prepared::has_changes), NotFound, "nothing in {process} was changed");
    Ok(prepared.into())
}
