//! `regraft detach`.

use std::path::PathBuf;

use anyhow::Result;
use regraft_injector::requests::{CloseStrays, PatchId, Revert, State};
use regraft_ir::patch::Patch;

use super::{Collector, check_writable};
use crate::cli::place::{self, Failures, ProcessChoice};
use crate::console;
use crate::data::folder;
use crate::live::Examination;
use crate::view::numbers::grouped;
use crate::{Process, Tool};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Where results go [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    processes: ProcessChoice,
}

/// A user's tool then reports its own results.
pub fn run(arguments: &Arguments, tool: Option<&Tool<'_>>) -> Result<()> {
    let collector = Collector::new(arguments.data.clone().unwrap_or_else(folder::default));
    let mut failures = Failures::default();
    let on_system = |system: crate::Result<_>| {
        Ok(Vec::from_iter(arguments.processes.on(&system?)?.iter().map(|process| detach(process, &collector))))
    };
    let outcomes = failures.keep(place::in_parallel(arguments.processes.machines.all()?, on_system));
    failures.keep(outcomes.into_iter().flatten());
    tool.map_or(Ok(()), |tool| collector.show(tool)).and(failures.into_result())
}

fn detach(process: &Process, collector: &Collector) -> Result<()> {
    let (mut applied, mut has_results) = (0u64, false);
    let patches = Examination::of(process)?.patches;
    let records = |patch: &Option<Patch>| patch.as_ref().is_some_and(|patch| !patch.note.is_empty());
    if patches.iter().any(|(region, patch)| region.state == State::Applied && records(patch)) {
        check_writable(&collector.folder)?;
    }
    for (region, patch) in &patches {
        let id = PatchId { process: process.id(), start: region.start };
        let reverted = process.ask("restore", Revert(id));
        // A regraft that was killed may have taken the patch out, but not its results.
        if let Some(patch) = patch {
            has_results |= collector.collect(process, id, &patch.note, region.state == State::Applied)?;
        }
        reverted?;
        applied += u64::from(region.state == State::Applied);
    }
    process.ask("clean up", CloseStrays { process: process.id() })?;
    let results =
        if has_results { format!("; the results are in {}", collector.folder.display()) } else { String::new() };
    console::note(&match applied {
        0 => format!("{process} has no patch in it{results}"),
        1 => format!("took a patch out of {process}{results}"),
        _ => format!("took {} patches out of {process}{results}", grouped(applied)),
    });
    Ok(())
}
