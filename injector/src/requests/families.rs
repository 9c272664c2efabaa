//! Patches, in all the processes that have inherited them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Apply, Endings, LONGEST_WAIT, Opened, PatchId, Request, Stores};
use crate::ProcessAddress;
use crate::agent::Agent;
use crate::ending::descriptor_limit;
use crate::error::{Error, ErrorKind, Result};
use crate::patch::gate::{self, Gate};
use crate::patch::members::{self, Census, Scope, View};
pub use crate::patch::nursery::CRASHES;
use crate::patch::nursery::Nursery;
use crate::patch::{self, Pages, Restoration, State, deposit};
pub use crate::patch::{FamilyId, Restored};
use crate::process::{self, Pid, Process, ProcessId};
use crate::trace::permission;

/// A family that this agent has begun.
struct Begun {
    scope: Scope,
    /// The processes that earlier surveys found to be no members.
    outsiders: HashSet<Pid>,
    gates: Vec<Gate>,
    /// It is restored if the client is lost.
    is_owned: bool,
    overrides_seccomp: bool,
}

#[derive(Default)]
struct Families(HashMap<FamilyId, Begun>);

impl Drop for Families {
    fn drop(&mut self) {
        for family in self.0.values().filter(|family| family.is_owned) {
            family.gates.iter().for_each(Gate::open);
            let mut agent = Agent::default();
            agent.overrides_seccomp = family.overrides_seccomp;
            _ = Restoration::run(&agent, &family.scope, false);
        }
    }
}

/// Gives how long the process was stopped.
#[derive(Serialize, Deserialize)]
pub struct ApplyInFamily {
    pub apply: Apply,
    pub family: FamilyId,
}

impl Request for ApplyInFamily {
    type Reply = Duration;

    fn perform(self, agent: &mut Agent) -> Result<Duration> {
        let Self { apply: Apply { process, image, is_kept }, family } = self;
        check_spare_descriptors()?;
        let overrides_seccomp = agent.overrides_seccomp;
        let begun = match agent.state::<Families>().0.entry(family) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                let (copy, since) = (View::of(Process::find(process)?)?.copy(), process::ticks_now().saturating_sub(1));
                let scope = Scope { families: [family].into(), copy, known: HashSet::new(), since };
                entry.insert(Begun {
                    scope,
                    outsiders: HashSet::new(),
                    gates: Vec::new(),
                    is_owned: !is_kept,
                    overrides_seccomp,
                })
            }
        };
        begun.scope.known.insert(process);
        begun.outsiders.remove(&process.pid);
        let applied = agent.with_threads(process, move |threads| patch::apply(threads, &image, family))?;
        agent.state::<Stores>().add(PatchId { process, start: applied.start }, applied.shared);
        Ok(applied.pause)
    }
}

/// Makes a process map the shared pages of others' patches too, so that `detach` finds them after those have ended.
#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub process: ProcessId,
    pub family: FamilyId,
    pub patches: Vec<PatchId>,
    /// The note that they all have.
    pub note: ByteBuf,
}

impl Request for Deposit {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        let Self { process, family, patches, note } = self;
        if let Some(begun) = agent.state::<Families>().0.get_mut(&family) {
            begun.scope.known.insert(process);
            begun.outsiders.remove(&process.pid);
        }
        let stores = &*agent.state::<Stores>();
        let all = Vec::from_iter(patches.iter().flat_map(|patch| stores.of(patch)).cloned());
        agent.with_threads(process, move |threads| deposit::make(threads, family, note.into_vec(), &all))
    }
}

/// Leaves a family's patches in when the agent ends.
#[derive(Serialize, Deserialize)]
pub struct KeepFamily(pub FamilyId);

impl Request for KeepFamily {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Families>().0.remove(&self.0);
        patch::Decoded::forget();
        Ok(())
    }
}

/// The processes that have the edits of a family which this agent has begun. Their ends can be asked for afterwards.
#[derive(Serialize, Deserialize)]
pub struct SurveyFamily(pub FamilyId);

