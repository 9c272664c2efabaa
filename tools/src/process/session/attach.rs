//! Applying a tool to running processes, and restoring them.
//!
//! A [`Plan`] is made while the processes run untouched. Installing it patches each in one short stop, and gives an
//! [`Attached`], which looks after them until it is finished. A failure with one process spares the others.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regraft_injector::requests::ListDescendants;

use super::attachment::{Attachment, Health};
use super::builds::Builds;
use super::collector::Collector;
use super::targets::{in_parallel, without_ended};
use super::{Job, reloads};
use crate::error::{Error, ErrorKind, Result};
use crate::process::live::{Examination, Prepared, Process};
use crate::store::results::Results;

/// How often the targets are asked whether they still run.
const POLL: Duration = Duration::from_millis(200);
/// How soon Ctrl-C is noticed.
const TURN: Duration = Duration::from_millis(10);
/// How often we look again for descendants that were forked before their parents had the patch.
const MOST_SEARCHES: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// The patches stay when regraft ends.
    pub is_kept: bool,
    /// The existing descendants of the named processes are patched too.
    pub includes_descendants: bool,
}

/// A named process, and it and those of its descendants that are to be patched, parents first.
type Tree<T> = (Process, Vec<T>);

type Work = (Examination, Arc<[Prepared]>);

pub(crate) struct Plan<'a> {
    job: &'a Job<'a>,
    options: Options,
    builds: Builds<'a>,
    /// For each machine.
    work: Vec<Vec<Tree<Work>>>,
}

pub(crate) struct Attached<'a> {
    builds: Builds<'a>,
    attachments: Vec<Attachment>,
}

impl<'a> Plan<'a> {
    /// `machines` has the named processes of each machine.
    pub fn new(job: &'a Job<'a>, machines: Vec<Vec<Process>>, options: Options) -> Self {
        let examine = |named: Vec<Process>| examine_all(&named, options.includes_descendants);
        let machines = job.phase("fetch", true, || in_parallel(machines, examine));
        let mut this = Self { job, options, builds: Builds::new(job), work: Vec::new() };
        for trees in machines.into_iter().filter_map(|trees| job.or_report(trees)) {
            let trees = trees.into_iter().filter_map(|tree| this.prepare(tree)).collect();
            this.work.push(trees);
        }
        this
    }

    /// With descendants, what was chosen need be in only one of the processes.
    fn prepare(&mut self, (first, members): Tree<Result<Examination>>) -> Option<Tree<Work>> {
        let present = members.into_iter().filter(|it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::Gone));
        let examinations = Vec::from_iter(present.filter_map(|examination| self.job.or_report(examination)));
        let components: Vec<_> = examinations.iter().flat_map(|it| it.components.iter().cloned()).collect();
        self.job.or_report(first.check_local_copies(&components))?;
        let (mut members, mut unmatched) = (Vec::new(), None);
        for examination in examinations {
            match self.builds.of(&examination, self.options.includes_descendants) {
                Ok(prepared) => members.push((examination, prepared)),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    log::debug!("passing over {}: {error}", examination.process);
                    unmatched.get_or_insert(error);
                }
                Err(_) if examination.process.id() != first.id() && has_left(&examination) => {}
                Err(error) => self.job.observer.failed(error),
            }
        }
        if members.is_empty() {
            unmatched.into_iter().for_each(|error| self.job.observer.failed(error));
            return None;
        }
        Some((first, members))
    }

    pub fn install(self) -> Attached<'a> {
        let job = self.job;
        job.observer.begin_phase("patch", false);
        let mut attachments = self.patch_all();
        for attachment in attachments.iter_mut().filter(|_| self.options.includes_descendants) {
            job.or_report(adopt_latecomers(attachment, &self.builds));
            job.or_report(attachment.deposit_results());
        }
        attachments.retain(|attachment| !attachment.patches.is_empty());
        for attachment in &mut attachments {
            job.or_report(attachment.promise_results(&job.folder));
            if !self.options.is_kept {
                attachment.reloads.close_gates(&attachment.family);
            }
        }
        job.observer.end_phase();
        Attached { builds: self.builds, attachments }
    }

    /// The machines are worked on at once. A process that has ended is a failure only if nothing else is patched.
    fn patch_all(&self) -> Vec<Attachment> {
        let Options { is_kept, includes_descendants } = self.options;
        let may_recur = includes_descendants || self.work.iter().flatten().count() > 1;
        let patch = |(first, members): &Tree<Work>| {
            let (mut attachment, mut errors) = (Attachment::new(first, is_kept), Vec::new());
            for (examination, prepared) in members {
                let error = attachment.add(examination, prepared, may_recur).err();
                errors.extend(error.filter(|_| examination.process.id() == first.id() || !has_left(examination)));
            }
            (attachment, errors)
        };
        let outcomes = in_parallel(self.work.iter().collect(), |trees| Vec::from_iter(trees.iter().map(patch)));
        let (attachments, errors): (Vec<_>, Vec<_>) = outcomes.into_iter().flatten().unzip();
        let has_any = attachments.iter().any(|attachment| !attachment.patches.is_empty());
        for error in errors.into_iter().flatten() {
            if has_any && error.kind() == ErrorKind::Gone {
                log::warn!("{error}");
            } else {
                self.job.observer.failed(error);
            }
        }
        attachments
    }
}

