//! A launched command that stands in for us: it gets our streams and our signals, even on another machine.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use regraft_injector::requests::{self, Signal, Spawn, Streams};

use crate::error::Result;
use crate::process::live::{ExitStatus, Process, System};

/// The status of `env` for its own failures. A command that must not run is ended with it.
pub const LAUNCH_FAILED: u8 = 125;
/// How long one wait may last, so that signals are passed on soon.
const TURN: Duration = Duration::from_millis(50);

pub struct Command {
    pub words: Vec<OsString>,
    /// The standard streams of a command on another machine. One on this machine inherits ours.
    pub input: Box<dyn Read + Send>,
    pub outputs: [Box<dyn Write>; 2],
}

pub struct Foreground {
    pub process: Process,
    relay: Option<Relay>,
}

/// Carries the standard streams over the link.
struct Relay {
    input: Receiver<Vec<u8>>,
    /// Input that the command has yet to take.
    pending: Vec<u8>,
    outputs: [Box<dyn Write>; 2],
}

impl Foreground {
    /// The command is suspended before its first instruction. With `follows`, its descendants are traced too.
    pub fn start(
        system: &System,
        command: Command,
        variables: Vec<(OsString, OsString)>,
        follows: bool,
    ) -> Result<Self> {
        let (Command { words, input, outputs }, is_far) = (command, system.name().is_some());
        let streams = if is_far { Streams::Relayed } else { Streams::Inherited };
        let process = system.start(Spawn { words, variables, folder: None, streams }, follows)?;
        Ok(Self { process, relay: is_far.then(|| Relay::new(input, outputs)) })
    }

    /// How long to wait for anything else between two calls of [`attend`](Self::attend). A relay does its own waiting.
    pub fn turn(&self) -> Duration {
        if self.relay.is_some() { Duration::ZERO } else { TURN }
    }

    /// Passes on the streams, and a signal that we have got. Gives the status once the command has ended, which it
    /// waits for up to `limit`, and all of its output has come.
    pub fn attend(&mut self, signal: Option<i32>, limit: Duration) -> Result<Option<ExitStatus>> {
        let status = self.process.wait_for(limit)?;
        let is_quiet = self.pass_on(signal)?;
        Ok(status.filter(|_| is_quiet))
    }

    /// Like [`attend`](Self::attend), without asking for the status. Says whether the command had no output.
    pub fn pass_on(&mut self, signal: Option<i32>) -> Result<bool> {
        // The terminal has sent Ctrl-C to a command on this machine already.
        if let Some(signal) = signal.filter(|&signal| signal != libc::SIGINT || self.relay.is_some()) {
            _ = self.process.ask("signal", Signal { root: self.process.id(), signal });
        }
        self.relay.as_mut().map_or(Ok(true), |relay| relay.turn(&self.process))
    }
}

impl Relay {
    fn new(mut source: Box<dyn Read + Send>, outputs: [Box<dyn Write>; 2]) -> Self {
        let (sender, input) = mpsc::sync_channel(4);
        std::thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while source.read(&mut bytes).is_ok_and(|size| size != 0 && sender.send(bytes[..size].to_vec()).is_ok()) {}
        });
        Self { input, pending: Vec::new(), outputs }
    }

    /// Says whether the command had no output.
    fn turn(&mut self, command: &Process) -> Result<bool> {
        let mut has_ended = false;
        if self.pending.is_empty() {
            match self.input.try_recv() {
                Ok(bytes) => self.pending = bytes,
                Err(cause) => has_ended = cause == TryRecvError::Disconnected,
            }
        }
        let (root, input) = (command.id(), (!has_ended).then(|| self.pending.clone().into()));
        let relayed = command.ask("talk to", requests::Relay { root, input, limit: Duration::from_millis(20) })?;
        self.pending.drain(..self.pending.len().min(relayed.taken as usize));
        for (stream, bytes) in self.outputs.iter_mut().zip(&relayed.outputs) {
            if stream.write_all(bytes).and_then(|()| stream.flush()).is_err() {
                _ = command.ask("signal", Signal { root, signal: libc::SIGPIPE });
            }
        }
        Ok(relayed.outputs.iter().all(|bytes| bytes.is_empty()))
    }
}
