//! Taking patches out of every process that has them.
//!
//! The family goes on forking meanwhile. A child of a process that has been restored has no patch, so we go round
//! until no new member turns up. All members count in the same pages, which are read only after that.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use regraft_ir::stored::patch::Patch;

use super::members::{Scan, Scope, View, is_idle_copy};
use super::{Pages, Shared, close_strays, gate, result_region, revert};
use crate::error::{ErrorKind, Result, failure};
use crate::linux::agent::Agent;
use crate::linux::process::Stat;
use crate::linux::threading::lock;
use crate::linux::trace::Threads;
use crate::requests::{FamilyId, PatchId, Restored, State};
use crate::{ProcessAddress, ProcessId};

/// A member may fork and end between our listing and our look at it, so one round that finds nothing proves little.
const QUIET_ROUNDS: usize = 4;
/// How long a member that is busy, as with another regraft, is tried again.
const LONGEST_RETRYING: Duration = Duration::from_secs(3);
const LONGEST_RESTORATION: Duration = Duration::from_secs(60);
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// How often we wait for threads to leave the new code, each time for twice as long.
const MOST_WAITS: u32 = 7;

/// The shared pages of a patch that another agent applied.
pub struct Rescued {
    pub id: PatchId,
    pub family: FamilyId,
    pub note: Vec<u8>,
    pub shared: Shared,
    pub inode: u64,
}

#[derive(Default)]
pub struct Restoration {
    scope: Scope,
    /// The patches are another agent's, so their results are only in the processes.
    rescues: bool,
    /// Only root can open shared pages. Anyone else must empty them, which has to wait until no member counts.
    needs_draining: bool,
    may_drain: bool,
    pub outcomes: Vec<Restored>,
    pub rescued: Vec<Rescued>,
    /// The inodes of the shared pages whose patches had their edits in.
    pub applied: HashSet<u64>,
}

impl Restoration {
    pub fn run(agent: &Agent, scope: Scope, rescues: bool) -> Result<Self> {
        let mut this = Self { scope, rescues, ..Self::default() };
        this.restore_all(agent)?;
        if this.needs_draining {
            this.may_drain = true;
            this.restore_all(agent)?;
        }
        this.outcomes.retain(|it| it.patches != 0 || it.keeps_pages || it.is_using_pages || it.failure.is_some());
        Ok(this)
    }

    fn restore_all(&mut self, agent: &Agent) -> Result<()> {
        let (began, mut quiet_rounds, mut waits) = (Instant::now(), 0, 0);
        let (mut passed_over, mut first_tries) = (HashSet::new(), HashMap::new());
        while quiet_rounds < QUIET_ROUNDS {
            let Scan { members, hidden, has_news } = Scan::take(&self.scope, &mut passed_over)?;
            hidden.into_iter().for_each(|(id, error)| self.outcome_of(id).failure = Some(error));
            // One that we gave up on goes on forking patched children, which are no reason to go on for ever.
            let has_failed = self.outcomes.iter().any(|outcome| outcome.failure.is_some());
            let (is_last_try, mut is_busy, mut is_in_use) = (waits == MOST_WAITS, false, false);
            for member in &members {
                let first_try = *first_tries.entry(member.id).or_insert_with(Instant::now);
                match self.restore(agent, member.id, is_last_try) {
                    Ok(()) if self.outcome_of(member.id).is_using_pages && !is_last_try => is_in_use = true,
                    Err(error) if error.kind == ErrorKind::Busy && first_try.elapsed() < LONGEST_RETRYING => {
                        log::debug!("restoring {} is tried again: {error}", member.id.pid);
                        is_busy = true;
                    }
                    outcome => {
                        let failure = outcome.err().filter(|error| error.kind != ErrorKind::Gone);
                        self.outcome_of(member.id).failure = failure;
                        passed_over.insert(member.id.pid);
                    }
                }
            }
            if is_busy || is_in_use {
                std::thread::sleep(if is_in_use { SHORTEST_WAIT * (1 << waits) } else { SHORTEST_WAIT });
                waits += u32::from(is_in_use);
            } else if has_failed || !has_news {
                break;
            }
            let is_quiet = !is_busy && !is_in_use && !members.iter().any(|member| member.is_patched);
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
            if !is_quiet && began.elapsed() > LONGEST_RESTORATION {
                let scan = Scan::take(&self.scope, &mut passed_over)?;
                let error = failure!(Busy, "its family forks faster than it can be restored");
                scan.members.iter().for_each(|member| self.outcome_of(member.id).failure = Some(error.clone()));
                break;
            }
        }
        Ok(())
    }

