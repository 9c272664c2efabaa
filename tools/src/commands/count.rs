//! `regraft count`.

use std::process::ExitCode;

use anyhow::Result;

use super::{Phases, target};
use crate::ready::count;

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
    arguments.target.record(count::tool(arguments.atomic_counters, arguments.lse), phases)
}
