//! `regraft count`.

use std::process::ExitCode;

use anyhow::Result;
use regraft_writer::CounterStore;

use super::live::launch::Needs;
use super::{Phases, target};
use crate::count::{Instrumented, Start, instrument, leave_uncountable};
use crate::data::folder;
use crate::live::Storage;
use crate::{Component, Tool};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Let all threads share one set of counters, with slower, atomic increments
    #[arg(long)]
    atomic_counters: bool,
    #[command(flatten)]
    target: target::Arguments,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let tool = Tool::new(|program| {
        program.move_procedures();
        program.components().for_each(|component| add_counters(component, arguments.atomic_counters));
        Ok(())
    });
    arguments.target.run_with(&tool.name("count"), Needs { libraries: false, storage: Storage::Folder }, phases)
}

fn add_counters(component: Component<'_>, force_atomic: bool) {
    let (build, setup) = (component.build(), &component.program().setup);
    let start = if setup.is_running { Start::Anywhere } else { Start::AtEntries };
    let unit = &mut *component.unit_mut();
    while leave_uncountable(&mut unit.input.component, &unit.chosen, start) {
        (setup.settle)(&mut unit.input);
    }
    let Instrumented { counters, description } = instrument(&mut unit.input.component, &unit.chosen, build, start);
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
