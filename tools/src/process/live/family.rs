//! A process that has been patched, with all that inherit its patches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regraft_injector::requests::{FamilyId, PatchId, Relative, RestoreFamily, Restored, SurveyFamily};

use super::Process;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Family {
    /// The process that it is named after, which may have ended.
    pub first: Process,
    pub id: FamilyId,
    /// Its patches stay when regraft ends.
    pub is_kept: bool,
    /// The digest of the note of each patch that it has had.
    notes: Arc<Mutex<HashMap<PatchId, u64>>>,
}

impl Family {
    pub fn new(first: &Process, is_kept: bool) -> Self {
        Self { first: first.clone(), id: FamilyId::new(first.id()), is_kept, notes: Arc::default() }
    }

    /// Says whether a patch with this note may go there. The agent tells results apart by their address, so an address
    /// must never be used for results of another layout.
    pub fn claim(&self, place: PatchId, note: &[u8]) -> bool {
        let (mut notes, digest) =
            (self.notes.lock().unwrap_or_else(PoisonError::into_inner), regraft_ir::stored::patch::digest(note));
        note.is_empty() || *notes.entry(place).or_insert(digest) == digest
    }

    /// The processes that have its patches now, each with whether it has unloaded a patched library.
    pub fn members(&self) -> Result<Vec<(Process, bool)>> {
        let relatives = self.first.ask("find the children of", SurveyFamily(self.id))?;
        let member = |it: Relative| (Process::new(self.first.system().clone(), it.opened), it.has_unloaded);
        Ok(relatives.into_iter().map(member).collect())
    }

    pub fn restore(&self) -> Result<Restoration> {
        let processes = self.first.ask("restore", RestoreFamily(self.id))?;
        Ok(Restoration { first: self.first.clone(), processes })
    }
}

/// What became of a family's members.
pub(crate) struct Restoration {
    pub first: Process,
    pub processes: Vec<Restored>,
}

impl Restoration {
    /// Those that had a patch, and have none now.
    pub fn restored(&self) -> impl Iterator<Item = &Restored> {
        self.processes.iter().filter(|it| it.patches != 0 && it.failure.is_none())
    }

    fn name(&self, member: &Restored) -> String {
        format!("{}{}", member.process.pid, self.first.system().whereabouts())
    }

    pub fn warn_of_kept_pages(&self) {
        for member in self.processes.iter().filter(|member| member.keeps_pages || member.is_using_pages) {
            let why = match member.keeps_pages {
                true => {
                    "its seccomp filter keeps it from unmapping regraft's pages; `regraft detach --override-seccomp`"
                }
                false => "a thread or a signal handler is still using regraft's pages; a later `regraft detach`",
            };
            log::warn!("{} runs its own code again, but {why} takes them out", self.name(member));
        }
    }

    /// One for each that still has a patch.
    pub fn failures(&self) -> impl Iterator<Item = Error> {
        self.processes.iter().filter_map(|member| {
            let cause = Error::of_injector(member.failure.clone()?);
            let whose = match member.process == self.first.id() {
                true => String::new(),
                false => format!(", which shares the patch of {}", self.first.pid()),
            };
            Some(cause.during(format_args!("cannot restore {}{whose}", self.name(member))))
        })
    }
}
