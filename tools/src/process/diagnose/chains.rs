//! Following waits to the thread at their end.

use std::collections::HashSet;

use regraft_injector::Pid;

use super::graph::{Graph, Node, Waker};
use super::{Chain, WaitKind};

pub struct ChainFinder<'a> {
    pub graph: &'a Graph<'a>,
    deadlocked: HashSet<Pid>,
    pub busy: HashSet<Pid>,
    /// The threads whose waits have lasted, and are not just a moment of contention.
    pub steady: HashSet<Pid>,
}

impl<'a> ChainFinder<'a> {
    /// Also gives the deadlocks.
    pub fn new(graph: &'a Graph<'a>, busy: HashSet<Pid>, steady: HashSet<Pid>) -> (Self, Vec<Vec<Pid>>) {
        let deadlocks = graph.deadlocks();
        (Self { graph, deadlocked: HashSet::from_iter(deadlocks.concat()), busy, steady }, deadlocks)
    }

    /// One for each end that the threads of these processes wait for, the gravest and then the longest first.
    pub fn chains(&self, processes: &[Pid]) -> Vec<Chain> {
        let mut by_end = Vec::new();
        for node in processes.iter().flat_map(|&pid| self.graph.threads_of(Waker::Process(pid))) {
            let Some(chain) = self.from(node).filter(|_| !self.deadlocked.contains(&node.thread.tid)) else { continue };
            let end = match chain.threads[..] {
                // Whichever thread a cycle is entered at, its threads share a chain.
                [.., last] if chain.is_circular => self
                    .from(&self.graph.nodes[&(last as Pid)])
                    .and_then(|it| it.threads.into_iter().min())
                    .unwrap_or(last),
                [_, .., last] => last,
                // Threads that are all stopped, or that all want one lock without a known owner, share a chain too.
                _ => node.process.id.pid as u32,
            };
            let alone = (chain.threads.len() == 1).then(|| (node.kind.map(|kind| kind as u8), node.lock()));
            by_end.push(((end, alone), chain));
        }
        by_end.sort_by_cached_key(|(end, chain)| (*end, urgency(chain, chain.threads.len())));
        let mut chains = Vec::new();
        for alike in by_end.chunk_by(|one, next| one.0 == next.0) {
            let (first, heads) = (&alike[0].1, alike.iter().map(|(_, chain)| chain.threads[0]));
            chains.push(Chain { others: heads.filter(|tid| !first.threads.contains(tid)).collect(), ..first.clone() });
        }
        // The end of a longer chain is no chain of its own.
        let ends: HashSet<u32> = chains.iter().filter_map(|chain| chain.threads[1..].last().copied()).collect();
        chains.retain(|chain| chain.threads.len() > 1 || !chain.others.is_empty() || !ends.contains(&chain.threads[0]));
        chains.sort_by_cached_key(|chain| urgency(chain, chain.threads.len() + chain.others.len()));
        chains
    }

    /// Whether a thread is deadlocked, or held up by a blocking chain.
    pub fn is_stuck(&self, node: &Node<'_>) -> bool {
        self.deadlocked.contains(&node.thread.tid) || self.from(node).is_some_and(|chain| chain.is_blocking)
    }

    fn from(&self, head: &Node<'_>) -> Option<Chain> {
        let (mut path, mut last) = (vec![head.thread.tid], head);
        let (mut is_blocking, mut is_circular) = (false, false);
        while self.steady.contains(&last.thread.tid) && !self.deadlocked.contains(&last.thread.tid) {
            is_blocking |= last.is_held_up();
            let candidates = self.candidates(last);
            let Some(&next) = candidates.iter().min_by_key(|next| self.rank(next)) else { break };
            is_circular = path.contains(&next.thread.tid);
            if is_circular {
                break;
            }
            path.push(next.thread.tid);
            last = next;
        }
        let end = last.thread.tid;
        is_blocking |= path.len() > 1 && (self.deadlocked.contains(&end) || self.busy.contains(&end));
        let way_out = is_circular.then(|| self.way_out(&path)).flatten();
        let threads = path.into_iter().map(|tid| tid as u32).collect::<Vec<_>>();
        let chain = Chain { threads, others: Vec::new(), is_blocking, is_circular, way_out };
        (chain.threads.len() > 1 || is_blocking).then_some(chain)
    }

    /// Where a wait could be for any thread of its own process, none is blamed.
    fn candidates(&self, node: &Node<'_>) -> Vec<&Node<'_>> {
        let own = Waker::Process(node.process.id.pid);
        Vec::from_iter(node.awaited().into_iter().filter(|&it| it != own).map(|it| self.graph.threads_of(it))).concat()
    }

    /// Of the threads that could end a wait, the one that is most likely meant to comes first.
    fn rank(&self, node: &Node<'_>) -> impl Ord {
        let tid = node.thread.tid;
        let is_steady = self.steady.contains(&tid);
        let waits_for_another = is_steady && node.kind != Some(WaitKind::Join) && !node.awaited().is_empty();
        let is_held_up = is_steady && node.is_held_up();
        (!self.deadlocked.contains(&tid), !is_held_up, !self.busy.contains(&tid), !waits_for_another, tid)
    }

    fn way_out(&self, path: &[Pid]) -> Option<u32> {
        let members = || path.iter().map(|tid| &self.graph.nodes[tid]);
        let mut outside = members().flat_map(|node| self.candidates(node)).filter(|it| !path.contains(&it.thread.tid));
        outside.find(|node| node.needs.iter().all(|need| need.is_open)).map(|node| node.thread.tid as u32)
    }
}

/// A key that sorts blocking chains first, and then those with more threads.
fn urgency(chain: &Chain, threads: usize) -> u64 {
    u64::from(!chain.is_blocking) << 32 | u64::from(u32::MAX - threads as u32)
}
