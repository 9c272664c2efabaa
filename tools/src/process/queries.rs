//! What regraft's own commands ask of systems, processes and snapshots, beyond the public API.

use std::ops::Range;
use std::path::Path;

use regraft_injector::ProcessAddress;
use regraft_injector::requests::ListPatched;
use regraft_reader::{Input, ReadOptions};

use super::live::{Examination, LoadedComponent, Process, System};
use super::reflect::Snapshot;
use crate::engine::component_name::check_all_match;
use crate::error::{Error, Result, bail};

/// `None` for this machine.
pub fn host_name(system: &System) -> Option<&str> {
    system.name()
}

/// The ids of the processes that have a patch. An older regraft on a far machine ends the link at this request.
pub fn patched_processes(system: &System) -> Result<Vec<i32>> {
    system.injector().ask_last(ListPatched).map_err(Error::of_injector)
}

/// An export with this name, or else a symbol of the program, or else of any library. For an ifunc, it is the
/// implementation that the process uses.
pub fn procedure_named(process: &Process, name: &str) -> Result<ProcessAddress> {
    let components = process.components()?;
    if let Ok(exported) = process.export_among(&components, name) {
        return Ok(exported);
    }
    let in_symbols = |component: &LoadedComponent| {
        let found = process.file_of(component).map(|file| regraft_reader::find_procedures(file, name));
        let in_process = |(address, is_resolver)| (component.address_of(address), is_resolver);
        Vec::from_iter(found.unwrap_or_default().into_iter().map(in_process))
    };
    let mut found = components.first().map(in_symbols).unwrap_or_default();
    if found.is_empty() {
        found.extend(components.iter().skip(1).flat_map(in_symbols));
    }
    match found[..] {
        [] => Err(Error::not_found(format!("the copy has no procedure named {name}"))),
        [(resolver, true)] => process.resolve(resolver),
        [(only, false)] => Ok(only),
        _ => {
            let addresses = Vec::from_iter(found.iter().map(|(address, _)| format!("{:#x}", address.0))).join(", ");
            bail!(Ambiguous, "the copy has several procedures named {name}; call one of {addresses}")
        }
    }
}

/// The kernel's name for the first thread.
pub fn program_name(snapshot: &Snapshot) -> &[u8] {
    snapshot.state().threads.first().map_or(&[], |thread| &thread.name)
}

/// The most bytes of memory that a dump would hold.
pub fn dump_size(snapshot: &Snapshot) -> u64 {
    snapshot.state().regions.iter().map(|region| region.saved_bytes()).sum()
}

/// Reads many parts in one round trip, up to the first that fails. Each must lie within a page.
pub fn read_parts(snapshot: &Snapshot, parts: &[Range<ProcessAddress>]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    _ = snapshot.each_piece(parts, &mut |_, bytes| {
        all.push(bytes.to_vec());
        Ok(())
    });
    all
}

/// Whether a file that the process had mapped can still be read.
pub fn has_file(snapshot: &Snapshot, path: &Path) -> bool {
    snapshot.state().regions.iter().any(|it| it.mapping.path() == path && snapshot.size_in_file(it).is_some())
}

/// The components that the patterns of `--component` choose, with their code as it is in memory.
pub fn read_components(process: &Process, patterns: &[String], options: &ReadOptions) -> Result<Vec<Input>> {
    let examination = Examination::of(process)?;
    examination.check_main_is_known()?;
    process.check_local_copies(&examination.components)?;
    check_all_match(patterns, examination.components.iter().map(LoadedComponent::path))?;
    let chosen = examination.components.iter().filter(|component| component.is_chosen_by(patterns));
    chosen.map(|component| examination.read(component, options)).collect()
}
