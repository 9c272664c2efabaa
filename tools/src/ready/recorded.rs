//! All that regraft's own tools have left in some data folders.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regraft::note::Reader;
use regraft::numbers::quantity;
use regraft::profile::Profile;
use regraft::{ComponentResults, Results};

use super::trace::{self, Trace};
use super::{Profiles, cover};

const DAMAGED: &str = "their note is damaged";

#[derive(Default)]
pub struct Recorded {
    /// From `count` and `cover`.
    pub profiles: Profiles,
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
        if this.profiles.components.is_empty() && this.trace.profiles.components.is_empty() {
            let names: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
            bail!(
                "no counts in {}: run a program that `regraft count`, `cover` or `trace` wrote; any other tool has a `report` of its own",
                names.join(" or ")
            );
        }
        for component in &this.profiles.components {
            if let lost @ 1.. = component.lost_threads.get() {
                let threads = quantity(lost as usize, "thread");
                log::warn!("{}: {threads} could not get counters, so the counts may be too low", component.path);
            }
        }
        for component in this.trace.profiles.components.iter().filter(|component| component.dropped_events != 0) {
            let events = quantity(component.dropped_events as usize, "event");
            log::warn!("{}: dropped {events}, since the trace or the disk was full", component.path);
        }
        Ok(this)
    }

    /// Says whether there was anything.
    fn add_folder(&mut self, folder: &Path) -> Result<bool> {
        let results = Results::open(folder)?;
        let has_any = !results.components().is_empty();
        let mut coverage = Vec::new();
        for component in results.components().iter().filter(|component| component.profile().is_none()) {
            match component.tool() {
                cover::NAME => coverage.push(read_note(component, cover::VERSION, cover::read)?),
                trace::NAME => read_note(component, trace::VERSION, |it, note, _| self.trace.add(it, note))?,
                other => log::debug!("passing over the results of {other} for {}", component.path().display()),
            }
        }
        results.into_profiles().chain(coverage).for_each(|profile| self.profiles.add(profile));
        Ok(has_any)
    }

    /// The counts of the build with this hash, or else its coverage if that will do. `path` names it in the error.
    pub fn profile_of(&self, file_hash: u64, path: &Path, takes_coverage: bool) -> Result<&Profile> {
        let all = self.profiles.components.iter();
        let among = all.clone().filter(|it| !it.is_coverage).chain(all.filter(|it| it.is_coverage && takes_coverage));
        let (found, path) = (among.clone().find(|profile| profile.file_hash == file_hash), path.display());
        found.with_context(|| match &Vec::from_iter(among.map(|profile| self.profiles.title(profile)))[..] {
            [] => format!("there is no profile of {path}: run what `regraft count` makes of it"),
            others => format!("the profile is of a different build than {path}: {}", others.join("; ")),
        })
    }
}

/// Gives `read` the note after its version, and that version.
fn read_note<T>(
    results: &ComponentResults,
    newest: u64,
    read: impl FnOnce(&ComponentResults, &mut Reader<'_>, u64) -> Option<T>,
) -> Result<T> {
    let note = &mut Reader::new(results.note());
    version(note, newest)
        .and_then(|version| read(results, note, version).context(DAMAGED))
        .with_context(|| format!("cannot read the results of {} for {}", results.tool(), results.path().display()))
}

fn version(note: &mut Reader<'_>, newest: u64) -> Result<u64> {
    match note.unsigned::<u64>() {
        None | Some(0) => bail!(DAMAGED),
        Some(newer) if newer > newest => {
            bail!("their note has version {newer}, and this regraft knows only {newest}: use a newer regraft")
        }
        Some(version) => Ok(version),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_note_is_refused_by_its_number() {
        assert!(version(&mut Reader::new(&[1, 9]), 1).is_ok());
        assert!(version(&mut Reader::new(&[9, 1]), 1).unwrap_err().to_string().contains("version 9"));
    }
}