#[derive(Serialize, Deserialize)]
pub struct Relative {
    pub opened: Opened,
    /// It has unloaded a component that had a patch.
    pub has_unloaded: bool,
}

impl Request for SurveyFamily {
    type Reply = Vec<Relative>;

    fn perform(self, agent: &mut Agent) -> Result<Vec<Relative>> {
        let Some(begun) = agent.state::<Families>().0.get_mut(&self.0) else { return Ok(Vec::new()) };
        let began = Instant::now();
        let mut members = Census::take(&begun.scope, &mut begun.outsiders)?.members;
        if members.is_empty() {
            // The last one may have forked and ended while we looked.
            members = Census::take(&begun.scope, &mut begun.outsiders)?.members;
        }
        members.retain(|member| member.is_patched);
        if members.iter().any(|member| member.has_unloaded) {
            begun.gates.iter().for_each(Gate::note_unloading);
        }
        make_room_for(members.len());
        members.iter().for_each(|member| _ = agent.state::<Endings>().watch(member.id, false));
        agent.state::<Nursery>().hand_over(self.0, began, &Vec::from_iter(members.iter().map(|member| member.id)));
        let relative =
            |member: &members::Member| Relative { opened: Opened::new(member.id), has_unloaded: member.has_unloaded };
        Ok(members.iter().map(relative).collect())
    }
}

/// Looks out for children that crash between two [surveys](SurveyFamily).
#[derive(Serialize, Deserialize)]
pub struct WatchChildren {
    pub family: FamilyId,
    pub members: Vec<ProcessId>,
}

impl Request for WatchChildren {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Nursery>().watch(self.family, &self.members);
        Ok(())
    }
}

/// Ends [`WatchChildren`]. Gives those that crashed and were in no survey, each with the signal.
#[derive(Serialize, Deserialize)]
pub struct TakeEarlyDeaths(pub FamilyId);

impl Request for TakeEarlyDeaths {
    type Reply = Vec<(Pid, i32)>;

    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        Ok(agent.state::<Nursery>().take_deaths(self.0))
    }
}

/// Each member of a family, and each set of shared pages, takes a descriptor of ours.
pub(super) fn make_room_for(descriptors: usize) {
    if descriptors > 256 {
        crate::reflect::allow_many_files();
    }
}

/// A patch must not take the descriptors that undoing it needs.
fn check_spare_descriptors() -> Result<()> {
    const SPARE: u64 = 24;
    let is_short =
        || process::numbers_in("/proc/self/fd").map_or(0, |all| all.len() as u64) + SPARE > descriptor_limit();
    if is_short() {
        crate::reflect::allow_many_files();
    }
    if is_short() {
        return Err(Error::new(ErrorKind::Other, "regraft has too few descriptors left; raise `ulimit -n`"));
    }
    Ok(())
}

/// Takes the patches of a family that this agent has begun out of every process.
#[derive(Serialize, Deserialize)]
pub struct RestoreFamily(pub FamilyId);

impl Request for RestoreFamily {
    type Reply = Vec<Restored>;

    fn perform(self, agent: &mut Agent) -> Result<Vec<Restored>> {
        let Some(scope) = agent.state::<Families>().0.get(&self.0).map(|begun| begun.scope.clone()) else {
            return Ok(Vec::new());
        };
        let outcomes = Restoration::run(agent, &scope, false)?.outcomes;
        if outcomes.iter().all(|outcome| outcome.failure.is_none()) {
            KeepFamily(self.0).perform(agent)?;
        }
        Ok(outcomes)
    }
}

/// Takes all patches out of a process, and out of all others that have the same ones. That includes those which it had
/// before it started another program, if a descendant still has them.
#[derive(Serialize, Deserialize)]
pub struct Detach {
    pub process: ProcessId,
    /// All other patches of its descendants go too.
    pub includes_descendants: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Detached {
    pub processes: Vec<Restored>,
    /// What [`ReadShared`](super::ReadShared) can now give: each patch with its family, its note, and whether its edits
    /// were in.
    pub results: Vec<(PatchId, FamilyId, ByteBuf, bool)>,
}

impl Request for Detach {
    type Reply = Detached;

