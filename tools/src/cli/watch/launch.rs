//! Watching a command, whose streams and exit status pass through.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use regraft_injector::requests::{Signal, Spawn, Streams};

use super::{Arguments, TURN, Vigil};
use crate::cli::live::launch::{CANNOT_RUN, NOT_FOUND, OUR_FAILURE};
use crate::cli::live::relay::Relay;
use crate::cli::{console, interrupt};
use crate::{ErrorKind, ExitStatus, Process};

pub fn run(arguments: &Arguments) -> ExitCode {
    let (error, status) = match launch(arguments) {
        Ok(ExitStatus::Exited(status)) => return ExitCode::from(status as u8),
        Ok(ExitStatus::Killed(signal)) => return interrupt::die_of(signal),
        Ok(ExitStatus::Unknown) => (anyhow!("the command's exit status was lost"), OUR_FAILURE),
        Err(failure) => failure,
    };
    console::error(&error);
    ExitCode::from(status)
}

fn launch(arguments: &Arguments) -> Result<ExitStatus, (Error, u8)> {
    let ours = |error| (error, OUR_FAILURE);
    let (system, actions) =
        (arguments.processes.machines.one().map_err(ours)?, arguments.actions.prepare().map_err(ours)?);
    let streams = if system.name().is_some() { Streams::Relayed } else { Streams::Inherited };
    interrupt::catch_for_command();
    let started = system.start(Spawn { words: arguments.command.clone(), streams, ..Spawn::default() }, false);
    let process = started.map_err(|error| match error.kind() {
        ErrorKind::NotFound => (error.into(), NOT_FOUND),
        ErrorKind::Link => ours(error.into()),
        _ => (error.into(), CANNOT_RUN),
    })?;
    let vigil =
        Vigil::start(arguments, actions, &process).inspect_err(|_| _ = process.terminate(OUR_FAILURE)).map_err(ours)?;
    let mut relay = system.name().map(|_| Relay::new(&process));
    // The command goes on whatever becomes of the watch.
    if let Err(error) = vigil.keep(|| attend(&process, &mut relay).map(|_| true)) {
        console::error(&error);
    }
    loop {
        let status =
            process.wait_for(if relay.is_some() { Duration::ZERO } else { TURN }).map_err(|it| ours(it.into()))?;
        // What is left in its pipes comes after its end.
        if let (true, Some(status)) = (attend(&process, &mut relay).map_err(ours)?, status) {
            return Ok(status);
        }
    }
}

/// Passes on streams and signals, and says whether the command had no output.
fn attend(process: &Process, relay: &mut Option<Relay>) -> Result<bool> {
    // The terminal has sent Ctrl-C to a command on this machine already.
    if let Some(signal) = interrupt::take().filter(|&signal| signal != libc::SIGINT || relay.is_some()) {
        _ = process.ask("signal", Signal { root: process.id(), signal });
    }
    relay.as_mut().map_or(Ok(true), Relay::turn)
}
