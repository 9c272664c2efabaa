//! Looking at running processes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use regraft_injector::Pid;
use regraft_injector::capture::{Capture, Reach, Usage};
use regraft_injector::requests::{CaptureProcesses, MeasureUsage};
use regraft_reader::ReadOptions;

use super::conclusion::conclude;
use super::evidence::Evidence;
use super::load::Before;
use super::stack::FileCache;
use super::subject::Subject;
use super::{Diagnosis, Survey, coupling};
use crate::error::{Error, ErrorKind, Result, bail, ensure};
use crate::process::live::{Process, System};

/// The interval is cut into so many slices, to see spikes.
const SLICES: u32 = 20;
/// The stack of a busy thread is taken so often, in a further fifth of the interval.
const SAMPLES: u32 = 19;
/// No more busy threads than this are sampled.
const MOST_SAMPLED: usize = 32;

/// Takes surveys and makes diagnoses, of running processes or of dumps.
///
/// ```
/// use regraft::diagnose::Examiner;
///
/// let mut child = std::process::Command::new("sleep").arg("100").spawn()?;
/// let processes = [regraft::live::System::local().open(child.id())?];
/// let survey = Examiner::new().survey(&processes);
/// child.kill()?;
/// assert_eq!(survey?.threads[0].tid, child.id());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Examiner {
    options: ReadOptions,
    binaries: Vec<PathBuf>,
    interval: Duration,
    threads: Vec<u32>,
    wants_registers: bool,
}

impl Default for Examiner {
    fn default() -> Self {
        let (options, binaries, threads) = Default::default();
        Self { options, binaries, interval: Duration::from_secs(1), threads, wants_registers: true }
    }
}

impl Examiner {
    /// One that takes every thread, and measures for a second.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads code and symbols from this file, for the program or library that has its build id.
    #[must_use]
    pub fn binary(mut self, file: impl Into<PathBuf>) -> Self {
        self.binaries.push(file.into());
        self
    }

    /// Looks here for separate debug files, before `/usr/lib/debug`, and for copies of programs and libraries.
    #[must_use]
    pub fn debug_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.debug_dirs.push(folder.into());
        self
    }

    /// Sets how long a diagnosis watches, to tell lasting waits and busy threads from passing ones. With zero it looks
    /// once, and judges each thread by its whole life.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Limits surveys to the threads that are named in this way. One that is not in the processes is an error.
    #[must_use]
    pub fn thread(mut self, tid: u32) -> Self {
        self.threads.push(tid);
        self
    }

    /// Lets surveys do without the registers and `errno` of sleeping threads. Such a thread is then stopped only if its
    /// stack cannot be walked otherwise.
    #[must_use]
    pub fn without_registers(mut self) -> Self {
        self.wants_registers = false;
        self
    }

    /// What the threads of some processes of one system are doing. Each thread is stopped alone, for as long as its
    /// registers and stack take to copy, unless [it sleeps and need not be](Self::without_registers).
    pub fn survey(&self, processes: &[Process]) -> Result<Survey> {
        let cache = self.cache();
        self.survey_of(evidence(processes, capture(processes, Reach::Own)?, &cache))
    }

    /// Why the first of some processes of one system is stuck or busy. The others are taken to be coupled with it.
    /// Sleeping threads are not stopped, unless their stacks need all their registers.
    pub fn diagnose(&self, processes: &[Process]) -> Result<Diagnosis> {
        let (cache, mut earlier, mut histories) = (self.cache(), Capture::default(), Vec::new());
        if !self.interval.is_zero() {
            let end = Instant::now() + self.interval;
            earlier = evidence(processes, capture(processes, Reach::Outline)?, &cache).prepare_files();
            histories = measure(processes[0].system(), &earlier, end)?;
        }
        let mut evidence = evidence(processes, capture(processes, Reach::Group)?, &cache).with_stacks();
        let before = Before::of(&earlier, &evidence.capture);
        let sampled: Vec<Pid> = before.busy(&evidence.capture).iter().map(|it| it.0).take(MOST_SAMPLED).collect();
        for _ in (0..SAMPLES).take_while(|_| !sampled.is_empty()) {
            std::thread::sleep(self.interval / 5 / SAMPLES);
            evidence.take_samples(&sampled);
        }
        let chosen: Vec<Pid> = processes.iter().map(|process| process.id().pid).collect();
        Ok(Diagnosis {
            shared_spikes: coupling::shared_spikes(&histories),
            interval: Some(self.interval).filter(|interval| !interval.is_zero()),
            ..conclude(&evidence, &chosen, &before)
        })
    }

    pub(super) fn cache(&self) -> FileCache {
        FileCache { options: self.options.clone(), binaries: self.binaries.clone(), ..FileCache::default() }
    }

    pub(super) fn survey_of(&self, mut evidence: Evidence<'_>) -> Result<Survey> {
        let processes = &evidence.capture.processes;
        let is_there = |tid: u32| processes.iter().flat_map(|it| &it.threads).any(|thread| thread.tid as u32 == tid);
        if let Some(tid) = self.threads.iter().find(|&&tid| !is_there(tid)) {
            let pids: Vec<String> = processes.iter().map(|process| process.id.pid.to_string()).collect();
            bail!(NotFound, "{tid} is not a thread of {}", pids.join(" or "));
        }
        let is_wanted = |tid: u32| self.threads.is_empty() || self.threads.contains(&tid);
        evidence.take_stacks(self.wants_registers, &|thread| is_wanted(thread.tid as u32));
        let mut survey = evidence.survey(&evidence.graph(), &evidence.names());
        survey.threads.retain(|thread| is_wanted(thread.tid));
        Ok(survey)
    }
}

