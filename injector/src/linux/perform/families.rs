//! Patches, in all the processes that have inherited them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::patches::SharedPages;
use super::perform;
use super::processes::Endings;
use crate::error::{Error, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::ending::{descriptor_limit, make_room_for};
use crate::linux::patch::child_monitor::ChildMonitor;
use crate::linux::patch::gate::{self, Gate};
use crate::linux::patch::members::{self, Scan, Scope, View};
use crate::linux::patch::{self, Rescued, Restoration, result_region};
use crate::linux::process::{self, Process};
use crate::linux::trace::{imports, permission};
use crate::requests::{
    Apply, ApplyInFamily, AwaitLoader, Deposit, Detach, Detached, FamilyId, FindHolder, GateLoader, KeepFamily,
    LONGEST_WAIT, ListDescendants, ListPatched, ListUnloaded, Loading, OpenGates, Opened, PatchId, Relative,
    RestoreFamily, State, SurveyFamily, TakeEarlyDeaths, WatchChildren,
};
use crate::{Pid, ProcessId};

/// A family that this agent has begun.
#[derive(Default)]
struct OwnFamily {
    scope: Scope,
    /// The processes that earlier surveys found to be no members.
    outsiders: HashSet<Pid>,
    gates: Vec<Gate>,
    /// It is restored if the client is lost.
    is_owned: bool,
    overrides_seccomp: bool,
}

#[derive(Default)]
struct Families(HashMap<FamilyId, OwnFamily>);

impl Drop for Families {
    fn drop(&mut self) {
        for family in self.0.values().filter(|family| family.is_owned) {
            family.open_gates();
            let mut agent = Agent::default();
            agent.overrides_seccomp = family.overrides_seccomp;
            _ = Restoration::run(&agent, family.scope.clone(), false);
        }
    }
}

impl OwnFamily {
    /// Begins the family if this is its first member.
    fn join(agent: &mut Agent, family: FamilyId, process: ProcessId, is_kept: bool) -> Result<&mut Self> {
        let overrides_seccomp = agent.overrides_seccomp;
        let begun = match agent.state::<Families>().0.entry(family) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (copy, since) = (View::of(Process::find(process)?)?.copy(), process::ticks_now().saturating_sub(1));
                let scope = Scope { families: [family].into(), copy, known: HashSet::new(), since };
                entry.insert(Self { scope, is_owned: !is_kept, overrides_seccomp, ..Self::default() })
            }
        };
        begun.scope.known.insert(process);
        begun.outsiders.remove(&process.pid);
        Ok(begun)
    }

    /// Says whether a loader had given up waiting already.
    fn open_gates(&self) -> bool {
        let was_open = self.gates.iter().any(Gate::is_open);
        self.gates.iter().for_each(Gate::open);
        was_open
    }
}

fn own_family(agent: &mut Agent, family: FamilyId) -> Option<&mut OwnFamily> {
    agent.state::<Families>().0.get_mut(&family)
}

perform!(ApplyInFamily, |request, agent| {
    let ApplyInFamily { apply: Apply { process, image, is_kept }, family } = request;
    check_spare_descriptors()?;
    OwnFamily::join(agent, family, process, is_kept)?;
    let applied = agent.with_threads(process, move |threads| patch::apply(threads, &image, family))?;
    agent.state::<SharedPages>().add(PatchId { process, start: applied.start }, applied.shared);
    Ok(applied.pause)
});

perform!(Deposit, |request, agent| {
    let Deposit { process, family, patches, note } = request;
    OwnFamily::join(agent, family, process, true)?;
    let pages = &*agent.state::<SharedPages>();
    let all = Vec::from_iter(patches.iter().flat_map(|patch| pages.of(patch)).cloned());
    agent.with_threads(process, move |threads| result_region::make(threads, family, note.into_vec(), &all))
});

perform!(KeepFamily, |request, agent| {
    let families = &mut agent.state::<Families>().0;
    families.remove(&request.0);
    // Another family may have the same patch.
    if families.is_empty() {
        patch::Decoded::forget();
    }
    Ok(())
});

perform!(SurveyFamily, |request, agent| {
    let Some(begun) = own_family(agent, request.0) else { return Ok(Vec::new()) };
    let began = Instant::now();
    let mut members = Scan::take(&begun.scope, &mut begun.outsiders)?.members;
    if members.is_empty() {
        // The last one may have forked and ended while we looked.
        members = Scan::take(&begun.scope, &mut begun.outsiders)?.members;
    }
    members.retain(|member| member.is_patched);
    if members.iter().any(|member| member.has_unloaded) {
        begun.gates.iter().for_each(Gate::note_unloading);
    }
    make_room_for(members.len());
    members.iter().for_each(|member| _ = agent.state::<Endings>().watch(member.id, false));
    agent.state::<ChildMonitor>().hand_over(request.0, began, &Vec::from_iter(members.iter().map(|member| member.id)));
    let relative =
        |member: &members::Member| Relative { opened: Opened::new(member.id), has_unloaded: member.has_unloaded };
    Ok(members.iter().map(relative).collect())
});

perform!(WatchChildren, |request, agent| {
    agent.state::<ChildMonitor>().watch(request.family, &request.members);
    Ok(())
});

perform!(TakeEarlyDeaths, |request, agent| Ok(agent.state::<ChildMonitor>().take_deaths(request.0)));

/// A patch must not take the descriptors that undoing it needs.
fn check_spare_descriptors() -> Result<()> {
    const SPARE: u64 = 24;
    let is_short =
        || process::numbers_in("/proc/self/fd").map_or(0, |all| all.len() as u64) + SPARE > descriptor_limit();
    if is_short() {
        crate::linux::reflect::allow_many_files();
    }
    if is_short() {
        return Err(failure!(Other, "regraft has too few descriptors left; raise `ulimit -n`"));
    }
    Ok(())
}

