//! A family of patched processes, from attaching to restoring.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use regraft_injector::requests::{AddedCalls, CRASHES, CheckCalls, Deposit, TakeEarlyDeaths, WatchChildren};
use regraft_injector::{Mapping, ProcessAddress, ProcessId};

use super::collector::Collector;
use super::pending::Pending;
use super::reloads::Reloads;
use crate::error::{Error, ErrorKind, Result};
use crate::process::live::{
    Examination, ExitStatus, Family, Installed, LoadedComponent, Prepared, Process, Restoration, install,
};
use crate::text::names::signal_name;
use crate::text::numbers::{milliseconds, quantity};

/// The signals with which a process is told to end.
const REQUESTS_TO_END: [i32; 4] = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP];

#[derive(PartialEq, Eq)]
pub enum Health {
    Running,
    AllEnded,
    /// One has installed a filter that forbids a call of the probes.
    InDanger,
}

pub(super) struct Attachment {
    pub family: Family,
    pub patches: Vec<Installed>,
    pub reloads: Reloads,
    /// The processes that had the patches when they were last seen.
    members: HashMap<ProcessId, Process>,
    calls: AddedCalls,
    /// Tells whether the first process still runs the program that was patched.
    program: Option<(LoadedComponent, Option<ProcessAddress>)>,
    pending: Option<Pending>,
    /// What has gone wrong so far.
    faults: Vec<Error>,
}

impl Attachment {
    pub fn new(first: &Process, is_kept: bool) -> Self {
        Self {
            family: Family::new(first, is_kept),
            patches: Vec::new(),
            reloads: Reloads::default(),
            members: HashMap::new(),
            calls: AddedCalls::default(),
            program: None,
            pending: None,
            faults: Vec::new(),
        }
    }

    /// `may_recur` says that other processes may get the same changes.
    pub fn add(&mut self, examination: &Examination, prepared: &[Prepared], may_recur: bool) -> Result<()> {
        for patch in install(examination, prepared, &self.family, may_recur)? {
            if !self.patches.iter().any(|other| other.id == patch.id && other.patch.note == patch.patch.note) {
                self.patches.push(patch);
            }
        }
        for prepared in prepared.iter().filter(|prepared| prepared.has_changes()) {
            self.reloads.note(prepared);
            let new = Vec::from_iter(prepared.calls.calls.iter().filter(|call| !self.calls.calls.contains(call)));
            self.calls.calls.extend(new);
            self.calls.has_library_probes |= prepared.calls.has_library_probes;
        }
        let process = &examination.process;
        if self.program.is_none() && process.id() == self.family.first.id() {
            self.program = program_of(&examination.components, &examination.mappings);
        }
        if self.members.insert(process.id(), process.clone()).is_none() && !self.family.is_kept {
            // If this fails, the polls still find the children that last.
            _ = process.ask("attach to", WatchChildren { family: self.family.id, members: vec![process.id()] });
        }
        Ok(())
    }

