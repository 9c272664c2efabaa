//! From evidence to a diagnosis.

use regraft_injector::Pid;
use regraft_injector::capture::{Awaited, ProcessFacts, ThreadFacts};

use super::chains::ChainFinder;
use super::evidence::Evidence;
use super::graph::{Node, Waker};
use super::load::Before;
use super::purpose::{Purpose, purpose};
use super::stack::{Names, Walk};
use super::view::verdict;
use super::{BusyThread, Diagnosis, SampledStack, Verdict, WaitKind, coupling};

/// `chosen` are the processes that the user asked about. What is wrong elsewhere in the group is only pointed out,
/// unless they wait for it.
pub fn conclude(evidence: &Evidence<'_>, chosen: &[Pid], before: &Before<'_>) -> Diagnosis {
    let (graph, names) = (evidence.graph(), evidence.names());
    let (busy, steady) = (before.busy(graph.capture), before.steady(graph.capture));
    log::debug!("{} threads have stayed in one wait, and these are busy: {busy:?}", steady.len());
    let (finder, mut deadlocks) = ChainFinder::new(&graph, busy.iter().map(|it| it.0).collect(), steady);
    let coupled = coupling::members(&finder, chosen);
    let is_concerned =
        |pid: Pid| chosen.contains(&pid) || coupled.iter().any(|member| member.pid == pid as u32 && member.is_awaited);
    let matters = |tid: &Pid| is_concerned(graph.nodes[tid].process.id.pid);
    let (stuck, mut unclear) = (graph.stuck(), Vec::new());
    for process in graph.capture.processes.iter().filter(|it| is_concerned(it.id.pid)) {
        unclear.extend(unclear_threads(evidence, &finder, &stuck, process));
    }
    deadlocks.retain(|cycle| cycle.iter().any(matters));
    let busy_thread = |&(tid, cpu_share): &(Pid, f64)| {
        let walks = evidence.samples.get(&tid).map_or(&[][..], Vec::as_slice).iter().chain(evidence.walk(tid));
        BusyThread { tid: tid as u32, cpu_share, stacks: recurring(walks, &names) }
    };
    let mut diagnosis = Diagnosis {
        verdict: Verdict::Healthy,
        summary: String::new(),
        deadlocks: deadlocks.iter().map(|cycle| cycle.iter().map(|&tid| tid as u32).collect()).collect(),
        chains: finder.chains(chosen),
        runaway: busy.iter().map(|it| it.0).filter(matters).map(|tid| tid as u32).collect(),
        unclear,
        busy: busy.iter().map(busy_thread).collect(),
        coupled,
        shared_spikes: Vec::new(),
        interval: None,
        comparisons: Vec::new(),
        survey: evidence.survey(&graph, &names),
    };
    (diagnosis.verdict, diagnosis.summary) = verdict::of(&diagnosis);
    diagnosis
}

fn recurring<'a>(walks: impl Iterator<Item = &'a Walk>, names: &Names) -> Vec<SampledStack> {
    let mut stacks: Vec<SampledStack> = Vec::new();
    for stack in walks.map(|walk| names.frames(&walk.frames)).filter(|stack| !stack.is_empty()) {
        let is_alike = |other: &&mut SampledStack| {
            other.stack.iter().map(|it| &it.procedure).eq(stack.iter().map(|it| &it.procedure))
        };
        match stacks.iter_mut().find(is_alike) {
            Some(other) => other.count += 1,
            None => stacks.push(SampledStack { count: 1, stack }),
        }
    }
    stacks.sort_by_cached_key(|sampled| u64::MAX - sampled.count as u64);
    stacks
}

/// The threads of a process that may be idle, or may wait for something that cannot be seen into. `stuck` is sorted, and
/// has all that no thread could ever wake.
fn unclear_threads(all: &Evidence<'_>, finder: &ChainFinder<'_>, stuck: &[Waker], process: &ProcessFacts) -> Vec<u32> {
    let own = Waker::Process(process.id.pid);
    let purpose = |node: &Node<'_>| {
        let walk = all.walk(node.thread.tid).filter(|_| node.kind == Some(WaitKind::Condition));
        walk.map_or(Purpose::Unknown, purpose)
    };
    let nodes = Vec::from_iter(finder.graph.threads_of(own).into_iter().map(|node| (node, purpose(node))));
    let is_timed = |node: &Node<'_>| node.thread.call.as_ref().is_some_and(|call| call.is_timed);
    // A pool has several threads on one object. A cycle of objects that serve as locks takes two, or two processes.
    let awaited = |wanted: Purpose| {
        let waiters = nodes.iter().filter(|&&(node, purpose)| purpose == wanted && !is_timed(node));
        // A condition of glibc's has two futexes, in one word.
        Vec::from_iter(waiters.filter_map(|(node, _)| node.futex()).map(|futex| futex.address.0 / 8))
    };
    let (semaphores, conditions) = (awaited(Purpose::Semaphore), awaited(Purpose::Condition));
    let differ = |objects: &[u64]| objects.iter().any(|object| *object != objects[0]);
    // One thread alone may hold the semaphore that it waits for, unless it is there for a signal handler to post.
    let has_semaphores = differ(&semaphores) || semaphores.len() == 1 && !process.handles_signals;
    let is_beyond_waking = !process.handles_signals && stuck.binary_search(&own).is_ok();
    let is_unclear = |&(node, purpose): &(&Node<'_>, Purpose)| match (node.kind, purpose) {
        (None, _) => node.thread.state == 'S' && node.thread.place.is_none() && !node.thread.gaps.is_empty(),
        // A runtime may wake a thread now and then to try its lock again.
        (_, Purpose::Runtime) => true,
        _ if !finder.steady.contains(&node.thread.tid) => false,
        _ if node.awaits_latch => true,
        // A lock of the program's own may have a time limit, and try again.
        (Some(WaitKind::Condition), Purpose::Unknown | Purpose::Barrier) => true,
        _ if is_timed(node) => false,
        (Some(WaitKind::Semaphore), _) => true,
        (Some(WaitKind::Io | WaitKind::Other), _) => !node.is_held_up() && !awaits_input(node.thread),
        (Some(WaitKind::Condition), _) if is_beyond_waking => true,
        (_, Purpose::Condition) => differ(&conditions),
        (_, Purpose::Semaphore) => has_semaphores || node.futex().is_some_and(|futex| futex.is_shared),
        _ => false,
    };
    nodes.into_iter().filter(is_unclear).map(|(node, _)| node.thread.tid as u32).collect()
}

/// Whether a call on a file or a queue waits for nothing but input. An `open` or a `splice` may wait for more.
fn awaits_input(thread: &ThreadFacts) -> bool {
    match (thread.awaited(), &thread.call) {
        (Awaited::Descriptors(all), _) => all.iter().all(|(_, interest)| !interest.write),
        (_, call) => {
            call.as_ref().is_some_and(|call| ["msgrcv", "io_getevents", "io_pgetevents"].contains(&&*call.name))
        }
    }
}
