//! Launching a command, and following it.

use std::collections::HashMap;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::Perform;
use super::processes::Endings;
use crate::ProcessId;
use crate::error::{Error, Result};
use crate::linux::agent::Agent;
use crate::linux::launch::{self, Launched};
use crate::linux::process::Process;
use crate::requests::{
    Arrived, LONGEST_WAIT, Launch, ListUnfollowed, NextArrival, Opened, Relay, Relayed, Signal, Unfollow, WatchLoader,
};

#[derive(Default)]
struct Commands(HashMap<ProcessId, Launched>);

impl Perform for Launch {
    fn perform(self, agent: &mut Agent) -> Result<Opened> {
        let (family, first) = Launched::launch(self.command, self.follows)?;
        agent.held.insert(first.process, first.holder);
        agent.state::<Endings>().watch(first.process, true);
        if self.follows || family.pipes.is_some() {
            agent.state::<Commands>().0.insert(first.process, family);
        }
        Ok(Opened::new(first.process))
    }
}

impl Perform for NextArrival {
    fn perform(self, agent: &mut Agent) -> Result<Option<Arrived>> {
        let family = agent.state::<Commands>().0.get(&self.root);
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
        let names = launch::program_names(arrival.process.pid).unwrap_or_default();
        Ok(Some(Arrived { opened: Opened::new(arrival.process), moment: arrival.moment, names }))
    }
}

impl Perform for ListUnfollowed {
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        Ok(agent.state::<Commands>().0.get(&self.root).map(|family| family.unfollowed.all()).unwrap_or_default())
    }
}

impl Perform for WatchLoader {
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        agent.with_threads(self.process, move |threads| launch::watch_loader(threads, self.hook))
    }
}

impl Perform for Unfollow {
    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Commands>().0.get(&self.root).inspect(|family| family.unfollow());
        Ok(())
    }
}

impl Perform for Relay {
    fn perform(self, agent: &mut Agent) -> Result<Relayed> {
        let streams = agent.state::<Commands>().0.get_mut(&self.root).and_then(|family| family.pipes.as_mut());
        Ok(streams
            .ok_or_else(Error::gone)?
            .relay(self.input.as_deref().map(|bytes| &bytes[..]), self.limit.min(LONGEST_WAIT)))
    }
}

impl Perform for Signal {
    fn perform(self, _: &mut Agent) -> Result<()> {
        let pid = nix::unistd::Pid::from_raw(Process::find(self.root)?.id.pid);
        Ok(nix::sys::signal::kill(pid, nix::sys::signal::Signal::try_from(self.signal)?)?)
    }
}
