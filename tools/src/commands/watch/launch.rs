//! Watching a command, whose streams and exit status pass through.

use anyhow::{Result, ensure};
use regraft::internal::cli::launch::{Foreground, LAUNCH_FAILED, in_our_place};
use regraft::internal::cli::status::NotStarted;
use regraft::internal::cli::{console, interrupt};
use regraft::live::ExitStatus;
use regraft::{Error, ErrorKind};

use super::{Arguments, Watcher};

pub fn run(arguments: &Arguments) -> Result<ExitStatus> {
    let (system, actions) = (arguments.processes.machines.one()?, arguments.actions.prepare()?);
    let command = Foreground::start(&system, in_our_place(&arguments.command), Vec::new(), false);
    let mut command = command.map_err(NotStarted::from)?;
    let process = command.process.clone();
    let watcher = Watcher::start(arguments, actions, &process).inspect_err(|_| _ = process.terminate(LAUNCH_FAILED))?;
    // The command goes on whatever becomes of the watch.
    let outcome = watcher.run(|| Ok(command.pass_on(interrupt::take()).map(|_| true)?)).inspect_err(console::error);
    let was_let_go = outcome.is_err_and(|error| error.downcast_ref().map(Error::kind) == Some(ErrorKind::Denied));
    loop {
        if let Some(status) = command.attend(interrupt::take(), command.turn())? {
            ensure!(!was_let_go, "the command was not watched to its end");
            return Ok(status);
        }
    }
}