    /// Maps the descendants' results into the first process, so that they outlive both those and us. If that fails, a
    /// change that is to be kept is undone.
    pub fn deposit_results(&mut self) -> Result<()> {
        let (first, family) = (&self.family.first, self.family.id);
        let mut alike: HashMap<&[u8], Vec<_>> = HashMap::new();
        for patch in self.patches.iter().filter(|it| it.id.process != first.id() && !it.patch.note.is_empty()) {
            alike.entry(&patch.patch.note).or_default().push(patch.id);
        }
        let outcome = alike.into_iter().try_for_each(|(note, patches)| {
            let request = Deposit { process: first.id(), family, patches, note: note.to_vec().into() };
            first.ask("keep its descendants' results in", request)
        });
        match outcome {
            Err(error) if self.family.is_kept => {
                self.patches.clear();
                self.family.restore()?.failures().for_each(|failure| log::warn!("{failure}"));
                Err(Error::caused(error.kind(), format!("{error}. Without --keep, regraft holds them itself"), error))
            }
            Err(error) if error.kind() != ErrorKind::Gone => {
                log::warn!("{error}. If regraft is killed, the results of those that end are lost");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Records in the folder that results are to come, so that a report notices if they never do.
    pub fn promise_results(&mut self, folder: &Path) -> Result<()> {
        let sets = self.patches.iter().filter(|it| !it.patch.note.is_empty()).count();
        let stack = self.program.as_ref().and_then(|&(_, stack)| stack);
        self.pending = (sets != 0).then(|| Pending::create(folder, &self.family, stack, sets)).transpose()?;
        Ok(())
    }

    /// Such as "4242 and 2 descendants in pauses of at most 0.3 ms".
    pub fn describe(&self) -> String {
        let mut pauses: HashMap<ProcessId, Duration> = HashMap::new();
        self.patches.iter().for_each(|patch| *pauses.entry(patch.id.process).or_default() += patch.pause);
        let (first, longest) = (&self.family.first, pauses.values().copied().max().unwrap_or_default());
        with_pause(first, pauses.contains_key(&first.id()), pauses.len(), longest)
    }

    pub fn poll(&mut self) -> Health {
        // A link that has failed is reported when the results are fetched.
        let Ok(members) = self.family.members() else { return Health::AllEnded };
        self.reloads.has_seen_unloading |= members.iter().any(|&(_, has_unloaded)| has_unloaded);
        let members: HashMap<_, _> = members.into_iter().map(|(process, _)| (process.id(), process)).collect();
        self.note_ends(|id| members.contains_key(id));
        let is_safe = self.calls.is_empty() || members.values().all(|process| self.allows_calls(process));
        self.members.extend(members);
        match is_safe {
            false => Health::InDanger,
            true if self.members.is_empty() && !self.family.first.is_alive().unwrap_or(false) => Health::AllEnded,
            true => Health::Running,
        }
    }

    /// Whether the process still allows the probes' system calls. It may have installed a filter since the last poll.
    fn allows_calls(&mut self, process: &Process) -> bool {
        match process.ask("go on probing", CheckCalls { process: process.id(), calls: self.calls.clone() }) {
            Err(error) if error.kind() == ErrorKind::Denied => {
                self.faults.push(error);
                false
            }
            _ => true,
        }
    }

    /// Finds out what became of the members that are no longer there.
    fn note_ends(&mut self, is_there: impl Fn(&ProcessId) -> bool) {
        for (id, process) in Vec::from_iter(self.members.extract_if(|id, _| !is_there(id))) {
            let is_first = id == self.family.first.id();
            // A process loses its memory some time before it has ended.
            let has_memory = process.mappings().is_ok_and(|all| !all.is_empty());
            match process.wait_for(if has_memory { Duration::ZERO } else { Duration::from_secs(1) }) {
                Ok(Some(ExitStatus::Killed(signal)))
                    if CRASHES.contains(&signal) || (is_first && !REQUESTS_TO_END.contains(&signal)) =>
                {
                    self.faults.push(death(format_args!("{process}"), signal));
                }
                Ok(Some(ExitStatus::Unknown)) if is_first => {
                    let message = format!(
                        "{process} ended while it was patched, and may have crashed: only its parent was told. Before \
                         Linux 6.15, regraft must be root and outside a container to learn that"
                    );
                    self.faults.push(Error::new(ErrorKind::Gone, message));
                }
                _ => {}
            }
        }
    }

    /// The results are saved even if some code cannot be restored. Gives all that went wrong.
    pub fn finish(mut self, collector: &Collector) -> Vec<Error> {
        self.reloads.open_gates(&self.family);
        let first = &self.family.first;
        for (pid, signal) in first.ask("find the children of", TakeEarlyDeaths(self.family.id)).unwrap_or_default() {
            self.faults.push(death(format_args!("{pid}, a descendant of {first},"), signal));
        }
        let restoration = self.family.restore();
        // The zeros that `detach` leaves are no results.
        let saves_zeros = !restoration.as_ref().is_ok_and(|it| it.processes.is_empty() && self.has_same_program());
        let collect = |patch: &Installed| collector.collect(&patch.process, patch.id, &patch.patch.note, saves_zeros);
        let collected = self.patches.iter().map(collect).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>();
        self.pending.take().into_iter().for_each(Pending::remove);
        let has_results = collected.as_ref().is_ok_and(|all| all.contains(&true));
        match restoration {
            Ok(restoration) => {
                self.note_ends(|id| restoration.processes.iter().any(|member| member.process == *id));
                self.reloads.has_seen_unloading |= restoration.processes.iter().any(|member| member.has_unloaded);
                self.faults.extend(restoration.failures());
                let results = has_results.then(|| format!("the results are in {}", collector.folder.display()));
                let parts: Vec<_> = self.outcome(&restoration).into_iter().chain(results).collect();
                if !parts.is_empty() {
                    log::info!("{}", parts.join("; "));
                }
                restoration.warn_of_kept_pages();
                self.faults.extend(collected.err());
            }
            Err(error) => self.faults.push(error),
        }
        self.faults.extend(self.reloads.fault(&self.family.first));
        self.faults
    }

    fn has_same_program(&self) -> bool {
        let first = &self.family.first;
        let now = first.components().ok().zip(first.mappings().ok());
        self.program.is_some()
            && self.program == now.and_then(|(components, mappings)| program_of(&components, &mappings))
    }

    /// What became of the family, in words. They say "restored" only if no process has the patch any more.
    fn outcome(&self, restoration: &Restoration) -> Vec<String> {
        let (first, count) = (&self.family.first, restoration.restored().count());
        let mut parts = Vec::new();
        if !restoration.processes.iter().any(|member| member.process == first.id())
            && self.patches.iter().any(|patch| patch.id.process == first.id())
        {
            parts.push(match first.exit_status() {
                Ok(Some(ExitStatus::Exited(status))) => format!("{first} has exited with {status}"),
                Ok(Some(ExitStatus::Killed(signal))) => format!("{first} was ended by {}", signal_name(signal)),
                Ok(None) if self.has_same_program() => {
                    format!("another regraft has taken the probes out of {first}, and has collected their results")
                }
                Ok(None) => format!("{first} has become another program"),
                _ => format!("{first} has ended"),
            });
        }
        if count != 0 && restoration.failures().next().is_none() {
            let has_first = restoration.restored().any(|member| member.process == first.id());
            let longest = restoration.restored().map(|member| member.pause).max().unwrap_or_default();
            parts.push(format!("restored {}", with_pause(first, has_first, count, longest)));
        }
        parts
    }
}

fn death(who: std::fmt::Arguments<'_>, signal: i32) -> Error {
    Error::new(ErrorKind::Gone, format!("{who} died of {} while it was patched", signal_name(signal)))
}

/// Its main component and the place of its stack, which moves even if it starts the same file again.
fn program_of(
    components: &[LoadedComponent],
    mappings: &[Mapping],
) -> Option<(LoadedComponent, Option<ProcessAddress>)> {
    Some((components.first()?.clone(), stack_of(mappings)))
}

pub fn stack_of(mappings: &[Mapping]) -> Option<ProcessAddress> {
    mappings.iter().find(|mapping| mapping.name == b"[stack]").map(|stack| stack.end)
}

/// Names `count` processes of a family, which may include the first.
fn with_pause(first: &Process, has_first: bool, count: usize, longest: Duration) -> String {
    let who = match count - usize::from(has_first) {
        0 => first.to_string(),
        others if has_first => format!("{first} and {}", quantity(others, "descendant")),
        others => format!("{} of {first}", quantity(others, "descendant")),
    };
    format!("{who} in {} {}", if count == 1 { "a pause of" } else { "pauses of at most" }, milliseconds(longest))
}
