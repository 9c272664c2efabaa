//! What an agent can be asked about copies.

use std::time::Duration;

use super::copies::{self, Copies, Copy, Keeper, Parent};
use super::headroom::Headroom;
use super::isolation::namespaces;
use super::regions::each_piece;
use super::resume;
use super::running::{self, Plan, Running};
use super::snapshot::{self, Needs, Taken};
use super::supervisor::Supervisor;
use crate::ProcessId;
use crate::error::{Error, ErrorKind, Result};
use crate::linux::agent::Agent;
use crate::linux::perform::{Perform, Streaming};
use crate::linux::process::Process;
use crate::linux::trace::{RemoteCalls, Threads, on_own_thread};
use crate::requests::reflect::inheritance::Inheritance;
use crate::requests::reflect::requests::{
    DescribeHeld, EndCopy, FillCopy, Held, HoldCopy, KeepCopy, PrepareCopy, PrepareHeir, ReadCopy, ReadInheritance,
    ReviewCopy, RunCopy, StartCopy, Started,
};
use crate::requests::reflect::{Record, State};
use crate::requests::{OpenProcess, Opened, Sink};

impl Perform for HoldCopy {
    fn perform(self, agent: &mut Agent) -> Result<Held> {
        let warning = Headroom::of(self.process.pid).check_copy(Process::find(self.process)?.thread)?;
        running::allow_many_files();
        let ((copy, lifeline, state, inheritance, pause), parent) = clone(agent, self.process, |threads, as_child| {
            let Taken { copy, state, inheritance, pause, .. } = snapshot::take(threads, None, as_child)?;
            let id = Process::open(copy.pid())?.id;
            let name = copy.put_text(crate::linux::patch::members::HELD_COPY.as_bytes())?;
            _ = copy.try_call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name])?;
            Ok((id, copy.leave_on_lifeline(&[])?, state, inheritance, pause))
        })?;
        let supervisor = Supervisor::of_held(copy, lifeline).start()?;
        let warnings = warning.into_iter().chain(inheritance.warning(&state)).collect();
        let (keeper, inheritance) = (Keeper { id: copy, parent }, Some(inheritance));
        agent.state::<Copies>().0.insert(copy, Copy { keeper, supervisor, loading: None, inheritance });
        Ok(Held { copy, state, pause, warnings })
    }
}

impl Perform for ReadInheritance {
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        Ok(agent.state::<Copies>().get(self.copy)?.inheritance.as_ref().map(Inheritance::to_note))
    }
}

/// Runs `work`, which says if it gives the original a child. A failure leaves it none.
fn clone<T: Send + 'static>(
    agent: &Agent,
    original: ProcessId,
    work: impl FnOnce(&mut Threads, &mut Option<u64>) -> Result<T> + Send + 'static,
) -> Result<(T, Parent)> {
    copies::reap_abandoned(agent, original);
    let (outcome, child) = agent.with_threads(original, |threads| {
        let mut child = None;
        Ok((work(threads, &mut child), child))
    })?;
    if let (Err(_), Some(child)) = (&outcome, child) {
        copies::reap_in(agent, original, child);
    }
    Ok((outcome?, child.map_or(Parent::Reaper, |child| Parent::Original(original, child))))
}

impl Perform for DescribeHeld {
    fn perform(self, agent: &mut Agent) -> Result<State> {
        agent.with_threads(self.process, snapshot::in_place)
    }
}

impl Streaming for ReadCopy {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let outcome =
            Process::find(self.copy).and_then(|copy| each_piece(&copy.memory()?, &self.parts, |_, bytes| sink(bytes)));
        outcome.map_err(|error| match agent.state::<Copies>().get(self.copy) {
            Ok(copy) if copy.supervisor.record().ran_out_of_memory => {
                Error::new(ErrorKind::Other, "the copy was ended, since the original would have run out of memory")
            }
            Ok(_) if error.kind == ErrorKind::Gone => Error::new(ErrorKind::Gone, "the copy was killed"),
            _ => error,
        })
    }
}

