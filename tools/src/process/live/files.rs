//! The files of loaded components, each fetched once.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use regraft_injector::requests::{FetchFile, LARGEST_FILE, Source};
use regraft_reader::FileBytes;
use xxhash_rust::xxh3::xxh3_128;

use super::{LoadedComponent, Process};
use crate::error::{Error, ErrorKind, Result, bail};

/// Its name holds the version of what is in it.
const CACHE_FOLDER: &str = "components-1";

/// A build id with the file's identity, since a file can be stripped or patched and keep its id.
type Key = (Vec<u8>, (u32, u32), u64);

pub struct Files {
    fetched: Mutex<HashMap<Key, FileBytes>>,
    copies: Mutex<Vec<LocalCopy>>,
    /// Each far system has its own folder, so that none can plant code for another.
    cache: Option<PathBuf>,
}

/// A file that the user named, to read in place of a component's own.
struct LocalCopy {
    path: PathBuf,
    build_id: Vec<u8>,
    bytes: FileBytes,
}

impl LocalCopy {
    fn is_of(&self, component: &LoadedComponent) -> bool {
        self.build_id == component.0.build_id
            && (!self.build_id.is_empty() || self.path.file_name() == component.path().file_name())
    }
}

impl Process {
    /// Fails if a local copy is of none of these components.
    pub(crate) fn check_local_copies(&self, components: &[LoadedComponent]) -> Result<()> {
        let copies = self.system().files().copies();
        match copies.iter().find(|copy| !components.iter().any(|component| copy.is_of(component))) {
            Some(unused) => bail!(Read, "{} is another build than any that {self} has loaded", unused.path.display()),
            None => Ok(()),
        }
    }
}

impl Files {
    pub fn new(far_system: Option<&str>) -> Self {
        let from = |variable, below| {
            Some(Path::new(&std::env::var_os(variable)?).join(below)).filter(|path| path.is_absolute())
        };
        let home = from("XDG_CACHE_HOME", "regraft").or_else(|| from("HOME", ".cache/regraft"));
        let cache = far_system.zip(home).map(|(name, home)| home.join(CACHE_FOLDER).join(digest(name.as_bytes())));
        Self { fetched: Mutex::default(), copies: Mutex::default(), cache }
    }

    fn copies(&self) -> MutexGuard<'_, Vec<LocalCopy>> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_copy(&self, path: &Path) -> Result<()> {
        let (bytes, build_id) =
            regraft_reader::open_with_build_id(path).map_err(|error| Error::wrap(ErrorKind::Read, error))?;
        self.copies().push(LocalCopy { path: path.into(), build_id, bytes });
        Ok(())
    }

    pub fn of(&self, process: &Process, component: &LoadedComponent) -> Result<FileBytes> {
        if let Some(copy) = self.copies().iter().find(|copy| copy.is_of(component)) {
            return Ok(copy.bytes.clone());
        }
        let loaded = &component.0;
        let key = (loaded.build_id.clone(), loaded.first.device, loaded.first.inode);
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = fetched.get(&key) {
            return Ok(bytes.clone());
        }
        let name = component.build_id().map(|id| format!("{}-{}", digest(id), loaded.first.inode));
        let path = self.cache.as_ref().zip(name).map(|(folder, name)| folder.join(name));
        let bytes = FileBytes::from(match path.as_ref().and_then(|path| fs::read(path).ok()) {
            Some(bytes) => bytes,
            None => match fetch(process, component)? {
                // What came from memory holds that process's own data.
                (bytes, Source::Memory) => return Ok(bytes.into()),
                (bytes, Source::File) => {
                    _ = path.map(|path| keep(&path, &bytes));
                    bytes
                }
            },
        });
        // A new build often gets the old one's inode.
        fetched.extend(component.build_id().map(|_| (key, bytes.clone())));
        Ok(bytes)
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

fn fetch(process: &Process, component: &LoadedComponent) -> Result<(Vec<u8>, Source)> {
    log::debug!("fetching {} of {process}, which is in no cache or local copy", component.path().display());
    let mut bytes = Vec::new();
    let request = FetchFile { process: process.id(), component: component.0.clone() };
    let source = process.system().injector().stream(request, &mut |piece| {
        if (bytes.len() + piece.len()) as u64 > LARGEST_FILE {
            return Err(regraft_injector::Error::new(regraft_injector::ErrorKind::Other, "it has more than 2 GiB"));
        }
        bytes.extend_from_slice(piece);
        Ok(())
    });
    let attempt = || format!("cannot read {} of {process}", component.path().display());
    Ok((bytes, source.map_err(|error| Error::of_injector(error).during(attempt()))?))
}

fn keep(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
