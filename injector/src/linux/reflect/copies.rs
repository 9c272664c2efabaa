//! The copies that an agent owns, and what it can be asked about them.

use std::collections::HashMap;
use std::time::Duration;

use super::fork;
use super::headroom::Headroom;
use super::isolation::namespaces;
use super::regions::each_piece;
use super::resume::{self, Loading};
use super::running::{self, Plan};
use super::snapshot::{self, Taken};
use super::supervisor::{Supervisor, SupervisorThread};
use crate::error::{ErrorKind, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::ending::ExitWatch;
use crate::linux::perform::{Streaming, perform};
use crate::linux::process::{self, Process, Stat};
use crate::linux::trace::{RemoteCalls, on_own_thread};
use crate::requests::reflect::{Inheritance, Record, State};
use crate::requests::{
    DescribeHeld, EndCopy, FillCopy, Held, HoldCopy, KeepCopy, OpenProcess, PrepareCopy, PrepareHeir, ReadCopy,
    ReadInheritance, ReviewCopy, RunCopy, Sink, StartCopy, Started,
};
use crate::{Pid, ProcessId};

/// Freeing much memory takes a while, and a debugger that has a copy may delay its end.
const LONGEST_END: Duration = Duration::from_secs(10);
const UNKNOWN: &str = "the copy has been ended";
const NOT_PREPARED: &str = "that copy is not being loaded";

type Keeper = (ProcessId, Parent);

/// Who must reap a copy's keeper, the process that waits on its lifeline.
#[derive(Clone, Copy)]
enum Parent {
    /// Whoever adopts orphans.
    Reaper,
    Us,
    /// The original, which knows it by this id.
    Original(ProcessId, u64),
}

fn await_end(agent: &Agent, (keeper, parent): Keeper) {
    ExitWatch::new(keeper, matches!(parent, Parent::Us)).ending(LONGEST_END);
    if let Parent::Original(original, child) = parent {
        reap_in(agent, original, child);
    }
}

fn reap_in(agent: &Agent, original: ProcessId, child: u64) {
    let reaped = agent.with_threads(original, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        fork::reap(&threads.borrow(&memory, &mappings)?, child)
    });
    if let Some(error) = reaped.err().filter(|error| error.kind != ErrorKind::Gone) {
        log::warn!("the copy stays as a zombie child of {} until `regraft detach` reaps it: {error}", original.pid);
    }
}

/// A copy in a container may be its original's child. Those whose owner was killed are still zombies.
pub fn reap_abandoned(agent: &Agent, original: ProcessId) {
    const EXIT_SIGNAL: usize = 38;
    let is_ours = |it: Stat| it.has_ended() && it.name.starts_with("regraft-") && it.number(EXIT_SIGNAL) == 0;
    let is_abandoned = |child: &Pid| Stat::of(*child).is_ok_and(is_ours);
    for thread in Process::find(original).and_then(|process| process.threads()).unwrap_or_default() {
        let children = process::children(original.pid, thread).into_iter();
        children.filter(is_abandoned).filter_map(process::inner_id).for_each(|id| reap_in(agent, original, id as u64));
    }
}

struct Copy {
    keeper: Keeper,
    supervisor: SupervisorThread,
    /// While it is being filled from a core file.
    loading: Option<Box<Loading>>,
    /// What a dump needs beside the state. Only a held clone has it.
    inheritance: Option<Inheritance>,
}

impl Copy {
    fn end(self, agent: &Agent) -> Record {
        let Ok(mut supervisor) = self.supervisor.stop() else { return Record::default() };
        supervisor.cut_lifeline();
        await_end(agent, self.keeper);
        supervisor.finish()
    }
}

#[derive(Default)]
struct Copies(HashMap<ProcessId, Copy>);

fn add(agent: &mut Agent, id: ProcessId, keeper: Keeper, supervisor: Supervisor) -> Result<&mut Copy> {
    let copy = Copy { keeper, supervisor: supervisor.start()?, loading: None, inheritance: None };
    Ok(agent.state::<Copies>().0.entry(id).insert_entry(copy).into_mut())
}

fn get(agent: &mut Agent, id: ProcessId) -> Result<&Copy> {
    agent.state::<Copies>().0.get(&id).ok_or_else(|| failure!(Gone, "{UNKNOWN}"))
}

fn take(agent: &mut Agent, id: ProcessId) -> Result<Copy> {
    agent.state::<Copies>().0.remove(&id).ok_or_else(|| failure!(Gone, "{UNKNOWN}"))
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.0.drain().for_each(|(_, copy)| _ = copy.end(&Agent::default()));
    }
}

perform!(HoldCopy, |request, agent| {
    let hold = |Taken { copy, state, inheritance, pause, .. }| {
        let name = copy.put_text(crate::linux::patch::members::HELD_COPY.as_bytes())?;
        _ = copy.try_call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name])?;
        Ok((copy.leave_on_lifeline(&[])?, state, inheritance, pause))
    };
    let ((lifeline, state, inheritance, pause), keeper @ (copy, _), warnings) =
        clone(agent, request.process, None, hold)?;
    add(agent, copy, keeper, Supervisor::of_held(copy, lifeline))?.inheritance = Some(inheritance);
    Ok(Held { copy, state, pause, warnings })
});