impl Perform for RunCopy {
    fn perform(self, agent: &mut Agent) -> Result<Started> {
        let thread = Process::find(self.process)?.thread;
        if running::is_copy(thread) {
            let message = "it is a running copy, whose isolation forbids it to start another; copy the original again, \
                or dump this copy and resume the dump";
            return Err(Error::new(ErrorKind::Other, message));
        }
        let warning = Headroom::of(self.process.pid).check_copy(thread)?;
        running::allow_many_files();
        let ((running, id, pause, late), parent) = clone(agent, self.process, move |threads, as_child| {
            let needs = Some(Needs { shared: &self.options.shared });
            let Taken { copy: keeper, state, inheritance, pause, files } = snapshot::take(threads, needs, as_child)?;
            let (id, capabilities) = (Process::open(keeper.pid())?.id, namespaces::capabilities(keeper.pid())?);
            namespaces::enter(&keeper)?;
            let continuation = state.continuation.as_ref().expect("a clone has been asked for it");
            let plan =
                Plan { state: &state, continuation, inheritance: &inheritance, options: &self.options, capabilities };
            Ok((running::start(keeper, &plan, files)?, id, pause, inheritance.warning(&state)))
        })?;
        adopt(agent, running, Keeper { id, parent }, pause, warning.into_iter().chain(late).collect())
    }
}

fn adopt(
    agent: &mut Agent,
    mut running: Running,
    keeper: Keeper,
    pause: Duration,
    mut warnings: Vec<String>,
) -> Result<Started> {
    let (id, descriptors) = (running.copy, &mut running.descriptors);
    let (twins, cut_off) = (std::mem::take(&mut descriptors.twins.made), std::mem::take(&mut descriptors.cut_off));
    warnings.append(&mut descriptors.warnings);
    let supervisor = Supervisor::of_running(running)?.start()?;
    agent.state::<Copies>().0.insert(id, Copy { keeper, supervisor, loading: None, inheritance: None });
    // So that its end can be awaited. It may have come already.
    _ = OpenProcess { pid: id.pid }.perform(agent);
    Ok(Started { copy: Opened::new(id), pause, twins, cut_off, warnings })
}

impl Perform for PrepareCopy {
    fn perform(self, agent: &mut Agent) -> Result<ProcessId> {
        prepare(agent, self.state, None)
    }
}

impl Perform for PrepareHeir {
    fn perform(self, agent: &mut Agent) -> Result<ProcessId> {
        prepare(agent, self.state, Some(Inheritance::from_note(&self.inheritance)?))
    }
}

fn prepare(agent: &mut Agent, state: State, inheritance: Option<Inheritance>) -> Result<ProcessId> {
    running::allow_many_files();
    let (id, lifeline, loading) = on_own_thread(|| resume::prepare(state, inheritance))?;
    let (keeper, supervisor) = (Keeper { id, parent: Parent::Us }, Supervisor::of_held(id, lifeline).start()?);
    agent
        .state::<Copies>()
        .0
        .insert(id, Copy { keeper, supervisor, loading: Some(Box::new(loading)), inheritance: None });
    Ok(id)
}

impl Perform for FillCopy {
    fn perform(self, agent: &mut Agent) -> Result<()> {
        let loading = agent.state::<Copies>().get(self.copy)?.loading.as_ref().ok_or_else(not_prepared)?;
        loading.fill(&Process::find(self.copy)?.memory()?, self.address, &self.bytes)
    }
}

fn not_prepared() -> Error {
    Error::new(ErrorKind::Other, "that copy is not being loaded")
}

impl Perform for StartCopy {
    fn perform(self, agent: &mut Agent) -> Result<Started> {
        let mut prepared = agent.state::<Copies>().take(self.copy)?;
        let loading = prepared.loading.take().ok_or_else(not_prepared);
        match loading.and_then(|loading| on_own_thread(|| loading.start(self.copy.pid, &self.options))) {
            Ok((running, warnings)) => {
                drop(prepared.supervisor.stop());
                adopt(agent, running, prepared.keeper, Duration::ZERO, warnings)
            }
            Err(error) => {
                prepared.end(agent);
                Err(error)
            }
        }
    }
}

impl Perform for ReviewCopy {
    fn perform(self, agent: &mut Agent) -> Result<Record> {
        Ok(agent.state::<Copies>().get(self.copy)?.supervisor.record())
    }
}

impl Perform for EndCopy {
    fn perform(self, agent: &mut Agent) -> Result<Record> {
        Ok(agent.state::<Copies>().take(self.copy)?.end(agent))
    }
}

impl Perform for KeepCopy {
    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Copies>().take(self.copy)?.keep()
    }
}
