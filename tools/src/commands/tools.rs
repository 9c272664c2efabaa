//! The commands that apply a ready tool.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use regraft::internal::folders_or_default;
use regraft::{Error, ErrorKind, Tool};

use super::{Phases, inputs, rewrite, target, units};
use crate::ready::{Recorded, count, cover, optimize, trace};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lift and move all code, with no probes
    Rewrite {
        #[command(flatten)]
        files: rewrite::Files,
        #[command(flatten)]
        inputs: inputs::Arguments,
    },
    /// Count how often each block runs, in a file, a command or a process
    #[command(override_usage = target::usage("regraft count"))]
    Count {
        /// Let all threads share one set of counters, with slower, atomic increments
        #[arg(long)]
        atomic_counters: bool,
        /// On AArch64, count with LSE atomics, which need ARMv8.1
        #[arg(long)]
        lse: bool,
        #[command(flatten)]
        target: target::Arguments,
    },
    /// Record which blocks run
    #[command(override_usage = target::usage("regraft cover"))]
    Cover(target::Arguments),
    /// Record calls and returns, with their times
    #[command(override_usage = target::usage("regraft trace"))]
    Trace {
        /// Record the first N integer or pointer arguments of each call
        #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=6))]
        arguments: u8,
        /// Record each call's integer or pointer result
        #[arg(long)]
        results: bool,
        /// The most that each component's trace may hold, up to 1G; a call takes 16 to 32 bytes
        #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_limit)]
        size_limit: u64,
        #[command(flatten)]
        target: target::Arguments,
    },
    /// Lay a file's code out by its counts, so that it runs faster
    Optimize {
        #[command(flatten)]
        files: rewrite::Files,
        /// A folder with what `count` recorded for these files; may repeat [default: $REGRAFT_DATA, else ./regraft.data]
        #[arg(long, value_name = "DIR")]
        data: Vec<PathBuf>,
        #[command(flatten)]
        inputs: inputs::Arguments,
    },
}

fn parse_limit(text: &str) -> Result<u64, String> {
    let is_allowed = |size: &u64| (64 << 10..=1 << 30).contains(size);
    Some(units::size(text)?).filter(is_allowed).ok_or_else(|| "a trace holds from 64 KiB to 1 GiB".to_owned())
}

pub fn run(command: Command, phases: &mut Phases) -> Result<ExitCode> {
    match command {
        Command::Count { atomic_counters, lse, target } => target.record(count::tool(atomic_counters, lse), phases),
        Command::Cover(target) => target.record(cover::tool(), phases),
        Command::Trace { arguments, results, size_limit, target } => {
            let options = trace::Options { arguments: arguments.into(), records_results: results, limit: size_limit };
            target.record(trace::tool(options), phases)
        }
        Command::Rewrite { files, inputs } => {
            let tool = Tool::new(|program| {
                program.move_procedures();
                Ok(())
            });
            files.rewrite(&inputs, &tool.read_only_chosen(), None, phases).map(|()| ExitCode::SUCCESS)
        }
        Command::Optimize { files, data, inputs } => {
            let recorded = phases.time("read counts", || Recorded::read(&folders_or_default(&data)))?;
            let tool = Tool::new(|program| {
                program.components().try_for_each(|component| {
                    let counts = recorded.profile_of(component.file_hash(), &component.path(), false);
                    optimize::lay_out(component, counts.map_err(|error| Error::new(ErrorKind::NotFound, error))?)
                })
            });
            files.rewrite(&inputs, &tool, None, phases).map(|()| ExitCode::SUCCESS)
        }
    }
}
