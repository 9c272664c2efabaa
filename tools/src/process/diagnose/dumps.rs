//! Looking at dumps, and comparing those of one process.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use regraft_injector::capture::{Awaited, Call, Capture, Place, ProcessFacts, ThreadFacts};
use regraft_injector::reflect::Thread;
use regraft_injector::{Pid, ProcessAddress, ProcessId};
use regraft_ir::Architecture;
use regraft_reader::stack::Registers;

use super::conclusion::conclude;
use super::evidence::Evidence;
use super::load::Before;
use super::stack::{FileCache, Walk};
use super::subject::Subject;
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
        let mut all = evidence(&last_of_each(&series), &cache).with_stacks();
        let (mut before, mut earlier_walks, mut comparisons) = (Before::default(), Vec::new(), Vec::new());
        for dumps in &series {
            let [earlier @ .., last] = &dumps[..] else { continue };
            let Some(first) = earlier.first() else { continue };
            let looks = Vec::from_iter(earlier.iter().map(|dump| evidence(&[dump], &cache).with_stacks()));
            let walks = |tid| looks.iter().filter_map(move |look| look.walk(tid));
            let addresses = |walk: &Walk| Vec::from_iter(walk.frames.iter().map(|frame| frame.address));
            let has_one_stack =
                |tid| all.walk(tid).map(addresses).is_some_and(|last| walks(tid).all(|it| addresses(it) == last));
            let comparison = compare(first, last, dumps.len(), has_one_stack);
            before.add(&first.process().threads, comparison.span);
            comparisons.push(comparison);
            earlier_walks.extend(last.process().threads.iter().map(|it| (it.tid, walks(it.tid).cloned().collect())));
        }
        let busy = HashSet::<Pid>::from_iter(before.busy(&all.capture).iter().map(|it| it.0));
        all.samples.extend(earlier_walks.into_iter().filter(|(tid, _)| busy.contains(tid)));
        let chosen: Vec<Pid> = series.iter().map(|dumps| dumps[0].process().id.pid).collect();
        let interval = comparisons.first().map(|comparison| comparison.span).filter(|span| !span.is_zero());
        Ok(Diagnosis { comparisons, interval, ..conclude(&all, &chosen, &before) })
    }

    /// Diagnoses a copy that was just made. `earlier` is a capture of the original from shortly before.
    pub(crate) fn diagnose_copy(&self, copy: &Snapshot, original: &Process, earlier: &Capture) -> Diagnosis {
        let cache = self.cache();
        let all = evidence(&[&Dump::new(copy, Some(original))], &cache).with_stacks();
        conclude(&all, &[copy.pid() as Pid], &Before::of(earlier, &all.capture))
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
    let (mut capture, mut seen) = (dumps[0].capture.clone(), HashSet::new());
    capture.processes = dumps.iter().map(|dump| dump.process().clone()).collect();
    dumps.iter().for_each(|dump| capture.processes.extend_from_slice(&dump.capture.processes[1..]));
    capture.processes.retain(|process| seen.insert(process.id.pid));
    let mut evidence = Evidence::new(capture, cache, &|facts| {
        let dump = dumps.iter().find(|dump| dump.process().id.pid == facts.id.pid);
        let dump = dump.ok_or_else(|| Error::not_found("no dump of it was given"))?;
        Ok(Subject::dump(dump.snapshot, dump.original))
    });
    for state in dumps.iter().map(|dump| dump.snapshot.state()) {
        let signal = state.signal.as_deref().and_then(<[u8]>::first_chunk).map(|&number| i32::from_le_bytes(number));
        // gdb records the signal by which it stopped the process.
        let fatal = signal.filter(|signal| ![0, libc::SIGSTOP].contains(signal));
        evidence.crashes.extend(state.threads.first().map(|thread| thread.id).zip(fatal));
    }
    evidence
}

fn compare(first: &Dump<'_>, last: &Dump<'_>, dumps: usize, has_one_stack: impl Fn(Pid) -> bool) -> Comparison {
    let (old, new) = (first.process(), last.process());
    let has_notes = !first.capture.taken.is_zero() && !last.capture.taken.is_zero();
    let growth = |old: u64, new: u64| if has_notes { new.wrapping_sub(old) as i64 } else { 0 };
    let is_gone = |tid| new.threads.iter().all(|thread| thread.tid != tid);
    let (mut unchanged, mut moved, mut started) = (Vec::new(), Vec::new(), Vec::new());
    for thread in new.living() {
        let has_worked = |before: Duration| has_notes && thread.schedule.running.saturating_sub(before) >= LEAST_WORK;
        let list = match old.threads.iter().find(|before| before.tid == thread.tid) {
            None => &mut started,
            Some(before) if has_one_stack(thread.tid) && !has_worked(before.schedule.running) => &mut unchanged,
            Some(_) => &mut moved,
        };
        list.push(thread.tid as u32);
    }
    let ended = old.threads.iter().filter(|thread| is_gone(thread.tid)).map(|thread| thread.tid as u32).collect();
    let span = if has_notes { last.capture.taken.saturating_sub(first.capture.taken) } else { Duration::ZERO };
    let descriptor_growth = growth(old.descriptors.len() as u64, new.descriptors.len() as u64);
    let (pid, resident_growth) = (new.id.pid as u32, growth(old.resident_bytes, new.resident_bytes));
    Comparison { pid, dumps, span, unchanged, moved, started, ended, descriptor_growth, resident_growth }
}

