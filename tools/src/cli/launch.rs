//! The target `-- COMMAND`.

use std::ffi::OsString;
use std::io;

use anyhow::Result;

use super::phases::Terminal;
use super::status::NotStarted;
use super::{interrupt, tool};
use crate::process::live::{ExitStatus, System};
use crate::process::session::foreground::Command;
pub use crate::process::session::foreground::{Foreground, LAUNCH_FAILED};
use crate::process::session::{Job, launch};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Launched commands")]
pub struct Arguments {
    /// Launch this command, with the probes in place before it runs
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["files", "pid", "process_name"])]
    pub command: Vec<OsString>,
    /// Probe the command's descendants that run a program with a matching name; may repeat
    #[arg(long, value_name = "GLOB", requires = "command", conflicts_with_all = ["files", "pid", "process_name"])]
    child: Vec<String>,
}

impl Arguments {
    pub(super) fn run(&self, job: &Job<'_>, system: &System, terminal: &Terminal<'_>) -> Result<ExitStatus> {
        let command = launch::start(job, system, in_our_place(&self.command)).map_err(NotStarted::from)?;
        let (status, results) = launch::follow(job, command, &self.child)?;
        tool::show_own(job.tool, results).and(terminal.outcome()).map(|()| status)
    }
}

/// A command with our standard streams. From now on, requests to end are caught, to be passed on to it.
pub fn in_our_place(words: &[OsString]) -> Command {
    interrupt::catch_for_command();
    Command {
        words: words.to_vec(),
        input: Box::new(io::stdin()),
        outputs: [Box::new(io::stdout()), Box::new(io::stderr())],
    }
}
