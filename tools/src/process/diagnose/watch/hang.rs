//! Noticing a hang cheaply. Only the process's own threads are polled; the rest of the system is searched when one of
//! them has stayed in a wait that could be a hang.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::time::{Duration, Instant};

use regraft_injector::Pid;
use regraft_injector::capture::{Awaited, Futex, Reach, Role, ThreadFacts};

use super::trigger::usage;
use crate::error::Result;
use crate::process::diagnose::chains::ChainFinder;
use crate::process::diagnose::examiner::{capture, evidence};
use crate::process::diagnose::load::{has_stayed, is_in_same_wait};
use crate::process::diagnose::stack::FileCache;
use crate::process::diagnose::view::words;
use crate::process::live::Process;

struct Waiter {
    facts: ThreadFacts,
    since: Instant,
    is_reported: bool,
}

pub struct HangDetector {
    time: Duration,
    waiters: HashMap<Pid, Waiter>,
    /// While this stays the same, no thread has run.
    processor_time: Option<Duration>,
    searched: Option<Instant>,
}

impl HangDetector {
    pub fn new(time: Duration) -> Self {
        Self { time, waiters: HashMap::new(), processor_time: None, searched: None }
    }

    pub fn check(&mut self, process: &Process) -> Result<Option<String>> {
        let used = usage(process)?.processor_time;
        if self.processor_time.replace(used) != Some(used) {
            self.look(process)?;
        }
        let is_overdue = |waiter: &Waiter| waiter.since.elapsed() >= self.time;
        let overdue: HashSet<Pid> = self.waiters.iter().filter(|(_, it)| is_overdue(it)).map(|(&tid, _)| tid).collect();
        let is_known = self.waiters.values().any(|waiter| waiter.is_reported);
        if overdue.is_empty() || is_known || self.searched.is_some_and(|then| then.elapsed() < self.time) {
            return Ok(None);
        }
        self.searched = Some(Instant::now());
        let stuck = stuck_among(process, &overdue)?;
        log::debug!("of the threads {overdue:?}, which have waited long enough, {stuck:?} are stuck");
        self.waiters.iter_mut().for_each(|(&tid, waiter)| waiter.is_reported = stuck.contains(&(tid as u32)));
        let reason = format!("{} stayed stuck for {}", words::threads(&stuck), words::time(self.time));
        Ok((!stuck.is_empty()).then_some(reason))
    }

    fn look(&mut self, process: &Process) -> Result<()> {
        let threads = capture(slice::from_ref(process), Reach::Threads)?.processes.pop().unwrap_or_default().threads;
        let mut earlier = std::mem::take(&mut self.waiters);
        for facts in threads.into_iter().filter(could_hang) {
            // The copies that follow a report wake every thread.
            let is_same = |it: &Waiter| {
                if it.is_reported { is_in_same_wait(&it.facts, &facts) } else { has_stayed(&it.facts, &facts) }
            };
            let known = earlier.remove(&facts.tid).filter(is_same).map(|it| (it.since, it.is_reported));
            let (since, is_reported) = known.unwrap_or_else(|| (Instant::now(), false));
            self.waiters.insert(facts.tid, Waiter { facts, since, is_reported });
        }
        Ok(())
    }
}

fn could_hang(thread: &ThreadFacts) -> bool {
    match (thread.state, &thread.call) {
        ('D', _) => true,
        ('S', Some(call)) => match &call.awaited {
            Awaited::Futex(futex) => futex.role != Role::Other,
            Awaited::Descriptors(all) => !call.is_timed || all.iter().any(|(_, interest)| interest.write),
            Awaited::FileLock { .. } | Awaited::Child(_) | Awaited::Path(_) => true,
            _ => false,
        },
        _ => false,
    }
}

fn stuck_among(process: &Process, overdue: &HashSet<Pid>) -> Result<Vec<u32>> {
    let (chosen, cache) = (slice::from_ref(process), FileCache::default());
    let mut evidence = evidence(chosen, capture(chosen, Reach::Group)?, &cache);
    evidence.take_stacks(false, &|thread| {
        overdue.contains(&thread.tid)
            && matches!(thread.awaited(), Awaited::Futex(Futex { role: Role::PerhapsLock, .. }))
    });
    let graph = evidence.graph();
    let is_steady = |tid: &Pid| {
        let node = &graph.nodes[tid];
        let has_lasted = node.thread.idle_time.is_none_or(|time| time >= super::LEAD_TIME);
        node.thread.is_still && if node.process.id == process.id() { overdue.contains(tid) } else { has_lasted }
    };
    let steady = graph.nodes.keys().copied().filter(is_steady).collect();
    let (finder, _) = ChainFinder::new(&graph, HashSet::new(), steady);
    let stuck = graph.nodes.iter().filter(|(tid, node)| overdue.contains(tid) && finder.is_stuck(node));
    Ok(stuck.map(|(&tid, _)| tid as u32).collect())
}
