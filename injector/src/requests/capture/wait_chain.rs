//! Which processes of a group are waited for. Only those may be stopped, and a dump stores no others.

use std::collections::HashSet;

use super::{Awaited, Capture, Futex, MOST_AWAITED, ProcessFacts, Role, ThreadFacts, Through};
use crate::Pid;

impl Capture {
    /// The processes that are `named`, and all that they wait for however indirectly.
    pub fn wait_chain(&self, named: impl IntoIterator<Item = Pid>) -> HashSet<Pid> {
        let (mut queue, mut chain) = (Vec::from_iter(named), HashSet::new());
        while let Some(pid) = queue.pop() {
            if let Some(process) = chain.insert(pid).then(|| self.process(pid)).flatten() {
                process.threads.iter().for_each(|thread| queue.extend(self.awaited_by(process, thread)));
            }
        }
        chain
    }

    /// Of those that share a lock's memory, only its owner is waited for, if that is known.
    fn awaited_by(&self, process: &ProcessFacts, thread: &ThreadFacts) -> Vec<Pid> {
        let candidates = awaited_processes(process, thread);
        let Awaited::Futex(Futex { role, .. }) = *thread.awaited() else { return candidates };
        let (Role::Mutex { owner } | Role::PerhapsMutex { owner } | Role::WriteLocked { owner }) = role else {
            return candidates;
        };
        let has_owner =
            |pid: &Pid| self.process(*pid).is_some_and(|it| it.threads.iter().any(|thread| thread.inner_tid == owner));
        let holder = [process.id.pid].into_iter().chain(candidates.iter().copied()).find(has_owner);
        holder.map_or(candidates, |holder| vec![holder])
    }

    /// Leaves all of the first process, and of the others only what it takes to follow its waits.
    pub(crate) fn keep_wait_chain(&mut self) {
        let chain = self.wait_chain(self.processes.first().map(|process| process.id.pid));
        self.processes.retain(|process| chain.contains(&process.id.pid));
        self.processes.iter_mut().skip(1).for_each(keep_waits);
    }
}

fn keep_waits(process: &mut ProcessFacts) {
    let (mut numbers, mut addresses) = (HashSet::new(), Vec::new());
    for thread in &process.threads {
        match thread.awaited() {
            Awaited::Descriptors(given) => {
                let awaited = process.awaited_descriptors(thread);
                for list in [given, &awaited].into_iter().filter(|list| list.len() <= MOST_AWAITED) {
                    numbers.extend(list.iter().map(|(number, _)| *number));
                }
            }
            Awaited::FileLock { descriptor, .. } => _ = numbers.insert(*descriptor),
            Awaited::Futex(futex) => addresses.push(futex.address),
            _ => {}
        }
    }
    process.descriptors.retain(|descriptor| numbers.contains(&descriptor.number));
    process.links.retain_mut(|link| match &mut link.through {
        Through::Pipe { descriptor, .. }
        | Through::Socket { descriptor }
        | Through::Lock { descriptor, .. }
        | Through::Event { descriptor } => numbers.contains(descriptor),
        Through::Memory { range, name } => {
            name.clear();
            addresses.iter().any(|address| range.contains(address))
        }
        Through::Semaphores { .. } => true,
    });
    process.command.clear();
    process.gaps.push("its command line and the files that it does not wait for, which only its own dump has".into());
}

/// The processes that a thread may wait for. One that polls many descriptors is serving them, and following those would
/// lead to every program of the system.
pub fn awaited_processes(process: &ProcessFacts, thread: &ThreadFacts) -> Vec<Pid> {
    let (mut pids, descriptors) = (process.awaited_children(thread), process.awaited_descriptors(thread));
    match thread.awaited() {
        Awaited::Descriptors(_) if descriptors.len() <= MOST_AWAITED => {
            descriptors.iter().for_each(|&(number, interest)| pids.extend(process.other_ends(number, interest)));
        }
        Awaited::FileLock { descriptor, wanted } => {
            pids.extend(process.blocking_locks(*descriptor, wanted).map(|(pid, _)| pid));
        }
        Awaited::Futex(it) if it.is_shared && it.role != Role::Other => pids.extend(process.sharers(it.address)),
        _ => {}
    }
    pids
}
