//! What performs requests, and what it remembers between them.

use std::any::Any;
use std::collections::HashMap;

use crate::ProcessId;
use crate::error::Result;
use crate::linux::process::Process;
use crate::linux::threading;
use crate::linux::trace::{Holder, Job, Threads, on_own_thread};
use crate::linux::watch::WatcherHandle;

type Work = Box<dyn FnOnce(&mut Threads) -> Result<Box<dyn Any + Send>> + Send>;

/// Dropping it, as when a link is lost, lets go of all that it holds.
#[derive(Default)]
pub struct Agent {
    /// The processes whose threads stay stopped between requests.
    pub(crate) held: HashMap<ProcessId, Holder>,
    /// The processes that are traced between requests.
    pub(crate) watchers: HashMap<ProcessId, WatcherHandle>,
    pub(crate) overrides_seccomp: bool,
    states: Vec<Box<dyn Any + Send>>,
}

impl Agent {
    /// What one kind of request keeps for later ones. States are dropped with the agent, the newest first.
    pub(crate) fn state<T: Any + Default + Send>(&mut self) -> &mut T {
        if !self.states.iter().any(|state| state.is::<T>()) {
            self.states.push(Box::<T>::default());
        }
        self.states.iter_mut().find_map(|state| state.downcast_mut()).expect("it is there by now")
    }

    /// Runs `work` on the one thread of ours that may trace a process. Threads that it stops are let go afterwards,
    /// unless the process is held.
    pub(crate) fn with_threads<T: Send + 'static>(
        &self,
        id: ProcessId,
        work: impl FnOnce(&mut Threads) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.run(id, Box::new(move |threads| Ok(Box::new(work(threads)?))))?;
        Ok(*result.downcast().expect("the work gives that type"))
    }

    /// Apart from its caller, so that it is not compiled again for each kind of work.
    fn run(&self, id: ProcessId, work: Work) -> Result<Box<dyn Any + Send>> {
        let (overrides_seccomp, (sender, outcome)) = (self.overrides_seccomp, threading::channel());
        let job: Job = Box::new(move |threads| {
            threads.overrides_seccomp = overrides_seccomp;
            _ = sender.send(work(threads));
        });
        match (self.held.get(&id), self.watchers.get(&id)) {
            (Some(holder), _) => holder.submit(job),
            (None, Some(watcher)) => watcher.run(job)?,
            (None, None) => on_own_thread(|| Process::find(id).map(|process| job(&mut Threads::none(process))))?,
        }
        outcome.recv()?
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.held.clear();
        self.watchers.clear();
        while self.states.pop().is_some() {}
    }
}
