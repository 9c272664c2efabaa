//! Finding the processes that have a family's patches. Parents say nothing of orphans, so each process that is young
//! enough is looked at, and none is stopped for that.

use std::collections::{HashMap, HashSet};

use super::label::Label;
use crate::error::{Context, ErrorKind, Result};
use crate::linux::memory::Memory;
use crate::linux::process::{self, Process, Stat};
use crate::requests::{FamilyId, Region, State};
use crate::{Mapping, Pid, ProcessAddress, ProcessId};

/// The name of a copy that is only read.
pub const HELD_COPY: &str = "regraft-held";
/// The names of a copy, or of a copy's keeper, that never runs the program's code.
pub const IDLE_COPIES: [&str; 2] = [HELD_COPY, "regraft-keeper"];

pub fn is_idle_copy(stat: &Stat) -> bool {
    IDLE_COPIES.contains(&&*stat.name)
}

/// A process's memory, and its mappings of a moment ago.
pub struct View {
    pub process: Process,
    pub memory: Memory,
    pub mappings: Vec<Mapping>,
}

impl View {
    pub fn of(process: Process) -> Result<Self> {
        Ok(Self { process, memory: process.memory()?, mappings: process.mappings()? })
    }

    /// `None` if it has no patch, which takes no access to its memory.
    pub fn if_patched(process: Process) -> Result<Option<Self>> {
        let mappings = process.mappings()?;
        let is_patched = mappings.iter().any(Region::starts_at);
        is_patched.then(|| Ok(Self { process, memory: process.memory()?, mappings })).transpose()
    }

    /// Its patches. One without a label is known by its memfd, which a child inherits too.
    pub fn patches(&self) -> Result<Vec<(Region, Label)>> {
        let with_label = |region: Region| {
            let mut label = Label::read(&self.memory, &region).unwrap_or_default();
            if label.family.number == 0 {
                label.family = FamilyId { number: self.inode_at(region.start) << 1, started: 0 };
            }
            (region, label)
        };
        Ok(Region::all(&self.memory, &self.mappings)?.into_iter().map(with_label).collect())
    }

    pub fn inode_at(&self, address: ProcessAddress) -> u64 {
        Mapping::at(&self.mappings, address).map_or(0, |mapping| mapping.inode)
    }

    /// Tells the processes of one running copy from all others. It is 0 outside copies.
    pub fn copy(&self) -> u64 {
        let mark = self.mappings.iter().find(|mapping| mapping.name == b"/memfd:regraft-copy");
        mark.map_or(0, |mark| mark.inode)
    }
}

/// Which patches are meant, and where they can be.
#[derive(Clone, Default)]
pub struct Scope {
    pub families: HashSet<FamilyId>,
    /// A copy has the original's patches with counters of its own, and is no part of the original's family.
    pub copy: u64,
    /// Every member is among these, or started no earlier than `since`.
    pub known: HashSet<ProcessId>,
    pub since: u64,
}

impl Scope {
    pub fn patches_in(&self, view: &View) -> Result<Vec<(Region, Label)>> {
        let mut patches = if view.copy() == self.copy { view.patches()? } else { Vec::new() };
        patches.retain(|(_, label)| self.families.contains(&label.family));
        Ok(patches)
    }
}

pub struct Member {
    pub id: ProcessId,
    pub parent: Pid,
    /// Whether one of the patches has edits in the code.
    pub is_patched: bool,
    /// Whether the component of one has been unloaded.
    pub has_unloaded: bool,
}

/// One look at the processes.
#[derive(Default)]
pub struct Scan {
    /// Parents come before their children.
    pub members: Vec<Member>,
    /// The members' forked children that we may not read.
    pub hidden: Vec<(ProcessId, crate::Error)>,
    /// Whether there was any process that had not been seen before.
    pub has_news: bool,
}

impl Scan {
    /// Skips the ids in `passed_over`, and adds to it each process that is no member, since none becomes one later.
    pub fn take(scope: &Scope, passed_over: &mut HashSet<Pid>) -> Result<Self> {
        let all: HashSet<Pid> = process::numbers_in("/proc").context("cannot read /proc")?.into_iter().collect();
        passed_over.retain(|pid| all.contains(pid));
        passed_over.insert(std::process::id() as Pid);
        let (mut this, mut unreadable) = (Self::default(), Vec::new());
        for pid in Vec::from_iter(all.difference(passed_over).copied()) {
            this.has_news = true;
            let Ok(stat) = Stat::of(pid) else { continue };
            let id = ProcessId { pid, started: stat.started() };
            // Some sandboxes give no starting times.
            let may_be = id.started >= scope.since || id.started == 0 || scope.known.contains(&id);
            match (may_be && !stat.is_kernel_thread() && !is_idle_copy(&stat)).then(|| member(scope, id, &stat)) {
                Some(Ok(Some(member))) => {
                    this.members.push(member);
                    continue;
                }
                Some(Err(error)) if error.kind == ErrorKind::Gone => {}
                Some(Err(error)) if scope.known.contains(&id) => this.hidden.push((id, error)),
                Some(Err(error)) if stat.has_only_forked() => unreadable.push((id, stat.parent(), error)),
                _ => {}
            }
            passed_over.insert(pid);
        }
        let parents: HashMap<Pid, Pid> = this.members.iter().map(|member| (member.id.pid, member.parent)).collect();
        let inherits = |parent| this.members.iter().any(|member| member.id.pid == parent && member.is_patched);
        unreadable.retain(|&(_, parent, _)| inherits(parent));
        this.hidden.extend(unreadable.into_iter().map(|(id, _, error)| (id, error)));
        let depth =
            |pid: Pid| std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(all.len()).count();
        this.members.sort_by_cached_key(|member| (depth(member.id.pid), member.id.started));
        Ok(this)
    }
}

fn member(scope: &Scope, id: ProcessId, stat: &Stat) -> Result<Option<Member>> {
    let Some(view) = View::if_patched(Process::find(id)?)? else { return Ok(None) };
    let patches = scope.patches_in(&view)?;
    let mut applied = patches.iter().filter(|(region, _)| region.state == State::Applied).peekable();
    Ok((!patches.is_empty()).then(|| Member {
        id,
        parent: stat.parent(),
        is_patched: applied.peek().is_some(),
        has_unloaded: applied.any(|(region, label)| label.is_unloaded(&view, region).unwrap_or(false)),
    }))
}

/// Those that run the program's code in memory of their own, parents first. We and what we started are left out.
pub fn descendants(root: ProcessId) -> Result<Vec<ProcessId>> {
    let mut all = Vec::new();
    for pid in process::numbers_in("/proc").context("cannot read /proc")? {
        let Some(stat) = Stat::of(pid).ok().filter(|stat| !is_idle_copy(stat)) else { continue };
        all.push((stat.parent(), ProcessId { pid, started: stat.started() }));
    }
    let parent_of = |&pid: &Pid| all.iter().find(|(_, id)| id.pid == pid).map(|&(parent, _)| parent);
    let own = std::process::id() as Pid;
    let ours: Vec<_> = std::iter::successors(Some(own), parent_of).take(64).collect();
    let (mut found, mut pending) = (Vec::new(), std::collections::VecDeque::from([Process::find(root)?.id]));
    while let Some(parent) = pending.pop_front() {
        for (_, child) in all.extract_if(.., |(other, child)| *other == parent.pid && child.pid != own) {
            pending.push_back(child);
            let is_apart = !ours.contains(&child.pid) && !super::sharers::share_memory(parent.pid, child.pid);
            found.extend(is_apart.then_some(child));
        }
    }
    Ok(found)
}
