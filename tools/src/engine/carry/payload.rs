//! All that a component's probes need from the probe file.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use regraft_ir::{Address, ProcedureId, Span};
use regraft_writer::Translation;

use super::extract::{Behaviour, Extract};
use super::probe_file::Owner;
use super::{ProbeFile, Refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::Routine;
use crate::in_target::descriptor::SHARED;
use crate::in_target::guard::ON_PANIC;

type Extracts = BTreeMap<ProcedureId, Rc<Extract>>;

pub struct Payload<'d> {
    pub(super) file: &'d ProbeFile,
    /// The entry of each routine, and what it and all its callees may do.
    pub(super) routines: BTreeMap<Routine, (ProcedureId, Behaviour)>,
    pub(super) procedures: Extracts,
    /// The data that is needed, and whether any of that is in the part which the file fills.
    pub(super) data: BTreeMap<Owner, bool>,
    /// The procedures for a target of the other instruction set, until they are installed.
    pub(super) translation: Cell<Option<Translation>>,
}

impl<'d> Payload<'d> {
    pub fn new(file: &'d ProbeFile, routines: impl IntoIterator<Item = Routine>) -> Result<Self> {
        let mut this = Self {
            file,
            routines: BTreeMap::new(),
            procedures: Extracts::new(),
            data: BTreeMap::new(),
            translation: Cell::new(None),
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
            this.routines.insert(routine, (entry, behaviour));
        }
        let mut pending: Vec<_> = this.procedures.values().flat_map(|extract| extract.addresses.clone()).collect();
        while let Some(address) = pending.pop() {
            let Some(owner) = file.owner(address) else { continue };
            let filled = match owner {
                Owner::Region(index) => Span::new(file.regions[index].span.start, file.regions[index].filled),
                Owner::Static(_) => Span::default(),
            };
            let is_filled = this.data.entry(owner).or_default();
            if address <= filled.end && !std::mem::replace(is_filled, true) {
                pending.extend(file.source().pointers(filled).into_iter().map(|(_, value)| value));
            }
        }
        Ok(this)
    }

    fn add(&mut self, entry: ProcedureId) -> Result<Behaviour, Refusal> {
        let mut own = Extracts::new();
        self.follow(entry, &mut own)?;
        if behaviour(&own).calls_pointers {
            self.follow_stored_pointers(&mut own)?;
        }
        // A pointer to code that was not carried leads to the panic.
        let panics = behaviour(&own).panics || behaviour(&own).calls_pointers;
        if panics {
            let &(on_panic, _) = self.file.routines.get(ON_PANIC).ok_or("its executable lacks regraft's own code")?;
            self.follow(on_panic, &mut own)?;
        }
        let behaviour = Behaviour { panics, ..behaviour(&own) };
        self.procedures.extend(own);
        Ok(behaviour)
    }

    /// Adds a procedure and all that it calls, or nothing.
    fn follow(&self, root: ProcedureId, known: &mut Extracts) -> Result<(), Refusal> {
        let (mut new, mut pending) = (Extracts::new(), std::collections::VecDeque::from([root]));
        while let Some(id) = pending.pop_front() {
            if !known.contains_key(&id) && !new.contains_key(&id) {
                let who = || {
                    if id == root { "it".to_owned() } else { format!("it reaches '{}', which", self.file.name(id)) }
                };
                let extract = self.file.extract(id).map_err(|why| format!("{} {why}", who()))?;
                pending.extend(&extract.procedures);
                new.insert(id, extract);
            }
        }
        known.extend(new);
        Ok(())
    }

    /// Adds the procedures in the tables that the code can reach, such as those of trait objects. Not all are called,
    /// so one that cannot be carried is no error, unless it stands alone, as a thread-local's accessor does.
    fn follow_stored_pointers(&self, known: &mut Extracts) -> Result<(), Refusal> {
        let mut seen = BTreeSet::<Address>::new();
        loop {
            let addresses = known.values().flat_map(|extract| &extract.addresses).copied();
            let mut pending: Vec<_> = addresses.filter(|&address| seen.insert(address)).collect();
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
        self.routines.values().any(|(_, behaviour)| behaviour.emits)
    }

    pub fn may_panic(&self) -> bool {
        self.routines.values().any(|(_, behaviour)| behaviour.panics)
    }

    pub fn needs_store(&self) -> bool {
        let is_shared =
            |owner: &Owner| matches!(*owner, Owner::Static(index) if self.file.statics[index].kind == SHARED);
        self.emits() || self.data.keys().any(is_shared)
    }
}

fn behaviour(extracts: &Extracts) -> Behaviour {
    let mut all = Behaviour::default();
    extracts.values().for_each(|extract| all |= extract.behaviour);
    all
}