impl Attached<'_> {
    /// A few words for each named process that has been patched.
    pub fn descriptions(&self) -> Vec<String> {
        self.attachments.iter().map(Attachment::describe).collect()
    }

    /// Returns when the time is up, the user interrupts, all processes have ended, or a filter endangers one.
    /// `on_poll` is called a few times a second.
    pub fn wait(&mut self, duration: Option<Duration>, on_poll: &mut dyn FnMut(&Self)) {
        self.builds.keep_only_libraries();
        let (began, mut next_poll) = (Instant::now(), POLL);
        let left = || duration.map_or(Duration::MAX, |duration| duration.saturating_sub(began.elapsed()));
        while self.builds.job.observer.take_signal().is_none() && !left().is_zero() {
            let gated = Vec::from_iter(self.attachments.iter_mut().filter(|it| it.reloads.has_gates));
            let share = left().min(TURN) / gated.len().max(1) as u32;
            if gated.is_empty() {
                std::thread::sleep(share);
            }
            gated.into_iter().for_each(|attachment| reloads::attend(attachment, share, &mut self.builds));
            let now = began.elapsed();
            if now >= next_poll {
                let states: Vec<_> = self.attachments.iter_mut().map(Attachment::poll).collect();
                if !states.contains(&Health::Running) || states.contains(&Health::InDanger) {
                    return;
                }
                let unwatched =
                    self.attachments.iter_mut().filter(|it| it.reloads.has_seen_unloading && !it.reloads.has_gates);
                unwatched.for_each(|attachment| reloads::patch_again(attachment, &mut self.builds));
                // Polling a large family must not take a whole core.
                next_poll = now + POLL.max(10 * (began.elapsed() - now));
                on_poll(self);
            }
        }
    }

    /// What can be fetched now. A failure to fetch is reported by [`finish`](Self::finish).
    pub fn results_so_far(&self) -> Results {
        let mut results = Results::default();
        self.attachments.iter().flat_map(|it| &it.patches).for_each(|patch| _ = patch.add_results(&mut results, false));
        results
    }

    /// Restores the processes, and saves their results.
    pub fn finish(self) -> Results {
        let (job, attachments) = (self.builds.job, self.attachments);
        let collector = Collector::new(job.folder.clone(), job.returns_results);
        let faults = job.phase("restore", false, || in_parallel(attachments, |it| it.finish(&collector)));
        faults.into_iter().flatten().for_each(|fault| job.observer.failed(fault));
        collector.into_results()
    }
}

/// All that takes a round trip and can be done for several machines at once.
fn examine_all(named: &[Process], includes_descendants: bool) -> Result<Vec<Tree<Result<Examination>>>> {
    let mut seen: HashSet<_> = named.iter().map(Process::id).collect();
    let mut trees = Vec::new();
    for examination in without_ended(named.iter().map(examine))? {
        let first = examination.process.clone();
        let mut others = if includes_descendants { descendants(&first)? } else { Vec::new() };
        others.retain(|process| seen.insert(process.id()));
        trees.push((first, [Ok(examination)].into_iter().chain(others.iter().map(examine)).collect()));
    }
    Ok(trees)
}

fn descendants(process: &Process) -> Result<Vec<Process>> {
    let all = process.ask("find the children of", ListDescendants { process: process.id() })?;
    Ok(all.into_iter().map(|opened| Process::new(process.system().clone(), opened)).collect())
}

fn examine(process: &Process) -> Result<Examination> {
    let examination = Examination::of(process)?;
    let refusal = |cause| Err(Error::of_injector(cause).during(format_args!("cannot attach to {process}")));
    examination.other_tracer.clone().map_or(Ok(()), refusal)?;
    examination.components.first().map(|main| process.file_of(main)).transpose()?;
    Ok(examination)
}

/// Whether a process has ended, or runs another program, which would explain any failure.
fn has_left(examination: &Examination) -> bool {
    match examination.process.components() {
        Ok(now) => now.first() != examination.components.first(),
        Err(error) => error.kind() == ErrorKind::Gone,
    }
}

/// Patches the descendants that were forked after we had listed them, and before their parents were patched.
fn adopt_latecomers(attachment: &mut Attachment, builds: &Builds<'_>) -> Result<()> {
    let mut seen = HashSet::new();
    for _ in 0..MOST_SEARCHES {
        let mut late = descendants(&attachment.family.first).unwrap_or_default();
        seen.extend(attachment.family.members()?.iter().map(|(process, _)| process.id()));
        late.retain(|process| seen.insert(process.id()));
        let before = attachment.patches.len();
        for examination in late.iter().filter_map(|process| examine(process).ok()) {
            match builds.known(&examination).map(|prepared| attachment.add(&examination, &prepared, true)) {
                Some(Err(error)) if !has_left(&examination) => return Err(error),
                _ => {}
            }
        }
        if attachment.patches.len() == before {
            break;
        }
    }
    Ok(())
}
