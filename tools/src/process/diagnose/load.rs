//! What threads did between two captures.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use regraft_injector::Pid;
use regraft_injector::capture::{Capture, Schedule, ThreadFacts, Usage};

/// A thread is busy if it wants a processor for this share of the time. On a loaded machine it may get far less.
const BUSY_SHARE: f64 = 0.8;
/// With one capture, a thread's whole life stands for the interval, if that is this long.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// A thread that stays in one wait may still be woken by a few signals, or by a dump.
const FEW_TURNS: u64 = 8;

fn threads(capture: &Capture) -> Vec<&ThreadFacts> {
    Vec::from_iter(capture.processes.iter().map(|process| Vec::from_iter(process.living()))).concat()
}

/// An earlier look at some threads, each with the time since.
#[derive(Default)]
pub struct Before<'a>(HashMap<Pid, (&'a ThreadFacts, Duration)>);

impl<'a> Before<'a> {
    pub fn add(&mut self, earlier: impl IntoIterator<Item = &'a ThreadFacts>, span: Duration) {
        self.0.extend(earlier.into_iter().map(|thread| (thread.tid, (thread, span))));
    }

    pub fn of(earlier: &'a Capture, later: &Capture) -> Self {
        let mut this = Self::default();
        this.add(threads(earlier), later.taken.saturating_sub(earlier.taken));
        this
    }

    /// The threads that hardly slept, by id, each with the share of a processor that it got.
    pub fn busy(&self, later: &Capture) -> Vec<(Pid, f64)> {
        let share = |thread: &ThreadFacts| {
            let (before, span) = match self.0.get(&thread.tid) {
                Some(&(before, span)) => (before.schedule, span),
                None if thread.state == 'R' && thread.age >= SHORTEST_LIFE => (Schedule::default(), thread.age),
                None => return None,
            };
            let now = thread.schedule;
            let share_of = |now: Duration, before| now.saturating_sub(before).div_duration_f64(span);
            let (running, queued) = (share_of(now.running, before.running), share_of(now.queued, before.queued));
            // Time in the queue is counted only when it ends.
            let has_not_slept =
                thread.state == 'R' && now.sleeps.is_some() && now.sleeps == before.sleeps && running > 0.0;
            // A thread that is woken often queues often, and does little.
            let is_eager = running + queued >= BUSY_SHARE && running >= 0.1;
            (!span.is_zero() && (has_not_slept || is_eager)).then_some((thread.tid, running.min(1.0)))
        };
        let mut busy = Vec::from_iter(threads(later).into_iter().filter_map(share));
        busy.sort_by_cached_key(|&(tid, _)| tid as u64);
        busy
    }

    /// The threads that are in the wait that they were in before, if they were seen before.
    pub fn steady(&self, later: &Capture) -> HashSet<Pid> {
        let is_steady =
            |thread: &&ThreadFacts| self.0.get(&thread.tid).is_none_or(|(before, _)| has_stayed(before, thread));
        threads(later).into_iter().filter(|thread| thread.is_still).filter(is_steady).map(|thread| thread.tid).collect()
    }
}

pub fn is_in_same_wait(before: &ThreadFacts, now: &ThreadFacts) -> bool {
    let call = |thread: &ThreadFacts| thread.call.as_ref().map(|call| (call.arguments[0], call.awaited.clone()));
    now.place.is_some() && (before.place, call(before)) == (now.place, call(now))
}

/// It has not left its wait and come back either.
pub fn has_stayed(before: &ThreadFacts, now: &ThreadFacts) -> bool {
    is_in_same_wait(before, now) && now.schedule.turns.saturating_sub(before.schedule.turns) <= FEW_TURNS
}

/// The share of one processor that a process used between two measurements.
pub fn share_between(before: &Usage, after: &Usage) -> f64 {
    let used = after.processor_time.saturating_sub(before.processor_time);
    used.div_duration_f64(after.taken.saturating_sub(before.taken))
}