perform!(ReadInheritance, |request, agent| {
    Ok(get(agent, request.copy)?.inheritance.as_ref().map(Inheritance::to_note))
});

/// Clones a process, and lets `finish` make a copy of the clone. Also gives warnings. A failure leaves no child behind.
fn clone<T: Send + 'static>(
    agent: &Agent,
    original: ProcessId,
    run_with: Option<Vec<i32>>,
    finish: impl FnOnce(Taken) -> Result<T> + Send + 'static,
) -> Result<(T, Keeper, Vec<String>)> {
    let warning = Headroom::of(original.pid).check_copy(Process::find(original)?.thread)?;
    running::allow_many_files();
    reap_abandoned(agent, original);
    let (outcome, child) = agent.with_threads(original, move |threads| {
        let mut child = None;
        let taken = snapshot::take(threads, run_with.as_deref(), &mut child);
        let finish = |it: Taken| Ok((Process::open(it.copy.pid())?.id, it.inheritance.warning(&it.state), finish(it)?));
        Ok((taken.and_then(finish), child))
    })?;
    let (id, late, copy) =
        outcome.inspect_err(|_| child.into_iter().for_each(|child| reap_in(agent, original, child)))?;
    let parent = child.map_or(Parent::Reaper, |child| Parent::Original(original, child));
    Ok((copy, (id, parent), warning.into_iter().chain(late).collect()))
}

perform!(DescribeHeld, |request, agent| agent.with_threads(request.process, snapshot::in_place));

impl Streaming for ReadCopy {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let outcome = Process::find(self.copy)
            .and_then(|copy| each_piece(&copy.memory()?, &self.parts, &mut |_, bytes| sink(bytes)));
        outcome.map_err(|error| match get(agent, self.copy) {
            Ok(copy) if copy.supervisor.record().ran_out_of_memory => {
                failure!(Other, "the copy was ended, since the original would have run out of memory")
            }
            Ok(_) if error.kind == ErrorKind::Gone => failure!(Gone, "the copy was killed"),
            _ => error,
        })
    }
}

perform!(RunCopy, |RunCopy { process, options }, agent| {
    if running::is_copy(Process::find(process)?.thread) {
        let cure = "copy the original again, or dump this copy and resume the dump";
        return Err(failure!(Other, "it is a running copy, whose isolation forbids it to start another; {cure}"));
    }
    let shared = Some(options.shared.clone());
    let run = move |Taken { copy: keeper, ref state, ref inheritance, pause, files }| {
        let capabilities = namespaces::capabilities(keeper.pid())?;
        namespaces::enter(&keeper)?;
        let continuation = state.continuation.as_ref().expect("a clone has been asked for it");
        let plan = Plan { state, continuation, inheritance, options: &options, capabilities };
        Ok((running::start(keeper, &plan, files)?, pause))
    };
    let (((supervisor, started), pause), keeper, warnings) = clone(agent, process, shared, run)?;
    adopt(agent, keeper, supervisor, Started { pause, warnings: [warnings, started.warnings].concat(), ..started })
});

fn adopt(agent: &mut Agent, keeper: Keeper, supervisor: Supervisor, started: Started) -> Result<Started> {
    add(agent, started.copy.id, keeper, supervisor)?;
    // So that its end can be awaited. It may have come already.
    _ = OpenProcess { pid: started.copy.id.pid }.perform(agent);
    Ok(started)
}

perform!(PrepareCopy, |request, agent| prepare(agent, request.state, None));

perform!(PrepareHeir, |request, agent| {
    prepare(agent, request.state, Some(Inheritance::from_note(&request.inheritance)?))
});

fn prepare(agent: &mut Agent, state: State, inheritance: Option<Inheritance>) -> Result<ProcessId> {
    running::allow_many_files();
    let (id, lifeline, loading) = on_own_thread(|| resume::prepare(state, inheritance))?;
    add(agent, id, (id, Parent::Us), Supervisor::of_held(id, lifeline))?.loading = Some(Box::new(loading));
    Ok(id)
}

perform!(FillCopy, |request, agent| {
    let loading = get(agent, request.copy)?.loading.as_ref().ok_or_else(|| failure!(Other, "{NOT_PREPARED}"))?;
    loading.fill(&Process::find(request.copy)?.memory()?, request.address, &request.bytes)
});

perform!(StartCopy, |request, agent| {
    let mut prepared = take(agent, request.copy)?;
    let loading = prepared.loading.take().ok_or_else(|| failure!(Other, "{NOT_PREPARED}"));
    match loading.and_then(|loading| on_own_thread(|| loading.start(request.copy.pid, &request.options))) {
        Ok((supervisor, started)) => {
            drop(prepared.supervisor.stop());
            adopt(agent, prepared.keeper, supervisor, started)
        }
        Err(error) => {
            prepared.end(agent);
            Err(error)
        }
    }
});

perform!(ReviewCopy, |request, agent| Ok(get(agent, request.copy)?.supervisor.record()));

perform!(EndCopy, |request, agent| Ok(take(agent, request.copy)?.end(agent)));

perform!(KeepCopy, |request, agent| {
    let Copy { keeper, supervisor, .. } = take(agent, request.copy)?;
    supervisor.stop()?.leave_behind(|| await_end(&Agent::default(), keeper))
});
