//! Taking patches out of every process that has them.
//!
//! The family goes on forking meanwhile. A child of a process that has been restored has no patch, so we go round
//! until no new member turns up. All members count in the same pages, which are read only after that.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use regraft_ir::stored::patch::Patch;

use super::members::{Scan, Scope, View};
use super::revert::{Pages, revert};
use super::{Shared, close_strays, gate, result_region};
use crate::error::{ErrorKind, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::memory::Memory;
use crate::linux::trace::Threads;
use crate::requests::{FamilyId, Restored, State};
use crate::{ProcessAddress, ProcessId};

/// A member may fork and end between our listing and our look at it, so one round that finds nothing proves little.
const QUIET_ROUNDS: usize = 4;
/// How long a member that is busy, as with another regraft, is tried again.
const LONGEST_RETRYING: Duration = Duration::from_secs(3);
const LONGEST_RESTORATION: Duration = Duration::from_secs(60);

/// The shared pages of a patch that another agent applied.
pub struct Rescued {
    pub process: ProcessId,
    pub start: ProcessAddress,
    pub family: FamilyId,
    pub note: Vec<u8>,
    pub was_applied: bool,
    pub shared: Shared,
    inode: u64,
}

/// What is done about shared pages before they are unmapped.
#[derive(Clone, Default)]
struct Rescue {
    is_wanted: bool,
    /// Only root can open them. Anyone else must empty them, which has to wait until no member counts.
    may_drain: bool,
    /// The inodes of the shared pages that we have rescued, and of those whose patches were applied.
    taken: HashSet<u64>,
    applied: HashSet<u64>,
}

pub struct Restoration<'a> {
    agent: &'a Agent,
    scope: &'a Scope,
    rescue: Rescue,
    /// Some pages were left for draining.
    is_unfinished: bool,
    pub outcomes: Vec<Restored>,
    pub rescued: Vec<Rescued>,
}

impl<'a> Restoration<'a> {
    /// `rescues` says that the patches are another agent's, so that their results are only in the processes.
    pub fn run(agent: &'a Agent, scope: &'a Scope, rescues: bool) -> Result<Self> {
        let rescue = Rescue { is_wanted: rescues, ..Rescue::default() };
        let mut this = Self { agent, scope, rescue, is_unfinished: false, outcomes: Vec::new(), rescued: Vec::new() };
        this.restore_all()?;
        if this.is_unfinished {
            this.rescue.may_drain = true;
            this.restore_all()?;
        }
        this.rescued.iter_mut().for_each(|it| it.was_applied |= this.rescue.applied.contains(&it.inode));
        Ok(this)
    }

    fn restore_all(&mut self) -> Result<()> {
        let (began, mut quiet_rounds) = (Instant::now(), 0);
        let (mut passed_over, mut first_tries) = (HashSet::new(), HashMap::new());
        while quiet_rounds < QUIET_ROUNDS {
            let Scan { members, hidden, has_news } = Scan::take(self.scope, &mut passed_over)?;
            if !has_news {
                break;
            }
            hidden.into_iter().for_each(|(id, error)| self.outcome_of(id).failure = Some(error));
            quiet_rounds = if members.iter().any(|member| member.is_patched) { 0 } else { quiet_rounds + 1 };
            // One that we gave up on goes on forking patched children, which are no reason to go on for ever.
            let mut has_failed = self.outcomes.iter().any(|outcome| outcome.failure.is_some());
            for member in &members {
                let first_try = *first_tries.entry(member.id).or_insert_with(Instant::now);
                match self.restore(member.id) {
                    Err(error) if error.kind == ErrorKind::Busy && first_try.elapsed() < LONGEST_RETRYING => {
                        log::debug!("restoring {} is tried again: {error}", member.id.pid);
                        std::thread::sleep(Duration::from_millis(10));
                        (quiet_rounds, has_failed) = (0, false);
                        continue;
                    }
                    Err(error) if error.kind != ErrorKind::Gone => self.outcome_of(member.id).failure = Some(error),
                    _ => {}
                }
                passed_over.insert(member.id.pid);
            }
            if has_failed {
                break;
            } else if quiet_rounds == 0 && began.elapsed() > LONGEST_RESTORATION {
                let scan = Scan::take(self.scope, &mut passed_over)?;
                let error = failure!(Busy, "its family forks faster than it can be restored");
                scan.members.iter().for_each(|member| self.outcome_of(member.id).failure = Some(error.clone()));
                break;
            }
        }
        Ok(())
    }

