//! Exit statuses. A launched command's passes through, so ours are then those of `env`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Error, Result, anyhow};

use super::{UsageError, console, interrupt};
use crate::error::{self, ErrorKind};
use crate::process::live::ExitStatus;
use crate::process::session::foreground::LAUNCH_FAILED;

const WRONG_USAGE: u8 = 2;
const FINDING: u8 = 3;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// For a command that did its job.
pub fn of_search(fails_on_finding: bool) -> ExitCode {
    if fails_on_finding { FINDING.into() } else { ExitCode::SUCCESS }
}

/// Reports why a command could not do its job.
pub fn of_error(error: &Error) -> ExitCode {
    console::error(error);
    let kind = error.downcast_ref().map(error::Error::kind);
    if error.is::<UsageError>() || kind == Some(ErrorKind::Usage) { WRONG_USAGE.into() } else { ExitCode::FAILURE }
}

/// Prints what the parser made of a command line that is not to be run: help, the version or a complaint.
pub fn of_refusal(command: &clap::Command, words: &[OsString], refusal: &clap::Error) -> ExitCode {
    _ = refusal.print();
    let chosen = words.iter().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let command = chosen.and_then(|name| command.find_subcommand(name)).unwrap_or(command);
    let launches = command.get_positionals().any(clap::Arg::is_last_set) && words.iter().any(|word| word == "--");
    match (refusal.use_stderr(), launches) {
        (false, _) => ExitCode::SUCCESS,
        (true, false) => WRONG_USAGE.into(),
        (true, true) => LAUNCH_FAILED.into(),
    }
}

/// Why a command was not started.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct NotStarted(#[from] error::Error);

/// Ends as a launched command did, or reports why it could not be seen through.
pub fn of_launch(outcome: Result<ExitStatus>) -> ExitCode {
    let error = match outcome {
        Ok(ExitStatus::Exited(status)) => return ExitCode::from(status as u8),
        Ok(ExitStatus::Killed(signal)) => return interrupt::die_of(signal),
        Ok(ExitStatus::Unknown) => anyhow!("the command's exit status was lost"),
        Err(error) => error,
    };
    console::error(&error);
    ExitCode::from(match error.downcast_ref().map(|NotStarted(cause)| cause.kind()) {
        None | Some(ErrorKind::Link | ErrorKind::Gone) => LAUNCH_FAILED,
        Some(ErrorKind::NotFound) => NOT_FOUND,
        Some(_) => CANNOT_RUN,
    })
}
