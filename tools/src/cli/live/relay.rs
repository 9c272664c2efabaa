//! Passing our standard streams to a command on another machine.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::Result;
use regraft_injector::requests::{self, Signal};

use crate::Process;

pub struct Relay {
    root: Process,
    input: Receiver<Vec<u8>>,
    /// Input that the command has yet to take.
    pending: Vec<u8>,
}

impl Relay {
    pub fn new(root: &Process) -> Self {
        let (sender, input) = mpsc::sync_channel(4);
        std::thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while io::stdin()
                .read(&mut bytes)
                .is_ok_and(|size| size != 0 && sender.send(bytes[..size].to_vec()).is_ok())
            {}
        });
        Self { root: root.clone(), input, pending: Vec::new() }
    }

    /// Says whether the command had no output.
    pub fn turn(&mut self) -> Result<bool> {
        let mut has_ended = false;
        if self.pending.is_empty() {
            match self.input.try_recv() {
                Ok(bytes) => self.pending = bytes,
                Err(cause) => has_ended = cause == TryRecvError::Disconnected,
            }
        }
        let (root, input) = (self.root.id(), (!has_ended).then(|| self.pending.clone().into()));
        let relayed = self.root.ask("talk to", requests::Relay { root, input, limit: Duration::from_millis(20) })?;
        self.pending.drain(..self.pending.len().min(relayed.taken as usize));
        let [output, errors] = &relayed.outputs;
        if io::stdout()
            .write_all(output)
            .and_then(|()| io::stdout().flush())
            .and(io::stderr().write_all(errors))
            .is_err()
        {
            _ = self.root.ask("signal", Signal { root, signal: libc::SIGPIPE });
        }
        Ok(output.is_empty() && errors.is_empty())
    }
}