    fn outcome_of(&mut self, process: ProcessId) -> &mut Restored {
        let index = self.outcomes.iter().position(|outcome| outcome.process == process).unwrap_or_else(|| {
            self.outcomes.push(Restored { process, ..Restored::default() });
            self.outcomes.len() - 1
        });
        &mut self.outcomes[index]
    }

    fn restore(&mut self, id: ProcessId) -> Result<()> {
        let (scope, rescue) = (self.scope.clone(), self.rescue.clone());
        let (outcome, visit) = self.agent.with_threads(id, move |threads| {
            let mut visit = Visit { rescue, ..Visit::default() };
            Ok((visit.take_out(threads, &scope), visit))
        })?;
        self.rescue = visit.rescue;
        self.rescued.extend(visit.rescued);
        self.is_unfinished |= visit.is_unfinished;
        if visit.restored.patches != 0 || visit.restored.keeps_pages {
            let total = self.outcome_of(id);
            total.patches += visit.restored.patches;
            total.pause += visit.restored.pause;
            total.has_unloaded |= visit.restored.has_unloaded;
            total.keeps_pages |= visit.restored.keeps_pages;
        }
        outcome
    }
}

/// The work on one process, as far as it got.
#[derive(Default)]
struct Visit {
    rescue: Rescue,
    rescued: Vec<Rescued>,
    restored: Restored,
    is_unfinished: bool,
}

impl Visit {
    fn take_out(&mut self, threads: &mut Threads, scope: &Scope) -> Result<()> {
        let view = View::of(threads.process)?;
        // It may have turned out to be a copy since it was found.
        if crate::linux::process::Stat::of(view.process.id.pid).is_ok_and(|stat| super::members::is_idle_copy(&stat)) {
            return Ok(());
        }
        let patches = scope.patches_in(&view)?;
        // One that cannot be taken out is no reason to leave the others.
        let mut outcome = Ok(());
        for &(region, label) in patches.iter().rev() {
            let was_applied = region.state == State::Applied;
            self.restored.has_unloaded |= gate::has_seen_unloading(&view.memory, &region);
            match revert(threads, region, &mut |_: &Memory, patch: &Patch| {
                self.rescue(&view, patch, label.family, was_applied)
            }) {
                Ok(undone) => {
                    self.restored.patches += u32::from(was_applied);
                    self.restored.pause += undone.pause;
                    self.restored.has_unloaded |= undone.was_unloaded;
                    self.restored.keeps_pages |= undone.is_unmapping_forbidden;
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        // It may have been forked while its parent had a memfd of ours open.
        if outcome.is_ok() && !patches.is_empty() && (self.rescue.is_wanted || !scope.known.contains(&view.process.id))
        {
            _ = close_strays(threads);
        }
        outcome
    }

    fn rescue(&mut self, view: &View, patch: &Patch, family: FamilyId, was_applied: bool) -> Result<Pages> {
        if !self.rescue.is_wanted {
            return Ok(Pages::MayGo);
        }
        // Each with the address that it is known by, its own, and its size.
        let in_process = |address| ProcessAddress::of(address, patch.bias);
        let sets = match result_region::is_result_region(patch) {
            true => result_region::contents(patch, &view.mappings).map(|it| (it.start, it.start, it.size())).collect(),
            false => vec![(in_process(patch.start), in_process(patch.shared.start), patch.shared.size())],
        };
        let mut pages = Pages::MayGo;
        for (start, address, size) in sets.into_iter().filter(|&(.., size)| size != 0) {
            let inode = view.inode_at(address);
            self.rescue.applied.extend(was_applied.then_some(inode));
            if self.rescue.taken.contains(&inode) {
                continue;
            }
            let shared = match Shared::open(&view.process, address, size) {
                Some(shared) => shared,
                None if self.rescue.may_drain => Shared::drain(&view.memory, address, size)?,
                None => {
                    (self.is_unfinished, pages) = (true, Pages::Stay);
                    continue;
                }
            };
            self.rescue.taken.insert(inode);
            let (process, note) = (view.process.id, patch.note.clone());
            self.rescued.push(Rescued { process, start, family, note, was_applied, shared, inode });
        }
        Ok(pages)
    }
}
