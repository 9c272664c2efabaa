//! The flags and the printing that `regraft` and users' tools share. Nothing else in the library prints.

mod allocator;
mod attach;
pub mod components {
    pub use crate::engine::component_name::{check_all_match, is_chosen};
}
pub mod console;
pub mod copies;
pub mod detach;
pub mod hierarchy;
pub mod inputs;
pub mod interrupt;
pub mod launch;
mod logger;
mod observer;
mod phases;
pub mod place;
pub mod rewrite;
pub mod serve;
pub mod status;
pub mod target;
pub(crate) mod tool;
pub mod units;
mod view;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgMatches, ValueEnum};

pub use phases::Phases;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Wrong usage that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Parses a command line, has `obey` carry it out, reports a failure, and gives the exit status.
pub fn run(
    mut command: clap::Command,
    words: &[OsString],
    obey: &mut dyn FnMut(&ArgMatches, &mut Phases) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    let matches = match command.try_get_matches_from_mut(words) {
        Ok(matches) => matches,
        Err(refusal) => return status::of_refusal(&command, words, &refusal),
    };
    logger::install();
    // A write past the limit on file size should fail, so that the temporary file is removed.
    interrupt::disregard(libc::SIGXFSZ);
    regraft_injector::defer_during_pauses();
    allocator::tune();
    let phases = &mut Phases::start();
    let outcome = obey(&matches, phases);
    if innermost(&matches).get_flag("time") {
        phases.show();
    }
    outcome.unwrap_or_else(|error| status::of_error(&error))
}

/// The matches of the subcommand, if there is one.
fn innermost(matches: &ArgMatches) -> &ArgMatches {
    matches.subcommand().map_or(matches, |(_, matches)| matches)
}