    fn outcome_of(&mut self, process: ProcessId) -> &mut Restored {
        let index = self.outcomes.iter().rposition(|it| it.process == process).unwrap_or(self.outcomes.len());
        self.outcomes.extend((index == self.outcomes.len()).then(|| Restored { process, ..Restored::default() }));
        &mut self.outcomes[index]
    }

    /// Lends all of this to the thread of ours that may trace the process.
    fn restore(&mut self, agent: &Agent, id: ProcessId, is_last_try: bool) -> Result<()> {
        self.outcome_of(id).is_using_pages = false;
        let ours = Arc::new(Mutex::new(take(self)));
        let lent = Arc::clone(&ours);
        let outcome = agent.with_threads(id, move |threads| lock(&lent).take_out(threads, is_last_try));
        *self = take(&mut lock(&ours));
        outcome
    }

    fn take_out(&mut self, threads: &mut Threads, is_last_try: bool) -> Result<()> {
        let (id, view) = (threads.process.id, View::of(threads.process)?);
        let patches = self.scope.patches_in(&view)?;
        // It may have turned out to be a copy since it was found.
        if patches.is_empty() || Stat::of(id.pid).is_ok_and(|stat| is_idle_copy(&stat)) {
            return Ok(());
        }
        // It may have been forked while its parent had a memfd of ours open. That goes first, since a child that
        // inherits it without a patch would not be found.
        if self.rescues || !self.scope.known.contains(&id) {
            _ = close_strays(threads);
        }
        // One that cannot be taken out is no reason to leave the others.
        let mut outcome = Ok(());
        for &(region, label) in patches.iter().rev() {
            let was_applied = region.state == State::Applied;
            self.outcome_of(id).has_unloaded |= gate::has_seen_unloading(&view.memory, &region);
            let rescue = &mut |_: &_, patch: &_| self.rescue(&view, patch, label.family, was_applied);
            match revert(threads, region, is_last_try, rescue) {
                Ok(undone) => {
                    let total = self.outcome_of(id);
                    total.patches += u32::from(was_applied);
                    total.pause += if was_applied { undone.pause } else { Duration::ZERO };
                    total.has_unloaded |= undone.had_lost_edits;
                    total.keeps_pages |= undone.is_unmapping_forbidden;
                    total.is_using_pages |= undone.is_in_use;
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn rescue(&mut self, view: &View, patch: &Patch, family: FamilyId, was_applied: bool) -> Result<Pages> {
        // Each with the address that it is known by, its own, and its size.
        let in_process = |address| ProcessAddress::of(address, patch.bias);
        let sets = match result_region::is_result_region(patch) {
            true => result_region::contents(patch, &view.mappings).map(|it| (it.start, it.start, it.size())).collect(),
            false => vec![(in_process(patch.start), in_process(patch.shared.start), patch.shared.size())],
        };
        let mut pages = Pages::MayGo;
        for (start, address, size) in sets.into_iter().filter(|&(.., size)| self.rescues && size != 0) {
            let (id, inode) = (PatchId { process: view.process.id, start }, view.inode_at(address));
            self.applied.extend(was_applied.then_some(inode));
            if self.rescued.iter().any(|it| it.inode == inode) {
                continue;
            }
            let shared = match Shared::open(&view.process, address, size) {
                Some(shared) => shared,
                None if self.may_drain => Shared::drain(&view.memory, address, size)?,
                None => {
                    (self.needs_draining, pages) = (true, Pages::Stay);
                    continue;
                }
            };
            self.rescued.push(Rescued { id, family, note: patch.note.clone(), shared, inode });
        }
        Ok(pages)
    }
}
