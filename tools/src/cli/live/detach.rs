//! `regraft detach`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use regraft_injector::requests::{CloseStrays, Detach, Detached, State};
use regraft_ir::stored::patch::Patch;

use super::attachment::warn_of_kept_pages;
use super::{Collector, check_writable, pending};
use crate::cli::place::{self, Failures, ProcessChoice};
use crate::console;
use crate::process::live::{Examination, Restoration};
use crate::store::folder;
use crate::text::numbers::grouped;
use crate::{Process, Tool};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Where results go [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Take all patches out of its descendants too, not only those that they share with it
    #[arg(long)]
    children: bool,
    #[command(flatten)]
    processes: ProcessChoice,
}

/// A user's tool then reports its own results.
pub fn run(arguments: &Arguments, tool: Option<&Tool<'_>>) -> Result<()> {
    let collector = Collector::new(arguments.data.clone().unwrap_or_else(folder::default), tool.is_some());
    let mut failures = Failures::default();
    let on_system = |system: crate::Result<_>| {
        let processes = arguments.processes.on(&system?)?;
        Ok(Vec::from_iter(processes.iter().map(|process| detach(process, arguments.children, &collector))))
    };
    let outcomes = place::in_parallel(arguments.processes.machines.all()?, on_system);
    let has_missed_some = outcomes.iter().any(Result::is_err);
    let outcomes = failures.keep(outcomes);
    failures.keep(has_missed_some.then(|| pending::check(std::slice::from_ref(&collector.folder))));
    let faults = failures.keep(outcomes.into_iter().flatten());
    failures.keep(faults.into_iter().flatten().map(Err::<(), _>));
    tool.map_or(Ok(()), |tool| collector.show(tool)).and(failures.into_result())
}

/// Gives what went wrong with single processes of the family.
fn detach(process: &Process, includes_descendants: bool, collector: &Collector) -> Result<Vec<anyhow::Error>> {
    let patches = Examination::of(process)?.patches;
    let records = |patch: &Option<Patch>| patch.as_ref().is_some_and(|patch| !patch.note.is_empty());
    // Results may also be in descendants alone.
    if patches.is_empty() || patches.iter().any(|(region, patch)| region.state == State::Applied && records(patch)) {
        check_writable(&collector.folder)?;
    }
    let Detached { processes, results } =
        process.ask("restore", Detach { process: process.id(), includes_descendants })?;
    let restoration = Restoration { first: process.clone(), processes };
    let mut faults: Vec<anyhow::Error> = restoration.failures().map(Into::into).collect();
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
    match process.ask("clean up", CloseStrays { process: process.id() }) {
        Err(error) if error.kind() != crate::ErrorKind::Gone => faults.push(error.into()),
        _ => {}
    }

    let own = restoration.restored().find(|member| member.process == process.id()).map_or(0, |member| member.patches);
    let others = restoration.restored().filter(|member| member.process != process.id()).count();
    let mut parts = Vec::new();
    match own {
        0 => parts.extend(is_clean.then(|| format!("{process} has no patch in it"))),
        1 => parts.push(format!("took a patch out of {process}")),
        _ => parts.push(format!("took {} patches out of {process}", grouped(own))),
    }
    parts.extend(
        (others != 0).then(|| format!("took the patches out of {} more of its family", grouped(others as u64))),
    );
    parts.extend(has_results.then(|| format!("the results are in {}", collector.folder.display())));
    if !parts.is_empty() {
        console::note(&parts.join("; "));
    }
    warn_of_kept_pages(&restoration);
    // Only a gate shares pages and has no note. Its regraft may have been killed with all the results.
    let had_gate = results.iter().any(|(_, _, note, _)| note.is_empty());
    if (has_results || had_gate) && restoration.processes.iter().any(|member| member.has_unloaded) {
        faults.push(anyhow!(
            "{process} or a relative has unloaded a patched library, so the results may lack calls of it"
        ));
    }
    Ok(faults)
}
