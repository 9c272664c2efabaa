//! The flags and the printing that `regraft` and users' tools share. Nothing else in the library prints.

mod attach;
pub mod console;
pub mod copies;
pub mod detach;
pub mod hierarchy;
pub mod inputs;
pub mod interrupt;
pub mod launch;
mod phases;
pub mod place;
pub mod rewrite;
pub mod serve;
pub mod status;
pub mod target;
pub(crate) mod tool;
pub mod units;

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
    console::install_logger();
    // A write past the limit on file size should fail, so that the temporary file is removed.
    interrupt::disregard(libc::SIGXFSZ);
    regraft_injector::defer_during_pauses();
    #[cfg(target_env = "gnu")]
    tune_allocator();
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

/// Sets glibc's allocator for millions of small blocks that last, among large ones that do not.
/// Together the settings save a twentieth of the time and of the peak memory on a large program.
#[cfg(target_env = "gnu")]
fn tune_allocator() {
    const SETTINGS: [(libc::c_int, libc::c_int); 4] = [
        // Otherwise it rises with each large block that is freed, and later ones leave holes in the heap.
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TOP_PAD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
        (libc::M_MXFAST, 0),
    ];
    for (setting, value) in SETTINGS {
        // SAFETY: any thread may call it at any time, and it refuses a value that it cannot use.
        unsafe { libc::mallopt(setting, value) };
    }
}