/// What the kernel showed just before a snapshot, brought into line with the snapshot's own threads. Its process comes
/// first. A core file that regraft did not write has only what registers and memory tell.
fn capture_of(snapshot: &Snapshot) -> Capture {
    let state = snapshot.state();
    let noted = match state.capture.as_deref().map(Capture::from_note) {
        Some(Ok(capture)) if capture.processes[0].id.pid == state.pid => Ok(capture),
        Some(Err(cause)) => Err(format!("regraft's note on them cannot be read, since {cause}")),
        _ => Err("the core file has no note of regraft's".to_owned()),
    };
    let mut capture = noted.unwrap_or_else(|cause| {
        let name = state.threads.first().map(|thread| String::from_utf8_lossy(&thread.name).into_owned());
        let command = String::from_utf8_lossy(&state.command_line).replace('\0', " ").trim_end().to_owned();
        let gaps = vec![format!("open files, times and kernel stacks: {cause}")];
        let id = ProcessId { pid: state.pid, started: 0 };
        let process = ProcessFacts { id, name: name.unwrap_or_default(), command, gaps, ..ProcessFacts::default() };
        Capture { processes: vec![process], ..Capture::default() }
    });
    let process = &mut capture.processes[0];
    let mut noted: HashMap<_, _> = process.threads.drain(..).map(|facts| (facts.tid, facts)).collect();
    process.is_memory_locked = false;
    process.threads.extend(state.threads.iter().map(|thread| reconcile(snapshot, thread, noted.remove(&thread.id))));
    process.threads.extend(noted.into_values().filter(ThreadFacts::has_ended));
    process.threads[state.threads.len()..].sort_by_cached_key(|ended| ended.tid as u64);
    capture
}

fn reconcile(snapshot: &Snapshot, thread: &Thread, noted: Option<ThreadFacts>) -> ThreadFacts {
    let general = thread.words(Thread::GENERAL_REGISTERS);
    let place = Registers::all(snapshot.state().architecture(), &general).map(|registers| Place {
        stack_pointer: ProcessAddress(registers.stack_pointer()),
        program_counter: ProcessAddress(registers.program_counter),
    });
    let mut facts = noted.unwrap_or_else(|| ThreadFacts {
        tid: thread.id,
        inner_tid: thread.inner_id,
        name: String::from_utf8_lossy(&thread.name).into_owned(),
        ..ThreadFacts::default()
    });
    // The note has nothing useful on a thread that we were holding, which is in the state `t`.
    let has_stayed = facts.place.zip(place).is_some_and(|(noted, dumped)| noted.stack_pointer == dumped.stack_pointer);
    if facts.state == 'R' || (has_stayed && facts.state != 't') {
        return facts;
    }
    facts.call = interrupted_call(snapshot, &general);
    // Memory shows at the same instant whether a lock is still held, but nothing shows whether a pipe is still empty.
    facts.is_still = matches!(facts.awaited(), Awaited::Futex(_));
    (facts.state, facts.place) = if facts.call.is_some() { ('S', place) } else { ('R', None) };
    (facts.idle_time, facts.kernel_stack) = (None, Vec::new());
    facts
}

/// The call that a stopped thread would issue again.
fn interrupted_call(snapshot: &Snapshot, general: &[u64]) -> Option<Call> {
    const SVC: [u8; 4] = 0xd400_0001u32.to_le_bytes();
    const RESTARTS: [i64; 5] = [-4, -512, -513, -514, -516];
    let memory = |address, bytes: &mut [u8]| {
        snapshot.read(address, bytes.len()).map(|read| bytes.copy_from_slice(&read)).is_ok()
    };
    let (number, arguments) = match snapshot.state().architecture() {
        Architecture::X86_64 => {
            let words: &[u64; 16] = general.first_chunk()?;
            let (number, result) = (words[15] as i64, words[10] as i64);
            (number >= 0 && RESTARTS.contains(&result))
                .then(|| (number, [14, 13, 12, 7, 9, 8].map(|index| words[index])))?
        }
        Architecture::Aarch64 => {
            let is_at_call = snapshot.read(ProcessAddress(*general.get(32)?), 4).is_ok_and(|code| code == SVC);
            is_at_call.then_some((general[8] as i64, *general.first_chunk()?))?
        }
    };
    Some(Call::decode(snapshot.state().architecture(), number, arguments, &memory))
}
