//! Keeping the probes in a library that a running process unloads and loads again.
//!
//! A gate is a patch in the loader that makes it wait until we have patched what it has loaded. Where there is none,
//! or the wait has timed out, calls may have been missed, and the run fails.

use std::collections::HashSet;
use std::time::Duration;

use regraft_injector::requests::{AwaitLoader, GateLoader, Loading, OpenGates};

use super::attachment::Attachment;
use super::builds::Builds;
use super::loader;
use crate::error::{Error, ErrorKind, Result};
use crate::process::live::{Examination, Family, LoadedComponent, Prepared, Process};

#[derive(Default)]
pub struct Reloads {
    /// The names of the patched libraries.
    libraries: Vec<String>,
    pub has_seen_unloading: bool,
    pub has_gates: bool,
    /// Why a library that was loaded again could have run without its probes.
    gap: Option<String>,
    /// We cannot tell whether one was loaded again, so the gap counts as a failure.
    is_blind: bool,
}

impl Reloads {
    pub fn note(&mut self, prepared: &Prepared) {
        let name = prepared.loaded.name().into_owned();
        self.libraries.extend((!prepared.loaded.is_main() && !self.libraries.contains(&name)).then_some(name));
    }

    fn is_patched(&self, component: &LoadedComponent) -> bool {
        self.libraries.iter().any(|name| *name == component.name())
    }

    /// Gives a gate to each member that could load a patched library again.
    pub fn close_gates(&mut self, family: &Family) {
        let mut seen = HashSet::new();
        // The second round is for those that were forked during the first.
        for _ in 0..if self.libraries.is_empty() { 0 } else { 2 } {
            for (process, _) in family.members().unwrap_or_default() {
                match seen.insert(process.id()).then(|| self.close_gate(&process, family)) {
                    Some(Ok(is_gated)) => self.has_gates |= is_gated,
                    Some(Err(error)) if error.kind() != ErrorKind::Gone => self.gap = Some(error.to_string()),
                    _ => {}
                }
            }
        }
    }

    fn close_gate(&self, process: &Process, family: &Family) -> Result<bool> {
        let components = process.components()?;
        // musl never unloads a library.
        if components.iter().any(|it| it.name().starts_with("ld-musl")) {
            return Ok(false);
        }
        let may_go = |it: &&LoadedComponent| self.is_patched(it) && !it.is_loader() && it.name() != "libc.so.6";
        let biases = components.iter().filter(may_go).map(|it| it.0.bias).collect();
        let is_missing = |name: &String| !components.iter().any(|it| it.name() == **name);
        let biases = (!self.libraries.iter().any(is_missing)).then_some(biases);
        let [hook, record] = ["_dl_debug_state", "_r_debug"].map(|name| loader::export(process, &components, name));
        let request = GateLoader { process: process.id(), family: family.id, hook: hook?, record: record?, biases };
        process.ask("follow the loader of", request)
    }

    /// Whether a patched library is loaded twice, as `dlmopen` can do.
    fn has_second_load(&self, process: &Process) -> bool {
        let components = process.components().unwrap_or_default();
        self.libraries.iter().any(|name| components.iter().filter(|it| it.name() == **name).count() > 1)
    }

    pub fn open_gates(&mut self, family: &Family) {
        // A process that did not import `dlmopen` may have found it in another way.
        if !self.has_gates && !self.libraries.is_empty() && self.has_second_load(&family.first) {
            let has_unpatched =
                |all: Examination| all.components.iter().any(|it| self.is_patched(it) && !all.has_patch_in(it));
            if Examination::of(&family.first).is_ok_and(has_unpatched) {
                (self.gap, self.is_blind) = (Some("it has a second instance, which has no probes".into()), true);
            }
        }
        if self.has_gates && family.first.ask("restore", OpenGates(family.id)).is_ok_and(|was_open| was_open) {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        (self.has_gates, self.is_blind) = (false, true);
        self.gap = Some("its loader would wait for regraft no longer".into());
    }

    pub fn fault(&self, first: &Process) -> Option<Error> {
        if self.has_seen_unloading && !self.has_gates && self.gap.is_none() {
            let cause = "it has discarded patched pages of its code, as `MADV_DONTNEED` does";
            return Some(Error::new(ErrorKind::Changed, format!("the results of {first} may lack calls: {cause}")));
        }
        let gap = self.gap.as_ref().filter(|_| self.has_seen_unloading || self.is_blind)?;
        let names = self.libraries.join(" or ");
        let loss = format!("the results of {first} lack the calls of {names} after it was loaded again, if it was");
        Some(Error::new(ErrorKind::Changed, format!("{loss}: {gap}")))
    }
}

/// Waits for a loader, and patches what it has brought back.
pub(super) fn attend(attachment: &mut Attachment, limit: Duration, builds: &mut Builds<'_>) {
    let family = attachment.family.clone();
    match family.first.ask("follow the loader of", AwaitLoader { family: family.id, limit }) {
        Ok(Loading::Quiet) => {}
        Ok(Loading::Waiting) => patch_again(attachment, builds),
        Ok(Loading::GaveUp) => attachment.reloads.give_up(),
        Err(_) => attachment.reloads.has_gates = false,
    }
}

/// Puts the probes back into each library that has been loaded again.
pub(super) fn patch_again(attachment: &mut Attachment, builds: &mut Builds<'_>) {
    let members = attachment.family.members().unwrap_or_default();
    attachment.reloads.has_seen_unloading |= members.iter().any(|&(_, has_unloaded)| has_unloaded);
    for (process, _) in members {
        if !attachment.reloads.has_seen_unloading && !attachment.reloads.has_second_load(&process) {
            continue;
        }
        attachment.reloads.has_seen_unloading = true;
        // One that is not at the gate may be in the middle of loading, or of unloading.
        let outcome = (0..3).map(|_| patch_in(attachment, &process, builds)).find(|it| !is_transient(it));
        match outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Busy, format!("{process} did not hold still")))) {
            Err(error) if process.is_alive().unwrap_or(false) => attachment.reloads.gap = Some(error.to_string()),
            _ => {}
        }
    }
}

fn is_transient(outcome: &Result<()>) -> bool {
    outcome.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Changed | ErrorKind::Other | ErrorKind::Gone))
}

fn patch_in(attachment: &mut Attachment, process: &Process, builds: &mut Builds<'_>) -> Result<()> {
    for name in attachment.reloads.libraries.clone() {
        let mut examination = Examination::of(process)?;
        let is_unpatched = |it: &&LoadedComponent| it.name() == name && !examination.has_patch_in(it);
        let Some(library) = examination.components.iter().find(is_unpatched).cloned() else { continue };
        log::debug!("{process} has loaded {name} again, so it is patched again");
        examination.components = vec![library];
        match builds.part_for(&examination) {
            Some(prepared) => attachment.add(&examination, std::slice::from_ref(prepared), true)?,
            None => attachment.add(&examination, &builds.of(&examination, true)?, true)?,
        }
    }
    Ok(())
}
