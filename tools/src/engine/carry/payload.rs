//! All that a component's probes need from the probe file.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use regraft_ir::{Address, ProcedureId, Span};
use regraft_writer::Translation;
use rustc_hash::FxHashSet;

use super::extract::{Behaviour, Extract};
use super::probe_file::Owner;
use super::{ProbeFile, Refusal};
use crate::engine::sorted_entry;
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::Routine;
use crate::in_target::descriptor::SHARED;
use crate::in_target::guard::ON_PANIC;
use crate::text::names::name_of;

pub struct Payload<'d> {
    pub(super) file: &'d ProbeFile,
    /// The entry of each routine, and what it and all its callees may do. Sorted.
    pub(super) routines: Vec<(Routine, (ProcedureId, Behaviour))>,
    pub(super) procedures: BTreeSet<ProcedureId>,
    /// The data that is needed, and whether it needs the file's bytes rather than only zeros. Sorted.
    pub(super) data: Vec<(Owner, bool)>,
    /// The procedures for a target of the other instruction set, until they are installed.
    pub(super) translation: Cell<Option<Translation>>,
}

impl<'d> Payload<'d> {
    pub fn new(file: &'d ProbeFile, routines: Vec<Routine>) -> Result<Self> {
        let mut this = Self {
            file,
            routines: Vec::new(),
            procedures: BTreeSet::new(),
            data: Vec::new(),
            translation: None.into(),
        };
        for routine in routines {
            let refused = |why| Error::new(ErrorKind::Probe, format!("cannot carry the probe {}: {why}", routine.name));
            let entry = match file.routines.get(routine.name) {
                Some(&(entry, fingerprint)) if fingerprint == routine.fingerprint => entry,
                _ => return Err(refused(format!("{} was built from other sources", file.component.path.display()))),
            };
            let hint = "; a probe that needs std or a C library goes in a library of its own";
            let behaviour = this.add(entry).map_err(|why| refused(why + hint))?;
            log::debug!("carrying {}; can panic: {}, emits: {}", routine.name, behaviour.panics, behaviour.emits);
            sorted_entry(&mut this.routines, routine, (entry, behaviour));
        }
        let mut pending = this.addresses(&this.procedures);
        while let Some(address) = pending.pop() {
            let Some(owner) = file.owner(address) else { continue };
            let filled = match owner {
                Owner::Region(index) => Span::new(file.regions[index].span.start, file.regions[index].filled),
                Owner::Static(_) => Span::default(),
            };
            let is_filled = sorted_entry(&mut this.data, owner, false);
            if address <= filled.end && !std::mem::replace(is_filled, true) {
                pending.extend(file.source().pointers(filled).into_iter().map(|(_, value)| value));
            }
        }
        Ok(this)
    }

    /// The code of a procedure that has been followed.
    pub(super) fn extract(&self, id: ProcedureId) -> Rc<Extract> {
        self.file.extract(id).expect("it has been extracted before")
    }

    fn addresses(&self, procedures: &BTreeSet<ProcedureId>) -> Vec<Address> {
        Vec::from_iter(procedures.iter().map(|&id| self.extract(id).addresses.clone())).concat()
    }

    fn behaviour(&self, procedures: &BTreeSet<ProcedureId>) -> Behaviour {
        let mut all = Behaviour::default();
        for own in procedures.iter().map(|&id| self.extract(id).behaviour) {
            all.writes |= own.writes;
            all.needs_all_state |= own.needs_all_state;
            // A pointer to code that was not carried leads to the panic.
            all.panics |= own.panics || own.calls_pointers;
            all.emits |= own.emits;
            all.calls_pointers |= own.calls_pointers;
        }
        all
    }

    fn add(&mut self, entry: ProcedureId) -> Result<Behaviour, Refusal> {
        let mut own = BTreeSet::new();
        self.follow(entry, &mut own)?;
        if self.behaviour(&own).calls_pointers {
            self.follow_stored_pointers(&mut own)?;
        }
        if self.behaviour(&own).panics {
            let &(on_panic, _) = self.file.routines.get(ON_PANIC).ok_or("its executable lacks regraft's own code")?;
            self.follow(on_panic, &mut own)?;
        }
        self.procedures.extend(&own);
        Ok(self.behaviour(&own))
    }

    /// Adds a procedure and all that it calls, or nothing.
    fn follow(&self, root: ProcedureId, known: &mut BTreeSet<ProcedureId>) -> Result<(), Refusal> {
        let (mut new, mut pending) = (BTreeSet::new(), std::collections::VecDeque::from([root]));
        while let Some(id) = pending.pop_front() {
            if !known.contains(&id) && new.insert(id) {
                let refused = |why| match id == root {
                    true => format!("it {why}"),
                    false => format!("it reaches '{}', which {why}", name_of(&self.file.component.procedures[id])),
                };
                pending.extend(&self.file.extract(id).map_err(refused)?.procedures);
            }
        }
        known.extend(&new);
        Ok(())
    }

    /// Adds the procedures in the tables that the code can reach, such as those of trait objects. Not all are called,
    /// so one that cannot be carried is no error, unless it stands alone, as a thread-local's accessor does.
    fn follow_stored_pointers(&self, known: &mut BTreeSet<ProcedureId>) -> Result<(), Refusal> {
        let mut seen = FxHashSet::default();
        loop {
            let mut pending = self.addresses(known);
            pending.retain(|&address| seen.insert(address));
            if pending.is_empty() {
                return Ok(());
            }
            while let Some(address) = pending.pop() {
                match self.file.procedure_at(address) {
                    Some(id) if self.file.never_returns(id) => {}
                    Some(id) => _ = self.follow(id, known),
                    None => {
                        let pointers = self.file.pointers_of_object(address);
                        let lone = self.file.pointer(address).filter(|_| pointers.len() == 1);
                        let lone = lone.and_then(|entry| self.file.procedure_at(entry));
                        if let Some(id) = lone.filter(|&id| !self.file.never_returns(id)) {
                            self.follow(id, known)?;
                        }
                        pending.extend(pointers.into_iter().filter(|&to| seen.insert(to)));
                    }
                }
            }
        }
    }

    pub fn emits(&self) -> bool {
        self.routines.iter().any(|(_, (_, behaviour))| behaviour.emits)
    }

    pub fn may_panic(&self) -> bool {
        self.routines.iter().any(|(_, (_, behaviour))| behaviour.panics)
    }

    pub fn needs_store(&self) -> bool {
        let is_shared = |owner| matches!(owner, Owner::Static(index) if self.file.statics[index].kind == SHARED);
        self.emits() || self.data.iter().any(|&(owner, _)| is_shared(owner))
    }
}
