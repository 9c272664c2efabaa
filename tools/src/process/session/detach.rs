//! Taking out the patches that an earlier regraft left in processes, and collecting their results.

use std::collections::HashMap;
use std::path::Path;

use regraft_injector::requests::{CloseStrays, Detach, Detached, State};
use regraft_ir::stored::patch::Patch;

use super::collector::{Collector, check_writable};
use super::pending;
use super::targets::in_parallel;
use crate::error::{Error, ErrorKind, Result};
use crate::process::live::{Examination, Process, Restoration};
use crate::store::results::Results;
use crate::text::numbers::grouped;

pub(crate) struct Options<'a> {
    pub folder: &'a Path,
    /// All patches of descendants are taken out, not only those that they share with a named process.
    pub includes_descendants: bool,
    pub returns_results: bool,
}

/// `machines` has the named processes of each machine. Gives the results, and all that went wrong.
pub(crate) fn run(machines: Vec<Vec<Process>>, options: &Options<'_>) -> (Results, Vec<Error>) {
    let collector = Collector::new(options.folder.to_owned(), options.returns_results);
    let detach = |process| detach(&process, options.includes_descendants, &collector).unwrap_or_else(|it| vec![it]);
    let faults = in_parallel(machines, |processes| Vec::from_iter(processes.into_iter().flat_map(detach)));
    (collector.into_results(), faults.concat())
}

/// Gives what went wrong with single processes of the family.
fn detach(process: &Process, includes_descendants: bool, collector: &Collector) -> Result<Vec<Error>> {
    let patches = Examination::of(process)?.patches;
    let records = |patch: &Option<Patch>| patch.as_ref().is_some_and(|patch| !patch.note.is_empty());
    // Results may also be in descendants alone.
    if patches.is_empty() || patches.iter().any(|(region, patch)| region.state == State::Applied && records(patch)) {
        check_writable(&collector.folder)?;
    }
    let Detached { processes, results } =
        process.ask("restore", Detach { process: process.id(), includes_descendants })?;
    let restoration = Restoration { first: process.clone(), processes };
    let mut faults: Vec<Error> = restoration.failures().collect();
    let is_clean = faults.is_empty();
    let (mut has_results, mut sets) = (false, HashMap::new());
    // A regraft that was killed may have taken a patch out, but not its results.
    for (id, family, note, was_applied) in &results {
        *sets.entry(*family).or_default() += usize::from(!note.is_empty());
        match collector.collect(process, *id, note, *was_applied) {
            Ok(is_saved) => has_results |= is_saved,
            Err(error) => faults.push(error),
        }
    }
    faults.extend(pending::conclude(&collector.folder, process, &sets).unwrap_or_else(|error| vec![error]));
    let strays = process.ask("clean up", CloseStrays { process: process.id() });
    faults.extend(strays.err().filter(|error| error.kind() != ErrorKind::Gone));

    let own = restoration.restored().find(|member| member.process == process.id()).map_or(0, |member| member.patches);
    let others = restoration.restored().filter(|member| member.process != process.id()).count();
    let parts = [
        (own == 0 && is_clean).then(|| format!("{process} has no patch in it")),
        (own == 1).then(|| format!("took a patch out of {process}")),
        (own > 1).then(|| format!("took {} patches out of {process}", grouped(own))),
        (others != 0).then(|| format!("took the patches out of {} more of its family", grouped(others as u64))),
        has_results.then(|| format!("the results are in {}", collector.folder.display())),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    if !parts.is_empty() {
        log::info!("{}", parts.join("; "));
    }
    restoration.warn_of_kept_pages();
    // Only a gate shares pages and has no note. Its regraft may have been killed with all the results.
    let had_gate = results.iter().any(|(_, _, note, _)| note.is_empty());
    if (has_results || had_gate) && restoration.processes.iter().any(|member| member.has_unloaded) {
        let loss =
            "or a relative has unloaded a patched library or discarded patched pages, so the results may lack calls";
        faults.push(Error::new(ErrorKind::Changed, format!("{process} {loss}")));
    }
    Ok(faults)
}
