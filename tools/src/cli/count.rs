//! `regraft count`.

use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use regraft_writer::CounterStore;
use xxhash_rust::xxh3::xxh3_64;

use super::{Phases, rewrite};
use crate::count::{Instrumented, instrument, leave_uncountable};
use crate::data::folder;
use crate::view::numbers::quantity;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Where the output counts, unless $REGRAFT_DATA is set when it runs [default: ./regraft.data, when it runs]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Let all threads share one set of counters, with slower, atomic increments
    #[arg(long)]
    atomic_counters: bool,
    #[command(flatten)]
    rewrite: rewrite::Arguments,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let folder = arguments.data.as_ref().map(path::absolute).transpose().context("cannot resolve --data")?;
    let force_atomic = arguments.atomic_counters;
    rewrite::run(&arguments.rewrite, phases, |input, chosen, phases| {
        phases.run("place counters", || {
            let (build, component) = (xxh3_64(&input.bytes), &mut input.component);
            while leave_uncountable(component, chosen) {
                regraft_writer::settle(component, &input.bytes);
            }
            let Instrumented { counters, description } = instrument(component, chosen, build);
            let file_name = folder::counter_file_name(&component.path, &description, force_atomic);
            let store =
                CounterStore { file_name, folder: folder.clone(), counters, description, force_atomic, log_size: 0 };
            regraft_writer::add_counters(component, store);
            Some(format!("with {}", quantity(counters as usize, "counter")))
        })
    })
}
