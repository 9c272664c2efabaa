//! The copies that an agent owns.

use std::collections::HashMap;
use std::time::Duration;

use super::fork;
use super::resume::Loading;
use super::supervisor::SupervisorThread;
use crate::error::{Error, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::ending::ExitWatch;
use crate::linux::process::{self, Process, Stat};
use crate::requests::reflect::Record;
use crate::requests::reflect::inheritance::Inheritance;
use crate::{Pid, ProcessId};

/// Freeing much memory takes a while, and a debugger that has a copy may delay its end.
const LONGEST_END: Duration = Duration::from_secs(10);

/// The process that waits on a copy's lifeline, and who must reap it.
#[derive(Clone, Copy)]
pub struct Keeper {
    pub id: ProcessId,
    pub parent: Parent,
}

#[derive(Clone, Copy)]
pub enum Parent {
    /// Whoever adopts orphans.
    Reaper,
    Us,
    /// The original, which knows it by this id.
    Original(ProcessId, u64),
}

impl Keeper {
    fn await_end(self, agent: &Agent) {
        ExitWatch::new(self.id, matches!(self.parent, Parent::Us)).ending(LONGEST_END);
        if let Parent::Original(original, child) = self.parent {
            reap_in(agent, original, child);
        }
    }
}

pub fn reap_in(agent: &Agent, original: ProcessId, child: u64) {
    _ = agent.with_threads(original, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        fork::reap(&threads.borrow(&memory, &mappings)?, child)
    });
}

/// The copies of a namespace's first process are its children. Those whose owner was killed are still zombies.
pub fn reap_abandoned(agent: &Agent, original: ProcessId) {
    const EXIT_SIGNAL: usize = 38;
    if process::inner_id(original.pid) != Some(1) {
        return;
    }
    let is_abandoned = |child: &Pid| {
        Stat::of(*child)
            .is_ok_and(|it| it.has_ended() && it.name.starts_with("regraft-") && it.number(EXIT_SIGNAL) == 0)
    };
    for thread in Process::find(original).and_then(|process| process.threads()).unwrap_or_default() {
        let children = process::children(original.pid, thread).into_iter();
        children.filter(is_abandoned).filter_map(process::inner_id).for_each(|id| reap_in(agent, original, id as u64));
    }
}

pub struct Copy {
    pub keeper: Keeper,
    pub supervisor: SupervisorThread,
    /// While it is being filled from a core file.
    pub loading: Option<Box<Loading>>,
    /// What a dump needs beside the state. Only a held clone has it.
    pub inheritance: Option<Inheritance>,
}

impl Copy {
    pub fn end(self, agent: &Agent) -> Record {
        let record = self.supervisor.stop().map(|mut supervisor| {
            supervisor.cut_lifeline();
            self.keeper.await_end(agent);
            supervisor.finish()
        });
        record.unwrap_or_default()
    }

    pub fn keep(self) -> Result<()> {
        self.supervisor.stop()?.leave_behind(|| self.keeper.await_end(&Agent::default()))
    }
}

#[derive(Default)]
pub struct Copies(pub HashMap<ProcessId, Copy>);

impl Copies {
    pub fn get(&self, id: ProcessId) -> Result<&Copy> {
        self.0.get(&id).ok_or_else(unknown)
    }

    pub fn take(&mut self, id: ProcessId) -> Result<Copy> {
        self.0.remove(&id).ok_or_else(unknown)
    }
}

fn unknown() -> Error {
    failure!(Gone, "the copy has been ended")
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.0.drain().for_each(|(_, copy)| _ = copy.end(&Agent::default()));
    }
}
