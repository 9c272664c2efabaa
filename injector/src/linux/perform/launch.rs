//! Launching a command, and following it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::perform;
use super::processes::Endings;
use crate::ProcessId;
use crate::error::Error;
use crate::linux::agent::Agent;
use crate::linux::launch::{self, Launched};
use crate::linux::process::Process;
use crate::linux::threading;
use crate::requests::{
    Arrived, LONGEST_WAIT, Launch, ListUnfollowed, NextArrival, Opened, Relay, Signal, Unfollow, WatchLoader,
};

fn launched(agent: &mut Agent, root: ProcessId) -> Option<&mut Launched> {
    agent.state::<Vec<Launched>>().iter_mut().find(|family| family.root == root)
}

perform!(Launch, |request, agent| {
    let (family, first) = Launched::launch(request.command, request.follows)?;
    agent.held.insert(first.process, first.holder);
    agent.state::<Endings>().watch(first.process, true);
    if request.follows || family.pipes.is_some() {
        agent.state::<Vec<Launched>>().push(family);
    }
    Ok(Opened::new(first.process))
});

perform!(NextArrival, |request, agent| {
    let family = launched(agent, request.root);
    let arrival = match family.map(|family| family.arrivals.recv_timeout(request.limit.min(LONGEST_WAIT))) {
        Some(Ok(arrival)) => arrival,
        // The command has ended, or goes on with another tracer.
        Some(Err(RecvTimeoutError::Disconnected)) => {
            std::thread::sleep(request.limit.min(Duration::from_millis(1)));
            return Ok(None);
        }
        _ => return Ok(None),
    };
    agent.held.insert(arrival.process, arrival.holder);
    let names = launch::program_names(arrival.process.pid).unwrap_or_default();
    Ok(Some(Arrived { opened: Opened::new(arrival.process), moment: arrival.moment, names }))
});

perform!(ListUnfollowed, |request, agent| {
    let family = launched(agent, request.root);
    Ok(family.map(|family| threading::lock(&family.following.unfollowed).clone()).unwrap_or_default())
});

perform!(WatchLoader, |request, agent| {
    agent.with_threads(request.process, move |threads| launch::loader::watch_loader(threads, request.hook))
});

perform!(Unfollow, |request, agent| {
    launched(agent, request.root).inspect(|family| family.following.is_over.store(true, Relaxed));
    Ok(())
});

perform!(Relay, |request, agent| {
    let streams = launched(agent, request.root).and_then(|family| family.pipes.as_mut());
    let input = request.input.as_deref().map(|bytes| &bytes[..]);
    Ok(streams.ok_or_else(Error::gone)?.relay(input, request.limit.min(LONGEST_WAIT)))
});

perform!(Signal, |request, _| {
    let pid = nix::unistd::Pid::from_raw(Process::find(request.root)?.id.pid);
    Ok(nix::sys::signal::kill(pid, nix::sys::signal::Signal::try_from(request.signal)?)?)
});
