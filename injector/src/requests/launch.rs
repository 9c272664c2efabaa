//! Launching a command, and following it.

use std::collections::HashMap;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Endings, LONGEST_WAIT, Opened, Request};
use crate::ProcessAddress;
use crate::agent::Agent;
use crate::error::{Error, Result};
use crate::family::{self, Family};
pub use crate::family::{Hooks, Moment, Reason, Relayed, Spawn, Streams};
use crate::process::{Process, ProcessId};

#[derive(Default)]
struct Families(HashMap<ProcessId, Family>);

/// The command is suspended before its first instruction.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub command: Spawn,
    /// It and its descendants stay traced, and are suspended for [`NextArrival`].
    pub follows: bool,
}

impl Request for Launch {
    type Reply = Opened;

    fn perform(self, agent: &mut Agent) -> Result<Opened> {
        let (family, first) = Family::launch(self.command, self.follows)?;
        agent.held.insert(first.process, first.holder);
        agent.state::<Endings>().watch(first.process, true);
        if self.follows || family.pipes.is_some() {
            agent.state::<Families>().0.insert(first.process, family);
        }
        Ok(Opened::new(first.process))
    }
}

/// Waits for a process of a launched command to start a program, or to call its loader's hook.
#[derive(Serialize, Deserialize)]
pub struct NextArrival {
    pub root: ProcessId,
    pub limit: Duration,
}

/// It is suspended.
#[derive(Serialize, Deserialize)]
pub struct Arrived {
    pub opened: Opened,
    pub moment: Moment,
    /// The names of its program: its file's, and the one that it was started by.
    pub names: Vec<String>,
}

impl Request for NextArrival {
    type Reply = Option<Arrived>;

    fn perform(self, agent: &mut Agent) -> Result<Option<Arrived>> {
        let family = agent.state::<Families>().0.get(&self.root);
        let arrival = match family.map(|family| family.arrivals.recv_timeout(self.limit.min(LONGEST_WAIT))) {
            Some(Ok(arrival)) => arrival,
            // The command has ended, or goes on with another tracer.
            Some(Err(RecvTimeoutError::Disconnected)) => {
                std::thread::sleep(self.limit.min(Duration::from_millis(1)));
                return Ok(None);
            }
            _ => return Ok(None),
        };
        agent.held.insert(arrival.process, arrival.holder);
        let names = family::program_names(arrival.process.pid).unwrap_or_default();
        Ok(Some(Arrived { opened: Opened::new(arrival.process), moment: arrival.moment, names }))
    }
}

/// The descendants of a launched command that could not be patched, by the names of their programs.
#[derive(Serialize, Deserialize)]
pub struct ListUnfollowed {
    pub root: ProcessId,
}

impl Request for ListUnfollowed {
    type Reply = Vec<(Vec<String>, Reason)>;

    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        Ok(agent.state::<Families>().0.get(&self.root).map(|family| family.unfollowed.all()).unwrap_or_default())
    }
}

/// Makes a followed process arrive whenever it has loaded a library. It must just have started its program.
#[derive(Serialize, Deserialize)]
pub struct WatchLoader {
    pub process: ProcessId,
    /// The loader's `_dl_debug_state`.
    pub hook: ProcessAddress,
}

impl Request for WatchLoader {
    type Reply = Hooks;

    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        agent.with_threads(self.process, move |threads| family::watch_loader(threads, self.hook))
    }
}

/// Lets go of a followed command for good, when the process that is suspended is resumed.
#[derive(Serialize, Deserialize)]
pub struct Unfollow {
    pub root: ProcessId,
}

impl Request for Unfollow {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Families>().0.get(&self.root).inspect(|family| family.unfollow());
        Ok(())
    }
}

/// Passes input to a command whose streams are relayed, and fetches its output.
#[derive(Serialize, Deserialize)]
pub struct Relay {
    pub root: ProcessId,
    /// `None` at its end.
    pub input: Option<ByteBuf>,
    pub limit: Duration,
}

impl Request for Relay {
    type Reply = Relayed;

    fn perform(self, agent: &mut Agent) -> Result<Relayed> {
        let streams = agent.state::<Families>().0.get_mut(&self.root).and_then(|family| family.pipes.as_mut());
        Ok(streams
            .ok_or_else(Error::gone)?
            .relay(self.input.as_deref().map(|bytes| &bytes[..]), self.limit.min(LONGEST_WAIT)))
    }
}

/// Sends a signal to a process that we launched.
#[derive(Serialize, Deserialize)]
pub struct Signal {
    pub root: ProcessId,
    pub signal: i32,
}

impl Request for Signal {
    type Reply = ();

    fn perform(self, _: &mut Agent) -> Result<()> {
        let pid = nix::unistd::Pid::from_raw(Process::find(self.root)?.id.pid);
        Ok(nix::sys::signal::kill(pid, nix::sys::signal::Signal::try_from(self.signal)?)?)
    }
}
