//! Watching a command, whose streams and exit status pass through.

use std::time::Duration;

use anyhow::{Result, ensure};
use regraft_injector::requests::{Spawn, Streams};

use super::{Arguments, TURN, Vigil};
use crate::cli::live::relay::Relay;
use crate::cli::status::{LAUNCH_FAILED, NotStarted};
use crate::cli::{console, interrupt};
use crate::{Error, ErrorKind, ExitStatus, Process};

pub fn run(arguments: &Arguments) -> Result<ExitStatus> {
    let (system, actions) = (arguments.processes.machines.one()?, arguments.actions.prepare()?);
    let streams = if system.name().is_some() { Streams::Relayed } else { Streams::Inherited };
    interrupt::catch_for_command();
    let spawn = Spawn { words: arguments.command.clone(), streams, ..Spawn::default() };
    let process = system.start(spawn, false).map_err(NotStarted::from)?;
    let vigil = Vigil::start(arguments, actions, &process).inspect_err(|_| _ = process.terminate(LAUNCH_FAILED))?;
    let mut relay = system.name().map(|_| Relay::new(&process));
    // The command goes on whatever becomes of the watch.
    let outcome = vigil.keep(|| attend(&process, &mut relay).map(|_| true)).inspect_err(console::error);
    let was_let_go = outcome.is_err_and(|error| error.downcast_ref().map(Error::kind) == Some(ErrorKind::Denied));
    loop {
        let status = process.wait_for(if relay.is_some() { Duration::ZERO } else { TURN })?;
        // What is left in its pipes comes after its end.
        if let (true, Some(status)) = (attend(&process, &mut relay)?, status) {
            ensure!(!was_let_go, "the command was not watched to its end");
            return Ok(status);
        }
    }
}

/// Passes on streams and signals, and says whether the command had no output.
fn attend(process: &Process, relay: &mut Option<Relay>) -> Result<bool> {
    interrupt::pass_on(process);
    relay.as_mut().map_or(Ok(true), Relay::turn)
}