perform!(RestoreFamily, |request, agent| {
    let Some(scope) = own_family(agent, request.0).map(|begun| begun.scope.clone()) else {
        return Ok(Vec::new());
    };
    let outcomes = Restoration::run(agent, scope, false)?.outcomes;
    if outcomes.iter().all(|outcome| outcome.failure.is_none()) {
        KeepFamily(request.0).perform(agent)?;
    }
    Ok(outcomes)
});

perform!(Detach, |request, agent| {
    let view = View::of(Process::find(request.process)?)?;
    let mut families: HashSet<_> = view.patches()?.into_iter().map(|(_, label)| label.family).collect();
    close_all_strays(agent, request.process);
    // Unrelated processes may start in the same clock tick, but only descendants are asked.
    let is_named_after = |family: &FamilyId| family.started != 0 && family.started == request.process.started;
    for id in members::descendants(request.process)? {
        let patches = Process::find(id).and_then(View::of).and_then(|view| view.patches()).unwrap_or_default();
        let theirs = patches.into_iter().map(|(_, label)| label.family);
        families.extend(theirs.filter(|family| request.includes_descendants || is_named_after(family)));
    }
    let since = families.iter().map(|family| family.started).min().unwrap_or(u64::MAX);
    let scope = Scope { families, copy: view.copy(), known: [request.process].into(), since };
    let Restoration { outcomes, rescued, applied, .. } = Restoration::run(agent, scope, true)?;
    patch::Decoded::forget();
    crate::linux::reflect::reap_abandoned(agent, request.process);
    let mut results = Vec::new();
    for Rescued { id, family, note, shared, inode } in rescued {
        agent.state::<SharedPages>().add(id, Some(shared));
        results.push((id, family, note.into(), applied.contains(&inode)));
    }
    Ok(Detached { processes: outcomes, results })
});

/// A regraft may have been killed with a descriptor open in a process and nothing mapped yet. Children go on
/// inheriting that until it is closed, so we go round until none is found.
fn close_all_strays(agent: &Agent, first: ProcessId) {
    const MOST_ROUNDS: usize = 8;
    let close = |id: &ProcessId| {
        permission::other_tracer(id.pid).is_none() && agent.with_threads(*id, patch::close_strays).unwrap_or(false)
    };
    for _ in 0..MOST_ROUNDS {
        let all = [first].into_iter().chain(members::descendants(first).unwrap_or_default());
        if all.filter(close).count() == 0 {
            break;
        }
    }
}

perform!(ListDescendants, |request, agent| {
    let all = members::descendants(request.process)?;
    make_room_for(2 * all.len());
    all.iter().for_each(|&id| _ = agent.state::<Endings>().watch(id, false));
    Ok(all.into_iter().map(Opened::new).collect())
});

perform!(ListPatched, |_, _| {
    let is_patched = |pid: Pid| {
        let patches = Process::open(pid).and_then(View::if_patched).ok()??.patches().ok()?;
        patches.iter().any(|(region, _)| region.state == State::Applied).then_some(pid)
    };
    Ok(process::numbers_in("/proc")?.into_iter().filter_map(is_patched).collect())
});

perform!(FindHolder, |request, _| {
    let holds = |process| Ok::<_, Error>(View::of(process)?.patches()?.iter().any(|it| it.1.family == request.family));
    if Process::find(request.first).is_ok_and(|first| holds(first).unwrap_or(true)) {
        return Ok(Some(request.first.pid));
    }
    Ok(process::numbers_in("/proc")?.into_iter().find(|&pid| Process::open(pid).and_then(holds).unwrap_or(false)))
});

perform!(ListUnloaded, |request, _| {
    let view = View::of(Process::find(request.process)?)?;
    let mut unloaded = Vec::new();
    for (region, label) in view.patches()? {
        unloaded.extend(label.is_unloaded(&view, &region)?.then_some((region.start, label.family)));
    }
    Ok(unloaded)
});

perform!(GateLoader, |request, agent| {
    let GateLoader { process, family, hook, record, biases } = request;
    let view = View::of(Process::find(process)?)?;
    if view.patches()?.iter().any(|(region, label)| gate::is_gate(region) && label.family == family) {
        return Ok(true);
    }
    // Even a library that is never unloaded can get a second instance.
    let may_load_again = || imports::has("dlmopen", &view.mappings, &view.memory) == Some(true);
    if biases.is_some_and(|biases| gate::are_permanent(&view.memory, record, &biases)) && !may_load_again() {
        return Ok(false);
    }
    let gate = agent.with_threads(process, move |threads| Gate::install(threads, hook, family))?;
    OwnFamily::join(agent, family, process, true)?.gates.push(gate);
    Ok(true)
});

perform!(AwaitLoader, |request, agent| {
    let Some(OwnFamily { gates, .. }) = own_family(agent, request.family) else {
        return Ok(Loading::Quiet);
    };
    gates.iter().for_each(Gate::serve);
    let began = Instant::now();
    loop {
        if gates.iter().any(Gate::is_open) {
            gates.iter().for_each(Gate::open);
            return Ok(Loading::GaveUp);
        } else if gates.iter_mut().map(Gate::has_new_call).filter(|&has_one| has_one).count() != 0 {
            return Ok(Loading::Waiting);
        } else if began.elapsed() >= request.limit.min(LONGEST_WAIT) {
            return Ok(Loading::Quiet);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
});

perform!(OpenGates, |request, agent| Ok(own_family(agent, request.0).is_some_and(|begun| begun.open_gates())));
