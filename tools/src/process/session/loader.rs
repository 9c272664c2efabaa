//! What a launch needs to know of the dynamic loader, and of the hook that makes it stop for us.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regraft_injector::ProcessAddress;
use regraft_injector::requests::Hooks;
use regraft_reader::process_traits_of_library;
use wildmatch::WildMatch;

use crate::error::{ErrorKind, Result};
use crate::process::live::{Examination, LoadedComponent, Process};

/// The hook makes system calls, so it must go before any component that may install a seccomp filter has run.
#[derive(Default)]
pub struct FilterGuard {
    /// The bytes that the hooks have overwritten.
    displaced: HashMap<ProcessAddress, Vec<u8>>,
    /// Whether a file, by its path and inode, may install a filter.
    may_filter: HashMap<(PathBuf, u64), bool>,
}

impl FilterGuard {
    pub fn remember(&mut self, hooks: &Hooks) {
        self.displaced.extend([hooks.stop_watching.clone()]);
    }

    /// Gives the name of the component for whose sake it took the hook out.
    pub fn unhook_if_needed(&mut self, examination: &Examination) -> Result<Option<String>> {
        let Examination { process, components, .. } = examination;
        let Some(component) = components.iter().find(|it| {
            let examine = || process.file_of(it).is_ok_and(|file| process_traits_of_library(file).filters_system_calls);
            *self.may_filter.entry((it.path().into(), it.0.first.inode)).or_insert_with(examine)
        }) else {
            return Ok(None);
        };
        let hook = export(process, components, "_dl_debug_state")?;
        if let Some((&place, bytes)) = self.displaced.iter().find(|(place, _)| (hook..hook + 16).contains(place)) {
            process.write(place, bytes)?;
        }
        Ok(Some(component.name().into_owned()))
    }
}

/// An export of the loader that is among these components.
pub fn export(process: &Process, components: &[LoadedComponent], name: &str) -> Result<ProcessAddress> {
    process.export_among(&Vec::from_iter(components.iter().filter(|it| it.is_loader()).cloned()), name)
}

/// glibc's loader calls its hook before it changes the list of libraries as well as after.
pub fn is_loading(process: &Process, components: &[LoadedComponent]) -> Result<bool> {
    const STATE_OFFSET: u64 = 24;
    match export(process, components, "_r_debug") {
        Ok(record) => Ok(process.read(record + STATE_OFFSET, 4)? != [0; 4]),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// The base name of the program that a process is about to load, if its own `names` are those of a loader.
pub fn program_behind(process: &Process, names: &[String]) -> Option<String> {
    names.iter().find(|name| name.starts_with("ld") && name.contains(".so"))?;
    let all = process.system().processes().ok()?;
    program_among(all.iter().find(|other| other.pid() == process.pid())?.arguments())
}

/// `words` are the command line of glibc's or musl's loader.
fn program_among(words: &[String]) -> Option<String> {
    const WITH_VALUE: [&str; 7] =
        ["library-path", "preload", "argv0", "audit", "inhibit-rpath", "glibc-hwcaps-prepend", "glibc-hwcaps-mask"];
    let mut words = words.iter().skip(1);
    loop {
        let word = words.next()?;
        match word.strip_prefix("--") {
            None => return Some(Path::new(word).file_name()?.to_string_lossy().into_owned()),
            Some("list" | "verify") => return None,
            Some(option) if WITH_VALUE.contains(&option) => _ = words.next(),
            Some(_) => {}
        }
    }
}

/// False only if nothing that a process has loaded could load a component that a pattern of `--component` matches.
pub fn may_load(examination: &Examination, pattern: &str) -> bool {
    // glibc loads these by itself, as well as its modules for name services and character sets.
    const OF_THE_C_LIBRARY: [&str; 2] = ["libgcc_s.so.1", "libidn2.so.0"];
    // Each with the end of its name in a string table. `dlsym` can find the others.
    const LOADING_FUNCTIONS: [&[u8]; 4] = [b"dlopen\0", b"dlmopen\0", b"dlsym\0", b"dlvsym\0"];
    let may_be_module =
        pattern.starts_with("libnss_") || !pattern.starts_with(|first: char| first.is_ascii_lowercase());
    let is_wanted = |name: &&str| name.starts_with(pattern) || WildMatch::new(pattern).matches(name);
    let loads = |component: &LoadedComponent| {
        let Ok(file) = examination.process.file_of(component) else { return true };
        let tables = regraft_reader::DynamicTables::parse(&file);
        let is_c_library = component.is_loader() || tables.is_some_and(|it| it.definition("dlopen").is_some());
        !is_c_library && LOADING_FUNCTIONS.iter().any(|name| memchr::memmem::find(&file, name).is_some())
    };
    may_be_module || OF_THE_C_LIBRARY.iter().any(is_wanted) || examination.components.iter().any(loads)
}
