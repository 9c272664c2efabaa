//! `regraft count`.

use std::process::ExitCode;

use anyhow::Result;

use super::{Phases, target};
use crate::Tool;
use crate::engine::count;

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
        program.count_blocks();
        if arguments.atomic_counters {
            program.use_atomic_counters();
        }
        if arguments.lse {
            program.use_lse();
        }
        Ok(())
    });
    arguments.target.record(tool.name(count::NAME).keeping_to_chosen(), phases)
}
