//! What an agent can be asked about copies.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::copies::{self, Copies, Copy, Keeper, Parent};
use super::guardian::{Guardian, Record};
use super::headroom::Headroom;
use super::inheritance::Inheritance;
use super::isolation::namespaces;
use super::regions::each_piece;
use super::running::{self, Plan, Running};
use super::snapshot::{self, Needs, Taken};
use super::{State, Twin, resume};
use crate::ProcessAddress;
use crate::agent::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Process, ProcessId};
use crate::requests::{OpenProcess, Opened, Request, Sink, Streaming};
use crate::trace::{Threads, on_own_thread};

/// Makes a copy that never runs.
#[derive(Serialize, Deserialize)]
pub struct HoldCopy {
    pub process: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub copy: ProcessId,
    pub state: State,
    pub pause: Duration,
    pub warnings: Vec<String>,
}

impl Request for HoldCopy {
    type Reply = Held;

    fn perform(self, agent: &mut Agent) -> Result<Held> {
        let warning = Headroom::of(self.process.pid).check_copy(Process::find(self.process)?.thread)?;
        running::allow_many_files();
        let ((copy, lifeline, state, inheritance, pause), parent) = clone(agent, self.process, |threads, as_child| {
            let Taken { copy, state, inheritance, pause, .. } = snapshot::take(threads, None, as_child)?;
            let id = Process::open(copy.pid())?.id;
            let name = copy.put_text(crate::patch::members::HELD_COPY.as_bytes())?;
            _ = copy.try_call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name])?;
            Ok((id, copy.leave_on_lifeline(&[])?, state, inheritance, pause))
        })?;
        let watch = Guardian::of_held(copy, lifeline).start()?;
        let warnings = warning.into_iter().chain(inheritance.warning(&state)).collect();
        let (keeper, inheritance) = (Keeper { id: copy, parent }, Some(inheritance));
        agent.state::<Copies>().0.insert(copy, Copy { keeper, watch, loading: None, inheritance });
        Ok(Held { copy, state, pause, warnings })
    }
}

/// What a dump of a held copy needs beside its state and memory, as the contents of a note.
#[derive(Serialize, Deserialize)]
pub struct ReadInheritance {
    pub copy: ProcessId,
}

impl Request for ReadInheritance {
    type Reply = Option<Vec<u8>>;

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

/// Describes a process that is held, so that it can stand for its own copy.
#[derive(Serialize, Deserialize)]
pub struct DescribeHeld {
    pub process: ProcessId,
}

impl Request for DescribeHeld {
    type Reply = State;

