//! Looking at dumps, and comparing those of one process.

use std::collections::HashSet;
use std::time::Duration;

use regraft_injector::Pid;
use regraft_injector::capture::{Capture, ProcessFacts};

use super::conclusion::conclude;
use super::dumped::{Dumped, capture_of};
use super::evidence::Evidence;
use super::load::Before;
use super::stack::{FileCache, Space, Walk};
use super::subject::Live;
use super::{Comparison, Diagnosis, Examiner, Survey};
use crate::error::{Error, Result, ensure};
use crate::process::live::Process;
use crate::process::reflect::Snapshot;

/// A thread that used less than this between two dumps was only woken by them.
const LEAST_WORK: Duration = Duration::from_millis(5);

struct Dump<'a> {
    snapshot: &'a Snapshot,
    capture: Capture,
    original: Option<&'a Process>,
}

impl<'a> Dump<'a> {
    fn new(snapshot: &'a Snapshot, original: Option<&'a Process>) -> Self {
        Self { snapshot, capture: capture_of(snapshot), original }
    }

    fn process(&self) -> &ProcessFacts {
        &self.capture.processes[0]
    }
}

impl Examiner {
    /// What the threads of some dumps or held copies were doing. Of several of one process, the last is taken.
    pub fn survey_dumps(&self, snapshots: &[Snapshot]) -> Result<Survey> {
        let (cache, series) = (self.cache(), series(snapshots)?);
        let mut survey = self.survey_of(evidence(&last_of_each(&series), &cache))?;
        let is_dumped = |pid| snapshots.iter().any(|snapshot| snapshot.pid() == pid);
        survey.threads.retain(|thread| is_dumped(thread.pid));
        survey.processes.retain(|process| is_dumped(process.pid));
        Ok(survey)
    }

    /// Why the process of the first dump was stuck or busy. Dumps of other processes add their stacks to the group,
    /// and several of one process are compared.
    pub fn diagnose_dumps(&self, snapshots: &[Snapshot]) -> Result<Diagnosis> {
        let (cache, series) = (self.cache(), series(snapshots)?);
        let mut all = evidence(&last_of_each(&series), &cache);
        all.take_stacks(false, |_| true);
        let (mut before, mut earlier_walks, mut comparisons) = (Before::default(), Vec::new(), Vec::new());
        for dumps in &series {
            let [earlier @ .., last] = &dumps[..] else { continue };
            let Some(first) = earlier.first() else { continue };
            let mut looks: Vec<Evidence<'_>> = earlier.iter().map(|dump| evidence(&[dump], &cache)).collect();
            looks.iter_mut().for_each(|look| look.take_stacks(false, |_| true));
            let walks = |tid| looks.iter().filter_map(move |look| look.walk(tid));
            let has_one_stack = |tid| all.walk(tid).is_some_and(|last| walks(tid).all(|walk| is_same(walk, last)));
            let comparison = compare(first, last, dumps.len(), has_one_stack);
            before.add(&first.process().threads, comparison.span);
            comparisons.push(comparison);
            earlier_walks.extend(last.process().threads.iter().map(|it| (it.tid, walks(it.tid).cloned().collect())));
        }
        let (busy, steady) = (before.busy(&all.capture), before.steady(&all.capture));
        all.samples.extend(earlier_walks.into_iter().filter(|(tid, _)| busy.contains_key(tid)));
        let chosen: Vec<Pid> = series.iter().map(|dumps| dumps[0].process().id.pid).collect();
        let interval = comparisons.first().map(|comparison| comparison.span).filter(|span| !span.is_zero());
        Ok(Diagnosis { comparisons, interval, ..conclude(&all, &chosen, &busy, steady) })
    }

    /// Diagnoses a copy that was just made. `earlier` is a capture of the original from shortly before.
    pub(crate) fn diagnose_copy(&self, copy: &Snapshot, original: &Process, earlier: &Capture) -> Diagnosis {
        let cache = self.cache();
        let mut all = evidence(&[&Dump::new(copy, Some(original))], &cache);
        all.take_stacks(false, |_| true);
        let before = Before::of(earlier, &all.capture);
        conclude(&all, &[copy.pid() as Pid], &before.busy(&all.capture), before.steady(&all.capture))
    }
}

