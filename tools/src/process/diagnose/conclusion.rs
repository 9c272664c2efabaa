//! From evidence to a diagnosis.

use std::collections::{BTreeMap, HashSet};

use regraft_injector::Pid;

use super::chains::ChainFinder;
use super::evidence::Evidence;
use super::stack::{Names, Walk};
use super::view::verdict;
use super::{BusyThread, Diagnosis, SampledStack, Verdict, coupling, unclear};

/// `chosen` are the processes that the user asked about. What is wrong elsewhere in the group is only pointed out,
/// unless they wait for it.
pub fn conclude(evidence: &Evidence<'_>, chosen: &[Pid], busy: &BTreeMap<Pid, f64>, steady: HashSet<Pid>) -> Diagnosis {
    let (graph, names) = (evidence.graph(), evidence.names());
    let mut deadlocks = graph.deadlocks();
    let deadlocked = deadlocks.iter().flatten().copied().collect();
    let finder = ChainFinder { graph: &graph, deadlocked, busy: busy.keys().copied().collect(), steady };
    let coupled = coupling::members(&finder, chosen);
    let is_concerned =
        |pid: Pid| chosen.contains(&pid) || coupled.iter().any(|member| member.pid == pid as u32 && member.is_awaited);
    let matters = |tid: &Pid| is_concerned(graph.nodes[tid].process.id.pid);
    let (stuck, concerned) = (graph.stuck(), graph.capture.processes.iter().filter(|it| is_concerned(it.id.pid)));
    let unclear = concerned.flat_map(|process| unclear::threads(evidence, &finder, &stuck, process));
    deadlocks.retain(|cycle| cycle.iter().any(matters));
    let busy_thread = |(&tid, &cpu_share): (&Pid, &f64)| {
        let walks = evidence.samples.get(&tid).into_iter().flatten().chain(evidence.walk(tid));
        BusyThread { tid: tid as u32, cpu_share, stacks: recurring(walks, &names) }
    };
    let mut diagnosis = Diagnosis {
        verdict: Verdict::Healthy,
        summary: String::new(),
        deadlocks: deadlocks.iter().map(|cycle| cycle.iter().map(|&tid| tid as u32).collect()).collect(),
        chains: finder.chains(chosen),
        runaway: busy.keys().copied().filter(matters).map(|tid| tid as u32).collect(),
        unclear: unclear.map(|tid| tid as u32).collect(),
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