/// Samples each process's use of the processor until `end`.
fn measure(system: &System, group: &Capture, end: Instant) -> Result<Vec<(Pid, Vec<Usage>)>> {
    let mut pids: Vec<Pid> = group.processes.iter().map(|process| process.id.pid).collect();
    pids.sort_unstable();
    let (began, mut histories) = (Instant::now(), Vec::from_iter(pids.iter().map(|&pid| (pid, Vec::new()))));
    let slice = end.saturating_duration_since(began) / SLICES;
    for index in (0..=SLICES).take_while(|_| !slice.is_zero()) {
        std::thread::sleep((slice * index).saturating_sub(began.elapsed()));
        let usages = system.ask("cannot measure the processor's use", MeasureUsage(pids.clone()))?;
        histories.iter_mut().zip(usages).for_each(|((_, history), usage)| history.extend(usage));
    }
    Ok(histories)
}

pub(super) fn capture(processes: &[Process], reach: Reach) -> Result<Capture> {
    let first = processes.first().ok_or_else(|| Error::new(ErrorKind::NotFound, "no process was given to examine"))?;
    if let Some(other) = processes.iter().find(|other| other.system().name() != first.system().name()) {
        bail!(Other, "{first} and {other} are on different systems");
    }
    first.ask("examine", CaptureProcesses { processes: processes.iter().map(Process::id).collect(), reach })
}

/// `chosen` is not empty. Taking stacks may stop threads, so only the processes of their wait chain are opened.
pub(super) fn evidence<'a>(chosen: &[Process], capture: Capture, cache: &'a FileCache) -> Evidence<'a> {
    let chain = capture.wait_chain(chosen.iter().map(|process| process.id().pid));
    Evidence::new(capture, cache, &|facts| {
        let is_in_chain = chain.contains(&facts.id.pid);
        ensure!(is_in_chain, NotFound, "its stacks, since it was not named with -p and nobody here waits for it");
        let known = chosen.iter().find(|process| process.id() == facts.id).cloned();
        Subject::live(known.map_or_else(|| chosen[0].system().open(facts.id.pid as u32), Ok)?)
    })
}
