//! All that a component's probes need from the donor.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use regraft_ir::{Address, ProcedureId, Span};
use regraft_writer::Translation;

use super::donor::Owner;
use super::extract::{Extract, Traits};
use super::{Donor, Refusal};
use crate::in_target::Routine;
use crate::in_target::descriptor::SHARED;
use crate::in_target::guard::ON_PANIC;
use crate::{Error, ErrorKind, Result};

type Extracts = BTreeMap<ProcedureId, Rc<Extract>>;

pub struct Cargo<'d> {
    pub(super) donor: &'d Donor,
    /// Each with its entry, and what it and all its callees may do.
    pub(super) routines: BTreeMap<Routine, (ProcedureId, Traits)>,
    pub(super) procedures: Extracts,
    /// The data that is needed, and whether any of that is in the part which the file fills.
    pub(super) data: BTreeMap<Owner, bool>,
    /// The procedures for a target of the other instruction set, until they are installed.
    pub(super) translation: Cell<Option<Translation>>,
}

impl<'d> Cargo<'d> {
    pub fn new(donor: &'d Donor, routines: impl IntoIterator<Item = Routine>) -> Result<Self> {
        let mut this = Self {
            donor,
            routines: BTreeMap::new(),
            procedures: Extracts::new(),
            data: BTreeMap::new(),
            translation: Cell::new(None),
        };
        for routine in routines {
            let refused = |why| Error::new(ErrorKind::Probe, format!("cannot carry the probe {}: {why}", routine.name));
            let entry = match donor.routines.get(routine.name) {
                Some(&(entry, fingerprint)) if fingerprint == routine.fingerprint => entry,
                _ => return Err(refused(format!("{} was built from other sources", donor.component.path.display()))),
            };
            let hint = "; a probe that needs std or a C library goes in a library of its own";
            let traits = this.add(entry).map_err(|why| refused(why + hint))?;
            this.routines.insert(routine, (entry, traits));
        }
        let mut pending: Vec<_> = this.procedures.values().flat_map(|extract| extract.addresses.clone()).collect();
        while let Some(address) = pending.pop() {
            let Some(owner) = donor.owner(address) else { continue };
            let filled = match owner {
                Owner::Region(index) => Span::new(donor.regions[index].span.start, donor.regions[index].filled),
                Owner::Static(_) => Span::default(),
            };
            let is_filled = this.data.entry(owner).or_default();
            if address <= filled.end && !std::mem::replace(is_filled, true) {
                pending.extend(donor.source().pointers(filled).into_iter().map(|(_, value)| value));
            }
        }
        Ok(this)
    }

    fn add(&mut self, entry: ProcedureId) -> Result<Traits, Refusal> {
        let mut own = Extracts::new();
        self.follow(entry, &mut own)?;
        if traits(&own).calls_pointers {
            self.follow_stored_pointers(&mut own)?;
        }
        // A pointer to code that was not carried leads to the panic.
        let panics = traits(&own).panics || traits(&own).calls_pointers;
        if panics {
            self.follow(
                self.donor.routines.get(ON_PANIC).ok_or("its executable lacks regraft's own code")?.0,
                &mut own,
            )?;
        }
        let traits = Traits { panics, ..traits(&own) };
        self.procedures.extend(own);
        Ok(traits)
    }

    /// Adds a procedure and all that it calls, or nothing.
    fn follow(&self, root: ProcedureId, known: &mut Extracts) -> Result<(), Refusal> {
        let (mut new, mut pending) = (Extracts::new(), std::collections::VecDeque::from([root]));
        while let Some(id) = pending.pop_front() {
            if !known.contains_key(&id) && !new.contains_key(&id) {
                let who = || {
                    if id == root { "it".to_owned() } else { format!("it reaches '{}', which", self.donor.name(id)) }
                };
                let extract = self.donor.extract(id).map_err(|why| format!("{} {why}", who()))?;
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
                match self.donor.procedure_at(address) {
                    Some(id) if self.donor.never_returns(id) => {}
                    Some(id) => _ = self.follow(id, known),
                    None => {
                        let pointers = self.donor.pointers_of_object(address);
                        let lone = self.donor.pointer(address).filter(|_| pointers.len() == 1);
                        let lone = lone.and_then(|entry| self.donor.procedure_at(entry));
                        if let Some(id) = lone.filter(|&id| !self.donor.never_returns(id)) {
                            self.follow(id, known)?;
                        }
                        pending.extend(pointers.into_iter().filter(|&to| seen.insert(to)));
                    }
                }
            }
        }
    }

    pub fn emits(&self) -> bool {
        self.routines.values().any(|(_, traits)| traits.emits)
    }

    pub fn needs_store(&self) -> bool {
        let is_shared =
            |owner: &Owner| matches!(*owner, Owner::Static(index) if self.donor.statics[index].kind == SHARED);
        self.emits() || self.data.keys().any(is_shared)
    }
}

fn traits(extracts: &Extracts) -> Traits {
    let mut all = Traits::default();
    extracts.values().for_each(|extract| all |= extract.traits);
    all
}