    fn perform(self, agent: &mut Agent) -> Result<Detached> {
        let view = View::of(Process::find(self.process)?)?;
        let mut families: HashSet<_> = view.patches()?.into_iter().map(|(_, label)| label.family).collect();
        let descendants = members::descendants(self.process)?;
        for &id in &descendants {
            let patches = Process::find(id).and_then(View::of).and_then(|view| view.patches()).unwrap_or_default();
            let theirs = patches.into_iter().map(|(_, label)| label.family);
            families.extend(theirs.filter(|family| self.includes_descendants || family.has_first(self.process)));
        }
        let since = families.iter().map(|family| family.started).min().unwrap_or(u64::MAX);
        let scope = Scope { families, copy: view.copy(), known: [self.process].into(), since };
        let Restoration { outcomes, rescued, .. } = Restoration::run(agent, &scope, true)?;
        patch::Decoded::forget();
        // A regraft may have been killed before it had mapped anything in one of them.
        for id in descendants.into_iter().filter(|id| permission::other_tracer(id.pid).is_none()) {
            _ = agent.with_threads(id, patch::close_strays);
        }
        crate::reflect::reap_abandoned(agent, self.process);
        let mut results = Vec::new();
        for patch::Rescued { process, start, family, note, was_applied, shared, .. } in rescued {
            agent.state::<Stores>().add(PatchId { process, start }, Some(shared));
            results.push((PatchId { process, start }, family, note.into(), was_applied));
        }
        Ok(Detached { processes: outcomes, results })
    }
}

/// The existing descendants of a process that could be patched, parents first.
#[derive(Serialize, Deserialize)]
pub struct ListDescendants {
    pub process: ProcessId,
}

impl Request for ListDescendants {
    type Reply = Vec<Opened>;

    fn perform(self, agent: &mut Agent) -> Result<Vec<Opened>> {
        let all = members::descendants(self.process)?;
        make_room_for(2 * all.len());
        all.iter().for_each(|&id| _ = agent.state::<Endings>().watch(id, false));
        Ok(all.into_iter().map(Opened::new).collect())
    }
}

/// The processes that have a patch's edits in them, among those that we may read.
#[derive(Serialize, Deserialize)]
pub struct ListPatched;

impl Request for ListPatched {
    type Reply = Vec<Pid>;

    fn perform(self, _: &mut Agent) -> Result<Vec<Pid>> {
        let is_patched = |pid: Pid| {
            let process = Process::open(pid).ok()?;
            let mappings = process.mappings().ok().filter(|all| all.iter().any(patch::Region::starts_at))?;
            let regions = patch::Region::all(&process.memory().ok()?, &mappings).ok()?;
            regions.iter().any(|region| region.state == State::Applied).then_some(pid)
        };
        Ok(process::numbers_in("/proc")?.into_iter().filter_map(is_patched).collect())
    }
}

/// A process that has pages of a family which another agent began. If we may not read the first, that is taken to.
#[derive(Serialize, Deserialize)]
pub struct FindHolder {
    pub family: FamilyId,
    pub first: ProcessId,
}

impl Request for FindHolder {
    type Reply = Option<Pid>;

    fn perform(self, _: &mut Agent) -> Result<Option<Pid>> {
        let holds = |process| Ok::<_, Error>(View::of(process)?.patches()?.iter().any(|it| it.1.family == self.family));
        if Process::find(self.first).is_ok_and(|first| holds(first).unwrap_or(true)) {
            return Ok(Some(self.first.pid));
        }
        Ok(process::numbers_in("/proc")?.into_iter().find(|&pid| Process::open(pid).and_then(holds).unwrap_or(false)))
    }
}

/// The patches of a process whose components have been unloaded: where each starts, and whose it is.
#[derive(Serialize, Deserialize)]
pub struct ListUnloaded {
    pub process: ProcessId,
}

impl Request for ListUnloaded {
    type Reply = Vec<(ProcessAddress, FamilyId)>;