/// The dumps of each process, the oldest first.
fn series(snapshots: &[Snapshot]) -> Result<Vec<Vec<Dump<'_>>>> {
    let mut series: Vec<Vec<Dump<'_>>> = Vec::new();
    for dump in snapshots.iter().map(|snapshot| Dump::new(snapshot, None)) {
        let id = dump.process().id;
        match series.iter_mut().find(|dumps| dumps[0].process().id.pid == id.pid) {
            Some(dumps) => {
                let (one, other, started) = (dumps[0].snapshot, dump.snapshot, dumps[0].process().id.started);
                // A core file without regraft's note has no time of starting.
                let is_same = started == id.started || started == 0 || id.started == 0;
                ensure!(is_same, Invalid, "{one} and {other} are of two processes that both had the id {}", id.pid);
                dumps.push(dump);
            }
            None => series.push(vec![dump]),
        }
    }
    for dumps in series.iter_mut().filter(|dumps| dumps.iter().all(|dump| !dump.capture.taken.is_zero())) {
        dumps.sort_by_cached_key(|dump| dump.capture.taken.as_nanos() as u64);
    }
    if series.is_empty() { Err(Error::invalid("no dump was given to examine")) } else { Ok(series) }
}

fn last_of_each<'s, 'a>(series: &'s [Vec<Dump<'a>>]) -> Vec<&'s Dump<'a>> {
    series.iter().filter_map(|dumps| dumps.last()).collect()
}

/// The dumped processes, then the others that their notes know of. `dumps` is not empty.
fn evidence<'a>(dumps: &[&Dump<'a>], cache: &'a FileCache) -> Evidence<'a> {
    let others = dumps.iter().flat_map(|dump| &dump.capture.processes[1..]);
    let mut seen = HashSet::new();
    let processes = dumps.iter().map(|dump| dump.process()).chain(others).filter(|process| seen.insert(process.id.pid));
    let first = &dumps[0].capture;
    let capture = Capture {
        taken: first.taken,
        processes: processes.cloned().collect(),
        modules: first.modules.clone(),
        gaps: first.gaps.clone(),
    };
    let mut evidence = Evidence::new(capture, |facts| {
        let dump = dumps.iter().find(|dump| dump.process().id.pid == facts.id.pid);
        let dump = dump.ok_or_else(|| Error::not_found("no dump of it was given"))?;
        let original = dump.original.and_then(|process| Live::new(process.clone()).ok());
        Space::new(Box::new(Dumped { snapshot: dump.snapshot, original }), cache)
    });
    for state in dumps.iter().map(|dump| dump.snapshot.state()) {
        let signal = state.signal.as_deref().and_then(<[u8]>::first_chunk).map(|&number| i32::from_le_bytes(number));
        // gdb records the signal by which it stopped the process.
        let fatal = signal.filter(|signal| ![0, libc::SIGSTOP].contains(signal));
        evidence.crashes.extend(state.threads.first().map(|thread| thread.id).zip(fatal));
    }
    evidence
}

fn is_same(one: &Walk, other: &Walk) -> bool {
    one.frames.iter().map(|frame| frame.address).eq(other.frames.iter().map(|frame| frame.address))
}

fn compare(first: &Dump<'_>, last: &Dump<'_>, dumps: usize, has_one_stack: impl Fn(Pid) -> bool) -> Comparison {
    let (old, new) = (first.process(), last.process());
    let has_notes = !first.capture.taken.is_zero() && !last.capture.taken.is_zero();
    let growth = |old: u64, new: u64| if has_notes { new.wrapping_sub(old) as i64 } else { 0 };
    let is_gone = |tid| new.threads.iter().all(|thread| thread.tid != tid);
    let mut comparison = Comparison {
        pid: new.id.pid as u32,
        dumps,
        span: if has_notes { last.capture.taken.saturating_sub(first.capture.taken) } else { Duration::ZERO },
        unchanged: Vec::new(),
        moved: Vec::new(),
        started: Vec::new(),
        ended: old.threads.iter().filter(|thread| is_gone(thread.tid)).map(|thread| thread.tid as u32).collect(),
        descriptor_growth: growth(old.descriptors.len() as u64, new.descriptors.len() as u64),
        resident_growth: growth(old.resident_bytes, new.resident_bytes),
    };
    for thread in new.threads.iter().filter(|thread| !thread.has_ended()) {
        let has_worked = |before: Duration| has_notes && thread.schedule.running.saturating_sub(before) >= LEAST_WORK;
        let list = match old.threads.iter().find(|before| before.tid == thread.tid) {
            None => &mut comparison.started,
            Some(before) if has_one_stack(thread.tid) && !has_worked(before.schedule.running) => {
                &mut comparison.unchanged
            }
            Some(_) => &mut comparison.moved,
        };
        list.push(thread.tid as u32);
    }
    comparison
}
