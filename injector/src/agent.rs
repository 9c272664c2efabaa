//! What performs requests, and what it remembers between them.

use std::any::Any;
use std::collections::HashMap;

use crate::error::Result;
use crate::process::{Process, ProcessId};
use crate::trace::{Holder, Threads, on_own_thread};
use crate::watch::Post;

/// Its end, as when a link drops, lets go of all that it holds.
#[derive(Default)]
pub struct Agent {
    /// The processes whose threads stay stopped between requests.
    pub(crate) held: HashMap<ProcessId, Holder>,
    /// The processes that are traced between requests.
    pub(crate) guards: HashMap<ProcessId, Post>,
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
        let overrides_seccomp = self.overrides_seccomp;
        let work = move |threads: &mut Threads| {
            threads.overrides_seccomp = overrides_seccomp;
            work(threads)
        };
        match (self.held.get(&id), self.guards.get(&id)) {
            (Some(holder), _) => holder.run(work),
            (None, Some(guard)) => guard.run(work),
            (None, None) => on_own_thread(|| work(&mut Threads::none(Process::find(id)?))),
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.held.clear();
        self.guards.clear();
        while self.states.pop().is_some() {}
    }
}
