//! The file by which a data folder knows of results that are still in a process. They are lost if that process ends
//! first, and a report must then fail, since it would be incomplete.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use regraft_injector::requests::{FamilyId, FindHolder, ListMappings};
use regraft_injector::{ProcessAddress, ProcessId};
use serde::{Deserialize, Serialize};

use super::attachment::stack_of;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::process::live::{Family, Process, System};
use crate::store::folder;

const EXTENSION: &str = "pending";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    family: FamilyId,
    first: ProcessId,
    /// Such as " on web1", or nothing.
    whereabouts: String,
    /// It moves when the first process starts another program.
    stack: Option<ProcessAddress>,
    /// How many sets of pages hold the results.
    sets: usize,
    /// Its regraft still runs, and will save the results itself.
    #[serde(skip)]
    is_attended: bool,
}

/// The file is locked while its regraft runs, which then has the results itself.
pub(super) struct Pending {
    path: PathBuf,
    _locked: File,
    is_folder_new: bool,
}

impl Pending {
    pub fn create(folder: &Path, family: &Family, stack: Option<ProcessAddress>, sets: usize) -> Result<Self> {
        let (first, whereabouts) = (family.first.id(), family.first.system().whereabouts());
        let record = Record { version: VERSION, family: family.id, first, whereabouts, stack, sets, is_attended: true };
        let (text, is_folder_new) = (serde_json::to_vec(&record).map_err(io::Error::from)?, !folder.exists());
        let path = folder.join(format!("{}-{:016x}.{EXTENSION}", first.pid, xxhash_rust::xxh3::xxh3_64(&text)));
        let file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
        let file = file.and_then(|mut file| file.lock().and_then(|()| file.write_all(&text)).map(|()| file));
        Ok(Self { _locked: file.map_err(cannot("write", &path))?, path, is_folder_new })
    }

    pub fn remove(self) {
        _ = fs::remove_file(&self.path);
        _ = self.path.parent().filter(|_| self.is_folder_new).map(fs::remove_dir);
    }
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::from(error).during(format_args!("cannot {verb} {}", path.display()))
}

fn records(folder: &Path) -> Result<Vec<(PathBuf, Record)>> {
    let mut records = Vec::new();
    for path in folder::files(folder, EXTENSION).unwrap_or_default() {
        let is_attended = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
        let Some(text) = fs::read(&path).ok().filter(|text| !text.is_empty()) else { continue };
        let read = || {
            let value: serde_json::Value = serde_json::from_slice(&text)?;
            let version = value["version"].as_u64().unwrap_or(0);
            if version > VERSION {
                return Err(io::Error::other(format!("it has version {version}: use a newer regraft")));
            }
            Ok(serde_json::from_value(value)?)
        };
        let record = read().map_err(cannot("read", &path))?;
        records.push((path, Record { is_attended, ..record }));
    }
    Ok(records)
}

impl Record {
    /// The process on this machine that has the results now.
    fn holder(&self) -> Result<Option<i32>> {
        let request = FindHolder { family: self.family, first: self.first };
        if self.whereabouts.is_empty() { System::local().ask("cannot look for results", request) } else { Ok(None) }
    }

    fn loss(&self, path: &Path) -> Error {
        let message = format!(
            "the results that were left in {}{} are missing. Unless `detach` can collect them or took them to another \
             folder, they were lost when it ended or started another program. Remove {} to go on without them",
            self.first.pid,
            self.whereabouts,
            path.display()
        );
        Error::new(ErrorKind::Gone, message)
    }
}

/// An error for each set of results that was meant for these folders and may never come.
pub fn losses(folders: &[PathBuf]) -> Result<Vec<Error>> {
    let mut losses = Vec::new();
    for folder in folders {
        for (path, record) in records(folder)? {
            if record.is_attended {
                log::warn!("{} still has results, which regraft saves when it lets go of it", record.first.pid);
                continue;
            }
            match record.holder()? {
                Some(pid) => log::warn!("{pid} still has results; `regraft detach -p {pid}` collects them"),
                None => losses.push(record.loss(&path)),
            }
        }
    }
    Ok(losses)
}

/// Removes the records that a `detach` of `process` has fulfilled, and gives the losses. `sets` says how many sets of
/// results it collected of each family.
pub(super) fn conclude(folder: &Path, process: &Process, sets: &HashMap<FamilyId, usize>) -> Result<Vec<Error>> {
    let mut losses = Vec::new();
    for (path, record) in records(folder)?.into_iter().filter(|(_, record)| !record.is_attended) {
        let (collected, is_first) = (sets.get(&record.family).copied(), record.first == process.id());
        if collected.is_none() && !(is_first && record.whereabouts == process.system().whereabouts()) {
            continue;
        } else if collected.unwrap_or(0) < record.sets {
            let mappings = process.ask("read", ListMappings { process: record.first });
            if !mappings.is_ok_and(|mappings| stack_of(&mappings) == record.stack) {
                losses.push(record.loss(&path));
                continue;
            }
            log::warn!("an earlier regraft took results out of {process}, and may not have saved them");
        }
        _ = fs::remove_file(path);
    }
    Ok(losses)
}

/// Resets a folder, and forgets the results that were lost. Those that are still in a process would come in later, so
/// they are a reason to refuse. Gives the number of files that it reset.
pub fn reset(folder: &Path) -> Result<usize> {
    let records = records(folder)?;
    for (_, record) in &records {
        if let Some(pid) = if record.is_attended { Some(record.first.pid) } else { record.holder()? } {
            let cure = format!("first end the regraft that is attached to it, or run `regraft detach -p {pid}`");
            bail!(Busy, "cannot reset {}: {pid} still has results for it; {cure}", folder.display());
        }
    }
    let files = crate::store::reset::reset(folder)?;
    records.iter().try_for_each(|(path, _)| fs::remove_file(path).map_err(cannot("remove", path))).map(|()| files)
}