    fn perform(self, agent: &mut Agent) -> Result<State> {
        agent.with_threads(self.process, snapshot::in_place)
    }
}

/// Streams parts of a copy's memory, one after the other. What cannot be read is zero.
#[derive(Serialize, Deserialize)]
pub struct ReadCopy {
    pub copy: ProcessId,
    pub parts: Vec<Range<ProcessAddress>>,
}

impl Streaming for ReadCopy {
    type Reply = ();

    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let outcome =
            Process::find(self.copy).and_then(|copy| each_piece(&copy.memory()?, &self.parts, |_, bytes| sink(bytes)));
        outcome.map_err(|error| match agent.state::<Copies>().get(self.copy) {
            Ok(copy) if copy.watch.record().ran_out_of_memory => {
                Error::new(ErrorKind::Other, "the copy was ended, since the original would have run out of memory")
            }
            Ok(_) if error.kind == ErrorKind::Gone => Error::new(ErrorKind::Gone, "the copy was killed"),
            _ => error,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// Each listening socket gets a twin.
    pub listens: bool,
    /// The descriptors that stay the original's.
    pub shared: Vec<i32>,
    /// A word of 32 bits that is set to one in the copy alone.
    pub sign: Option<ProcessAddress>,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub copy: Opened,
    pub pause: Duration,
    pub twins: Vec<Twin>,
    /// The descriptors that no longer lead where they did.
    pub cut_off: Vec<(i32, String)>,
    pub warnings: Vec<String>,
}

/// Makes a copy that runs.
#[derive(Serialize, Deserialize)]
pub struct RunCopy {
    pub process: ProcessId,
    pub options: RunOptions,
}

impl Request for RunCopy {
    type Reply = Started;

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
    let watch = Guardian::of_running(running)?.start()?;
    agent.state::<Copies>().0.insert(id, Copy { keeper, watch, loading: None, inheritance: None });
    // So that its end can be awaited. It may have come already.
    _ = OpenProcess { pid: id.pid }.perform(agent);
    Ok(Started { copy: Opened::new(id), pause, twins, cut_off, warnings })
}

/// Makes a held copy with the mappings of a process that is gone. [`FillCopy`] and [`StartCopy`] follow.
#[derive(Serialize, Deserialize)]
pub struct PrepareCopy {
    pub state: State,
}

impl Request for PrepareCopy {
    type Reply = ProcessId;

    fn perform(self, agent: &mut Agent) -> Result<ProcessId> {
        prepare(agent, self.state, None)
    }
}

/// The same, for a dump that has the note of [`ReadInheritance`].
#[derive(Serialize, Deserialize)]
pub struct PrepareHeir {
    pub state: State,
    #[serde(with = "serde_bytes")]
    pub inheritance: Vec<u8>,
}

impl Request for PrepareHeir {
    type Reply = ProcessId;

    fn perform(self, agent: &mut Agent) -> Result<ProcessId> {
        prepare(agent, self.state, Some(Inheritance::from_note(&self.inheritance)?))
    }
}

fn prepare(agent: &mut Agent, state: State, inheritance: Option<Inheritance>) -> Result<ProcessId> {
    running::allow_many_files();
    let (id, lifeline, loading) = on_own_thread(|| resume::prepare(state, inheritance))?;
    let (keeper, watch) = (Keeper { id, parent: Parent::Us }, Guardian::of_held(id, lifeline).start()?);
    agent.state::<Copies>().0.insert(id, Copy { keeper, watch, loading: Some(Box::new(loading)), inheritance: None });
    Ok(id)
}

/// Gives a prepared copy some of the memory that was saved of one region.
#[derive(Serialize, Deserialize)]
pub struct FillCopy {
    pub copy: ProcessId,
    pub address: ProcessAddress,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Request for FillCopy {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        let loading = agent.state::<Copies>().get(self.copy)?.loading.as_ref().ok_or_else(not_prepared)?;
        loading.fill(&Process::find(self.copy)?.memory()?, self.address, &self.bytes)
    }
}

fn not_prepared() -> Error {
    Error::new(ErrorKind::Other, "that copy is not being loaded")
}

/// Lets a prepared copy run, under a new id.
#[derive(Serialize, Deserialize)]
pub struct StartCopy {
    pub copy: ProcessId,
    pub options: RunOptions,
}

impl Request for StartCopy {
    type Reply = Started;

    fn perform(self, agent: &mut Agent) -> Result<Started> {
        let mut prepared = agent.state::<Copies>().take(self.copy)?;
        let loading = prepared.loading.take().ok_or_else(not_prepared);
        match loading.and_then(|loading| on_own_thread(|| loading.start(self.copy.pid, &self.options))) {
            Ok((running, warnings)) => {
                drop(prepared.watch.stop());
                adopt(agent, running, prepared.keeper, Duration::ZERO, warnings)
            }
            Err(error) => {
                prepared.end(agent);
                Err(error)
            }
        }
    }
}

/// What has happened to a copy so far.
#[derive(Serialize, Deserialize)]
pub struct ReviewCopy {
    pub copy: ProcessId,
}

impl Request for ReviewCopy {
    type Reply = Record;

    fn perform(self, agent: &mut Agent) -> Result<Record> {
        Ok(agent.state::<Copies>().get(self.copy)?.watch.record())
    }
}

#[derive(Serialize, Deserialize)]
pub struct EndCopy {
    pub copy: ProcessId,
}

impl Request for EndCopy {
    type Reply = Record;

    fn perform(self, agent: &mut Agent) -> Result<Record> {
        Ok(agent.state::<Copies>().take(self.copy)?.end(agent))
    }
}

/// Lets a copy outlive the agent.
#[derive(Serialize, Deserialize)]
pub struct KeepCopy {
    pub copy: ProcessId,
}

impl Request for KeepCopy {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Copies>().take(self.copy)?.keep()
    }
}
