//! All that regraft's own tools have left in some data folders.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regraft_ir::stored::varint::Cursor;

use super::counter_file::CounterFile;
use super::folder;
use super::profile::{ComponentCounts, Kind, Profile};
use super::slots::CounterFileError;
use crate::Results;
use crate::ready::cover;
use crate::ready::trace::{self, Trace};
use crate::text::numbers::quantity;

#[derive(Default)]
pub struct Recorded {
    /// From `count` and `cover`.
    pub profile: Profile,
    pub trace: Trace,
}

impl Recorded {
    pub fn read(folders: &[PathBuf]) -> Result<Self> {
        let mut this = Self::default();
        for folder in folders {
            if !this.add_folder(folder)? && folders.len() > 1 {
                log::warn!("{} holds no counts", folder.display());
            }
        }
        if this.profile.components.is_empty() && this.trace.profile.components.is_empty() {
            let names: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
            bail!(
                "no counts in {}: run a program that `regraft count`, `cover` or `trace` wrote; any other tool has a `report` of its own",
                names.join(" or ")
            );
        }
        for component in &this.profile.components {
            if let lost @ 1.. = component.lost_threads.get() {
                let threads = quantity(lost as usize, "thread");
                log::warn!("{}: {threads} could not get counters, so the counts are too low", component.path);
            }
        }
        for component in this.trace.profile.components.iter().filter(|component| component.dropped_events != 0) {
            let events = quantity(component.dropped_events as usize, "event");
            log::warn!("{}: dropped {events}, since the trace or the disk was full", component.path);
        }
        Ok(this)
    }

    /// Says whether there was anything.
    fn add_folder(&mut self, folder: &Path) -> Result<bool> {
        let files = folder::files(folder, folder::EXTENSION)?;
        for path in &files {
            match File::open(path).map_err(CounterFileError::from).and_then(|file| CounterFile::open(file)?.counts()) {
                Err(error @ CounterFileError::Incomplete) => {
                    log::warn!("passing over {}: {error}", path.display());
                }
                counts => self.profile.add(counts.with_context(|| format!("cannot read {}", path.display()))?),
            }
        }
        let mut results = Results::default();
        results.add_stores(folder, None)?;
        self.add_results(&results)?;
        Ok(!files.is_empty() || !results.components().is_empty())
    }

    fn add_results(&mut self, results: &Results) -> Result<()> {
        for component in results.components() {
            let failure =
                || format!("cannot read the results of {} for {}", component.tool(), component.path().display());
            let check = |known| check_version(component.note(), known).with_context(failure);
            let was_read = match component.tool() {
                cover::NAME => check(cover::VERSION).map(|()| cover::read(component).map(|it| self.profile.add(it)))?,
                trace::NAME => check(trace::VERSION).map(|()| self.trace.add(component))?,
                _ => Some(()),
            };
            was_read.context("their note is damaged").with_context(failure)?;
        }
        Ok(())
    }

    /// What the first of these tools that has any recorded for one build. `path` names that in the error.
    pub fn of_build(&self, kinds: &[Kind], build: u64, path: &Path) -> Result<&ComponentCounts> {
        let counted =
            || kinds.iter().flat_map(|&kind| self.profile.components.iter().filter(move |it| it.kind == kind));
        let (found, path) = (counted().find(|component| component.build == build), path.display());
        found.with_context(|| match Vec::from_iter(counted().map(|component| self.profile.title(component))) {
            others if others.is_empty() => {
                format!("there is no profile of {path}: run what `regraft count` makes of it")
            }
            others => format!("the profile is of a different build than {path}: {}", others.join("; ")),
        })
    }
}

fn check_version(note: &[u8], known: u64) -> Result<()> {
    match Cursor(note).unsigned().filter(|&version| version > known) {
        Some(newer) => {
            bail!("their note has version {newer}, and this regraft knows only {known}: use a newer regraft")
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_note_is_refused_by_its_number() {
        assert!(check_version(&[1, 9], 1).is_ok());
        assert!(check_version(&[9, 1], 1).unwrap_err().to_string().contains("version 9"));
    }
}
