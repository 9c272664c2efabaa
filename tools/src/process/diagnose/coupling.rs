//! How each member of a group is coupled, and whose use of the processor goes together.

use std::collections::{HashMap, HashSet};

use regraft_injector::Pid;
use regraft_injector::capture::{Through, Usage};

use super::chains::ChainFinder;
use super::graph::{Graph, Node, Waker};
use super::load::share_between;
use super::{Coupling, Member, Strength, WaitKind};

/// A spike is at least this share of a processor, and this many times the process's mean.
const LEAST_SPIKE: f64 = 0.1;
const LEAST_RISE: f64 = 1.3;

/// Every process of the capture but the first of those `chosen`, the most closely coupled first.
pub fn members(finder: &ChainFinder<'_>, chosen: &[Pid]) -> Vec<Member> {
    let graph = finder.graph;
    let waits = waits_between_processes(graph);
    let mut awaited: HashMap<Pid, (Coupling, Pid)> = HashMap::new();
    let mut queue = chosen.to_vec();
    while let Some(pid) = queue.pop() {
        for &(from, to, by) in waits.iter().filter(|(from, ..)| *from == pid) {
            awaited.entry(to).or_insert_with(|| {
                queue.push(to);
                (by, from)
            });
        }
    }
    let is_in_chain = |pid: &Pid| chosen.contains(pid) || awaited.contains_key(pid);
    let coupling = |pid: Pid| {
        let waiting =
            || waits.iter().find(|(from, to, _)| *from == pid && is_in_chain(to)).map(|&(_, to, by)| (by, to));
        if let Some((by, with)) = awaited.get(&pid).copied().or_else(waiting) {
            return (Strength::Strong, by, with);
        }
        let others = graph.capture.processes.iter().filter(|other| other.id.pid != pid);
        let links =
            others.flat_map(|other| other.links.iter().filter(|link| link.pid == pid).map(|link| (other.id.pid, link)));
        let best = links.map(|(with, link)| (!is_in_chain(&with), strength_and_kind(&link.through), with)).min();
        best.map_or((Strength::Meaning, Coupling::Named, chosen[0]), |(_, (strength, by), with)| (strength, by, with))
    };
    let member = |pid: Pid| {
        let (strength, by, with) = coupling(pid);
        let threads = |is_wanted: &dyn Fn(&Node<'_>) -> bool| {
            let nodes = graph.threads_of(Waker::Process(pid)).into_iter().filter(|node| is_wanted(node));
            nodes.map(|node| node.thread.tid as u32).collect()
        };
        let (busy, stuck) = (threads(&|it| finder.busy.contains(&it.thread.tid)), threads(&|it| finder.is_stuck(it)));
        Member { pid: pid as u32, strength, by, with: with as u32, is_awaited: awaited.contains_key(&pid), busy, stuck }
    };
    let pids = graph.capture.processes.iter().map(|process| process.id.pid);
    let mut members: Vec<Member> = pids.filter(|&pid| pid != chosen[0]).map(member).collect();
    members.sort_by_cached_key(|member| (member.strength as u64) << 32 | u64::from(member.pid));
    members
}

fn waits_between_processes(graph: &Graph<'_>) -> Vec<(Pid, Pid, Coupling)> {
    let mut waits = Vec::new();
    for node in graph.nodes.values() {
        let from = node.process.id.pid;
        for to in node.awaited().into_iter().filter_map(|waker| graph.process_of(waker)).filter(|&to| to != from) {
            let is_piped =
                || node.process.links.iter().any(|it| it.pid == to && matches!(it.through, Through::Pipe { .. }));
            let by = match node.kind {
                Some(WaitKind::Pipe) => Coupling::Pipe,
                Some(WaitKind::Poll | WaitKind::Io) if is_piped() => Coupling::Pipe,
                Some(WaitKind::Socket | WaitKind::Poll | WaitKind::Io) => Coupling::Socket,
                Some(WaitKind::FileLock) => Coupling::FileLock,
                Some(WaitKind::Child | WaitKind::Vfork) => Coupling::Child,
                _ => Coupling::SharedMemory,
            };
            waits.push((from, to, by));
        }
    }
    waits.sort_by_cached_key(|&(_, to, by)| (to as u64) << 8 | by as u64);
    waits.dedup();
    waits
}

fn strength_and_kind(through: &Through) -> (Strength, Coupling) {
    match through {
        Through::Pipe { .. } => (Strength::Weak, Coupling::Pipe),
        Through::Socket { .. } => (Strength::Weak, Coupling::Socket),
        Through::Lock { .. } => (Strength::Weak, Coupling::FileLock),
        Through::Event { .. } => (Strength::Meaning, Coupling::Event),
        Through::Memory { name, .. } if name.starts_with("/dev/shm/sem.") => (Strength::Meaning, Coupling::Semaphore),
        Through::Memory { .. } => (Strength::Meaning, Coupling::SharedMemory),
        Through::Semaphores { .. } => (Strength::Meaning, Coupling::Semaphore),
    }
}

/// The sets of processes that have most of their spikes in the same slices of time. All were measured together.
pub fn shared_spikes(histories: &[(Pid, Vec<Usage>)]) -> Vec<Vec<u32>> {
    let mut sets: Vec<(HashSet<usize>, Vec<u32>)> = Vec::new();
    for &(pid, ref history) in histories {
        let own = spikes(history);
        let is_alike = |other: &HashSet<usize>| 2 * own.intersection(other).count() > own.union(other).count();
        match sets.iter_mut().find(|(slices, _)| is_alike(slices)) {
            Some((_, pids)) => pids.push(pid as u32),
            None => sets.push((own, vec![pid as u32])),
        }
    }
    sets.into_iter().map(|(_, pids)| pids).filter(|pids| pids.len() > 1).collect()
}

fn spikes(history: &[Usage]) -> HashSet<usize> {
    let shares: Vec<f64> = history.array_windows().map(|[before, after]| share_between(before, after)).collect();
    let least = (LEAST_RISE * shares.iter().sum::<f64>() / shares.len() as f64).max(LEAST_SPIKE);
    (0..shares.len()).filter(|&slice| shares[slice] >= least).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each digit is the tenths of a processor in one slice.
    fn history(tenths: &str) -> Vec<Usage> {
        let mut history = vec![Usage::default()];
        for digit in tenths.bytes() {
            let last = history[history.len() - 1];
            let processor_time = last.processor_time + Duration::from_millis(10) * u32::from(digit - b'0');
            history.push(Usage { taken: last.taken + Duration::from_millis(100), processor_time, ..last });
        }
        history
    }

    #[test]
    fn only_processes_that_rise_together_share_spikes() {
        let uses = ["0099000990", "1178111861", "9900099000", "9999999999", "9999999999", "0000000000", "0000000000"];
        let histories = Vec::from_iter((1..).zip(uses.map(history)));
        assert_eq!(shared_spikes(&histories), [[1, 2]]);
    }
}
