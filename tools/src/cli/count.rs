//! `regraft count`.

use std::process::ExitCode;

use anyhow::Result;
use regraft_writer::CounterStore;

use super::{Phases, target};
use crate::count::{self, Instrumented, Start, instrument, leave_uncountable};
use crate::data::folder;
use crate::data::lines::BlockLines;
use crate::{Component, Tool};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Let all threads share one set of counters, with slower, atomic increments
    #[arg(long)]
    atomic_counters: bool,
    /// On AArch64, count with LSE atomics, which need ARMv8.1
    #[arg(long)]
    lse: bool,
    #[command(flatten)]
    target: target::Arguments,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let tool = Tool::new(|program| {
        program.move_procedures();
        program.components().for_each(|component| add_counters(component, arguments));
        Ok(())
    });
    arguments.target.record(tool.name(count::NAME), phases)
}

fn add_counters(component: Component<'_>, &Arguments { atomic_counters: force_atomic, lse, .. }: &Arguments) {
    let (build, lines, setup) = (component.file_hash(), BlockLines::of(component), &component.program().setup);
    let start = if setup.is_running { Start::Anywhere } else { Start::AtEntries };
    let unit = &mut *component.unit_mut();
    unit.input.component.has_lse |= lse;
    while leave_uncountable(&mut unit.input.component, &unit.chosen, start) {
        (setup.settle)(&mut unit.input);
    }
    let Instrumented { counters, description } =
        instrument(&mut unit.input.component, &unit.chosen, build, start, &lines);
    let file_name = folder::counter_file_name(&unit.input.component.path, &description, force_atomic);
    unit.store = Some(CounterStore {
        file_name,
        folder: setup.folder.clone(),
        counters,
        description,
        force_atomic,
        log_size: 0,
    });
}
