//! What an agent can be asked about copies.

use std::time::Duration;

use super::copies::{self, Copies, Copy, Keeper, Parent};
use super::headroom::Headroom;
use super::isolation::namespaces;
use super::regions::each_piece;
use super::resume;
use super::running::{self, Plan, Running};
use super::snapshot::{self, Taken};
use super::supervisor::Supervisor;
use crate::ProcessId;
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::perform::{Streaming, perform};
use crate::linux::process::Process;
use crate::linux::trace::{RemoteCalls, Threads, on_own_thread};
use crate::requests::reflect::State;
use crate::requests::reflect::inheritance::Inheritance;
use crate::requests::{
    DescribeHeld, EndCopy, FillCopy, Held, HoldCopy, KeepCopy, OpenProcess, Opened, PrepareCopy, PrepareHeir, ReadCopy,
    ReadInheritance, ReviewCopy, RunCopy, Sink, StartCopy, Started,
};

perform!(HoldCopy, |request, agent| {
    let warning = Headroom::of(request.process.pid).check_copy(Process::find(request.process)?.thread)?;
    running::allow_many_files();
    let ((copy, lifeline, state, inheritance, pause), parent) = clone(agent, request.process, |threads, as_child| {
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
});

perform!(ReadInheritance, |request, agent| {
    Ok(agent.state::<Copies>().get(request.copy)?.inheritance.as_ref().map(Inheritance::to_note))
});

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

perform!(DescribeHeld, |request, agent| agent.with_threads(request.process, snapshot::in_place));

impl Streaming for ReadCopy {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let outcome =
            Process::find(self.copy).and_then(|copy| each_piece(&copy.memory()?, &self.parts, |_, bytes| sink(bytes)));
        outcome.map_err(|error| match agent.state::<Copies>().get(self.copy) {
            Ok(copy) if copy.supervisor.record().ran_out_of_memory => {
                failure!(Other, "the copy was ended, since the original would have run out of memory")
            }
            Ok(_) if error.kind == ErrorKind::Gone => failure!(Gone, "the copy was killed"),
            _ => error,
        })
    }
}

perform!(RunCopy, |request, agent| {
    let thread = Process::find(request.process)?.thread;
    if running::is_copy(thread) {
        return Err(failure!(
            Other,
            "it is a running copy, whose isolation forbids it to start another; copy the original again, \
                or dump this copy and resume the dump"
        ));
    }
    let warning = Headroom::of(request.process.pid).check_copy(thread)?;
    running::allow_many_files();
    let ((running, id, pause, late), parent) = clone(agent, request.process, move |threads, as_child| {
        let shared = Some(&request.options.shared[..]);
        let Taken { copy: keeper, state, inheritance, pause, files } = snapshot::take(threads, shared, as_child)?;
        let (id, capabilities) = (Process::open(keeper.pid())?.id, namespaces::capabilities(keeper.pid())?);
        namespaces::enter(&keeper)?;
        let continuation = state.continuation.as_ref().expect("a clone has been asked for it");
        let plan =
            Plan { state: &state, continuation, inheritance: &inheritance, options: &request.options, capabilities };
        Ok((running::start(keeper, &plan, files)?, id, pause, inheritance.warning(&state)))
    })?;
    adopt(agent, running, Keeper { id, parent }, pause, warning.into_iter().chain(late).collect())
});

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

perform!(PrepareCopy, |request, agent| prepare(agent, request.state, None));

perform!(PrepareHeir, |request, agent| {
    prepare(agent, request.state, Some(Inheritance::from_note(&request.inheritance)?))
});

fn prepare(agent: &mut Agent, state: State, inheritance: Option<Inheritance>) -> Result<ProcessId> {
    running::allow_many_files();
    let (id, lifeline, loading) = on_own_thread(|| resume::prepare(state, inheritance))?;
    let (keeper, supervisor) = (Keeper { id, parent: Parent::Us }, Supervisor::of_held(id, lifeline).start()?);
    let copy = Copy { keeper, supervisor, loading: Some(Box::new(loading)), inheritance: None };
    agent.state::<Copies>().0.insert(id, copy);
    Ok(id)
}

perform!(FillCopy, |request, agent| {
    let loading = agent.state::<Copies>().get(request.copy)?.loading.as_ref().ok_or_else(not_prepared)?;
    loading.fill(&Process::find(request.copy)?.memory()?, request.address, &request.bytes)
});

fn not_prepared() -> Error {
    failure!(Other, "that copy is not being loaded")
}

perform!(StartCopy, |request, agent| {
    let mut prepared = agent.state::<Copies>().take(request.copy)?;
    let loading = prepared.loading.take().ok_or_else(not_prepared);
    match loading.and_then(|loading| on_own_thread(|| loading.start(request.copy.pid, &request.options))) {
        Ok((running, warnings)) => {
            drop(prepared.supervisor.stop());
            adopt(agent, running, prepared.keeper, Duration::ZERO, warnings)
        }
        Err(error) => {
            prepared.end(agent);
            Err(error)
        }
    }
});

perform!(ReviewCopy, |request, agent| Ok(agent.state::<Copies>().get(request.copy)?.supervisor.record()));

perform!(EndCopy, |request, agent| Ok(agent.state::<Copies>().take(request.copy)?.end(agent)));

perform!(KeepCopy, |request, agent| agent.state::<Copies>().take(request.copy)?.keep());