    fn perform(self, _: &mut Agent) -> Result<Self::Reply> {
        let view = View::of(Process::find(self.process)?)?;
        let mut unloaded = Vec::new();
        for (region, label) in view.patches()? {
            unloaded.extend(label.is_unloaded(&view, &region)?.then_some((region.start, label.family)));
        }
        Ok(unloaded)
    }
}

/// Takes one patch out of one process. If its component has been unloaded, its pages go as a rewritten file's would
/// have, even if they are otherwise there for good.
#[derive(Serialize, Deserialize)]
pub struct Discard(pub PatchId);

impl Request for Discard {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        let PatchId { process, start } = self.0;
        agent.with_threads(process, move |threads| {
            let patches = View::of(threads.process)?.patches()?;
            let region = patches.into_iter().map(|(region, _)| region).find(|region| region.start == start);
            region.map_or(Ok(()), |region| patch::revert(threads, region, |_, _| Ok(Pages::MayGo)).map(drop))
        })
    }
}

/// Makes a member's loader wait for [`AwaitLoader`] at each change to its libraries. Says whether there was need.
#[derive(Serialize, Deserialize)]
pub struct GateLoader {
    pub process: ProcessId,
    pub family: FamilyId,
    /// The loader's `_dl_debug_state` and `_r_debug`.
    pub hook: ProcessAddress,
    pub record: ProcessAddress,
    /// Those of the patched libraries, if all are loaded.
    pub biases: Option<Vec<u64>>,
}

impl Request for GateLoader {
    type Reply = bool;

    fn perform(self, agent: &mut Agent) -> Result<bool> {
        let Self { process, family, hook, record, biases } = self;
        let view = View::of(Process::find(process)?)?;
        if view.patches()?.iter().any(|(region, label)| gate::is_gate(region) && label.family == family) {
            return Ok(true);
        } else if biases.is_some_and(|biases| gate::are_permanent(&view.memory, record, &biases)) {
            return Ok(false);
        }
        let gate = agent.with_threads(process, move |threads| Gate::install(threads, hook, family))?;
        agent.state::<Families>().0.get_mut(&family).into_iter().zip([gate]).for_each(|(it, gate)| it.gates.push(gate));
        Ok(true)
    }
}

/// Lets those loaders go on that the last such request found waiting, and waits for the next.
#[derive(Serialize, Deserialize)]
pub struct AwaitLoader {
    pub family: FamilyId,
    pub limit: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Loading {
    Quiet,
    Waiting,
    /// One has waited too long, and none waits any more.
    GaveUp,
}

impl Request for AwaitLoader {
    type Reply = Loading;

    fn perform(self, agent: &mut Agent) -> Result<Loading> {
        let Some(Begun { gates, .. }) = agent.state::<Families>().0.get_mut(&self.family) else {
            return Ok(Loading::Quiet);
        };
        gates.iter().for_each(Gate::serve);
        let began = Instant::now();
        loop {
            if gates.iter().any(Gate::is_open) {
                gates.iter().for_each(Gate::open);
                return Ok(Loading::GaveUp);
            } else if gates.iter_mut().map(Gate::has_visitor).filter(|&has_one| has_one).count() != 0 {
                return Ok(Loading::Waiting);
            } else if began.elapsed() >= self.limit.min(LONGEST_WAIT) {
                return Ok(Loading::Quiet);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// No loader waits from now on. Says whether one had tired of it already.
#[derive(Serialize, Deserialize)]
pub struct OpenGates(pub FamilyId);

impl Request for OpenGates {
    type Reply = bool;

    fn perform(self, agent: &mut Agent) -> Result<bool> {
        let gates = agent.state::<Families>().0.get(&self.0).map_or(&[][..], |begun| &begun.gates);
        let was_open = gates.iter().any(Gate::is_open);
        gates.iter().for_each(Gate::open);
        Ok(was_open)
    }
}
