//! Changing a running process through the IR, and changing it back.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use regraft_injector::requests::{KeepFamily, Region};
use regraft_reader::ReadOptions;

use super::examination::Examination;
use super::install::{Installed, Prepared, Storage, install};
use super::{Family, Process, ProcessAddress};
use crate::api::Program;
use crate::engine::Setup;
use crate::engine::selection::Selection;
use crate::error::{Error, Result};
use crate::store::results::Results;

/// Changes that are in a running process. Dropping it takes them out, of the process and of each
/// descendant that has inherited them.
#[must_use = "dropping a patch undoes it"]
pub struct Patch {
    family: Family,
    installed: Vec<Installed>,
    /// The symbol of each moved or added procedure.
    procedures: Vec<(String, ProcessAddress)>,
    is_in: bool,
}

impl Process {
    /// Its IR, with the procedures of its main program chosen. A library is read when it is first needed.
    pub fn program(&self) -> Result<Program> {
        let examination = Rc::new(Examination::of(self)?);
        let members = examination.members(&ReadOptions::default())?;
        Program::new(members, &[], &Selection::default(), Setup::default().for_process(&examination, true))
    }

    /// Puts in the changes that were made to its [`program`](Self::program), all or none.
    ///
    /// An instruction that keeps its size is replaced where it stands. Any other change moves its procedure to new
    /// pages, and jumps lead there; threads that are in the procedure move with it.
    ///
    /// ```no_run
    /// use regraft::prelude::*;
    ///
    /// let process = regraft::live::System::local().open(4242)?;
    /// let program = process.program()?;
    /// program.procedure("malloc")?.add_counter(At::Entry)?;
    /// let patch = process.commit(program)?;
    /// std::thread::sleep(std::time::Duration::from_secs(1));
    /// let results = patch.undo()?;
    /// results.sites().for_each(|site| println!("{site}: {} calls a second", site.count()));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn commit(&self, program: Program) -> Result<Patch> {
        let examination = Examination::of_program(&program).filter(|examination| examination.process.id() == self.id());
        let examination = examination.ok_or_else(|| Error::invalid(format!("the program was not read from {self}")))?;
        let prepared = Prepared::all(program, Storage::Shared)?;
        let family = Family::new(self, false);
        let installed = install(&examination, &prepared, &family, false).inspect_err(|_| _ = family.restore())?;
        let mut procedures = Vec::new();
        for (patch, prepared) in installed.iter().zip(prepared.iter().filter(|prepared| prepared.has_changes())) {
            for &(id, address) in &patch.entries {
                let procedure = &prepared.finished.input.component.procedures[id];
                let aliases = procedure.aliases.iter().map(ToString::to_string);
                procedures.extend(aliases.chain([procedure.raw_name().into_owned()]).map(|name| (name, address)));
            }
        }
        Ok(Patch { family, installed, procedures, is_in: true })
    }
}

impl Patch {
    /// Where the new code of a moved or added procedure starts. `name` is its symbol, or the name that it was given.
    pub fn procedure_address(&self, name: &str) -> Option<ProcessAddress> {
        self.procedures.iter().find(|(other, _)| other == name).map(|&(_, address)| address)
    }

    /// Where an instruction of a moved procedure now is, such as the first of a block.
    pub fn new_address(&self, old: ProcessAddress) -> Option<ProcessAddress> {
        let mut patches = self.installed.iter().map(|installed| &installed.patch);
        patches.find_map(|patch| Some(ProcessAddress::of(patch.onward(old.in_file(patch.bias))?.0, patch.bias)))
    }

    /// The aligned places in its added data that hold a word, each with the address of its patch's state.
    pub(crate) fn find_in_data(&self, word: &[u8; 8]) -> Result<Vec<(ProcessAddress, ProcessAddress)>> {
        let mut places = Vec::new();
        for Installed { process, id, patch, .. } in &self.installed {
            let start = ProcessAddress::of(patch.zeroed.start, patch.bias);
            let bytes = process.read(start, patch.zeroed.size() as usize)?;
            let found = bytes.as_chunks().0.iter().zip(0u64..).filter(|(other, _)| *other == word);
            places.extend(found.map(|(_, index)| (start + 8 * index, id.start + Region::STATE_OFFSET)));
        }
        Ok(places)
    }

    /// How long all threads were stopped to put it in.
    pub fn pause(&self) -> Duration {
        self.installed.iter().map(|installed| installed.pause).sum()
    }

    /// What its probes have recorded so far. This works after the process has ended too.
    pub fn results(&self) -> Result<Results> {
        self.fetch(false)
    }

    fn fetch(&self, is_final: bool) -> Result<Results> {
        let mut results = Results::default();
        self.installed.iter().try_for_each(|patch| patch.add_results(&mut results, is_final)).map(|()| results)
    }

    /// Restores the original code and moves the threads back, in each descendant that has inherited the patch too.
    /// Gives all that the probes recorded.
    pub fn undo(mut self) -> Result<Results> {
        self.family.restore()?.failures().next().map_or(Ok(()), Err)?;
        self.is_in = false;
        self.fetch(true)
    }

    /// Leaves it in for good, or until `regraft detach`.
    pub fn keep(mut self) -> Result<()> {
        self.is_in = false;
        self.family.first.ask("leave a patch in", KeepFamily(self.family.id))
    }
}

impl Drop for Patch {
    fn drop(&mut self) {
        if self.is_in {
            _ = self.family.restore();
            _ = self.fetch(true);
        }
    }
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.installed.iter().map(|installed| installed.id)).finish()
    }
}
