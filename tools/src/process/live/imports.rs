//! Finding an added import in a process, which loads its library if need be.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use regraft_ir::AddedImport;
use regraft_reader::split_version;

use super::{LoadedComponent, Process, ProcessAddress, Protection};
use crate::error::{Result, bail, ensure};

pub(super) fn provides(component: &LoadedComponent, import: &AddedImport) -> bool {
    let path = Path::new(&*import.library);
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    // The name that is asked for is often a link to one with a longer version.
    let name = component.name();
    let has_name = name.strip_prefix(&*wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    // A process can have only one C library.
    if !import.library.contains('/') || name.starts_with("libc.so") || component.is_loader() {
        return wanted.is_empty() || has_name || crate::engine::component_name::matches(&wanted, component.path());
    }
    // A path means the file that is there now.
    let is_there = component.path() == path || path.canonicalize().is_ok_and(|real| real == component.path());
    !component.0.first.is_deleted && if path.is_absolute() { is_there } else { has_name }
}

pub(super) fn find_import(process: &Process, import: &AddedImport) -> Result<ProcessAddress> {
    let loaded: Vec<_> = process.components()?.into_iter().filter(|component| provides(component, import)).collect();
    if !loaded.is_empty() {
        return process.export_among(&loaded, &import.name);
    }
    let (handle, (name, version)) = (process.load_library(&import.library)?, split_version(&import.name));
    let address = process.with_text(name, |name| match version {
        Some(version) => {
            process.with_text(version, |version| process.call(process.export("dlvsym")?, &[handle, name.0, version.0]))
        }
        None => process.call(process.export("dlsym")?, &[handle, name.0]),
    })?;
    ensure!(address != 0, NotFound, "{} does not export {}", import.library, import.name);
    Ok(ProcessAddress(address))
}

/// Another spelling of a path. Given one that it has seen before, `dlopen` would return the old library, even if the
/// file has been replaced since.
fn spelled_anew(path: &str) -> String {
    let Some((folder, name)) = path.rsplit_once('/') else { return path.to_owned() };
    let random = RandomState::new().hash_one(path);
    let steps = String::from_iter((0..24).map(|bit| if random >> bit & 1 == 0 { "/" } else { "./" }));
    format!("{folder}/{steps}{name}")
}

impl Process {
    /// Has the process's own `dlopen` load a library, and gives the handle. The path is one of the process's machine.
    fn load_library(&self, path: &str) -> Result<u64> {
        let open = |path: ProcessAddress| self.call(self.export("dlopen")?, &[path.0, libc::RTLD_NOW as u64]);
        let handle = self.with_text(&spelled_anew(path), open)?;
        if handle == 0 {
            bail!(NotFound, "{self} cannot load {path}: it and what it needs must be readable by that process");
        }
        Ok(handle)
    }

    fn with_text<T>(&self, text: &str, work: impl FnOnce(ProcessAddress) -> Result<T>) -> Result<T> {
        let pages = self.allocate(text.len() as u64 + 1, Protection::Read)?;
        let outcome = self.write(pages.address(), text.as_bytes()).and_then(|()| work(pages.address()));
        self.free(pages).and(outcome)
    }
}
