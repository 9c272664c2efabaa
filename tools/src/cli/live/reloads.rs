//! Keeping the probes in a library that a running process unloads and loads again.
//!
//! A gate makes the loader wait until we have looked. Where there is none, or it has tired of waiting, calls may have
//! been missed, and the command fails.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use regraft_injector::requests::{AwaitLoader, GateLoader, Loading, OpenGates};

use super::attachment::Attachment;
use super::builds::Builds;
use crate::cli::Phases;
use crate::process::live::{Examination, Family, LoadedComponent, Prepared};
use crate::{Error, ErrorKind, Process};

#[derive(Default)]
pub struct Reloads {
    /// The names of the patched libraries.
    libraries: BTreeSet<String>,
    pub has_seen_unloading: bool,
    has_gates: bool,
    /// Why a library could run without its probes, if it was unloaded.
    gap: Option<String>,
    /// The gap may have hidden the unloading too.
    is_blind: bool,
}

impl Reloads {
    pub fn note(&mut self, prepared: &Prepared) {
        self.libraries.extend((!prepared.is_main()).then(|| prepared.name().into_owned()));
    }

    pub fn has_gates(&self) -> bool {
        self.has_gates
    }

    /// Gives a gate to each member that could unload a patched library.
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

    fn close_gate(&self, process: &Process, family: &Family) -> crate::Result<bool> {
        let components = process.components()?;
        // musl never unloads a library.
        if components.iter().any(|it| it.name().starts_with("ld-musl")) {
            return Ok(false);
        }
        let (loaders, others): (Vec<_>, Vec<_>) = components.into_iter().partition(|it| it.name().starts_with("ld-"));
        let is_patched = |it: &&LoadedComponent| self.libraries.contains(&*it.name()) && it.name() != "libc.so.6";
        let biases = others.iter().filter(is_patched).map(|it| it.0.bias).collect();
        let is_missing = |name: &String| !loaders.iter().chain(&others).any(|it| it.name() == **name);
        let biases = (!self.libraries.iter().any(is_missing)).then_some(biases);
        if biases.as_ref().is_some_and(Vec::is_empty) {
            return Ok(false);
        }
        let [hook, record] = ["_dl_debug_state", "_r_debug"].map(|name| process.export_among(&loaders, name));
        let request = GateLoader { process: process.id(), family: family.id, hook: hook?, record: record?, biases };
        process.ask("follow the loader of", request)
    }

    /// As with `dlmopen`.
    fn has_second_load(&self, process: &Process) -> bool {
        let components = process.components().unwrap_or_default();
        self.libraries.iter().any(|name| components.iter().filter(|it| it.name() == **name).count() > 1)
    }

    pub fn open_gates(&mut self, family: &Family) {
        // A library that came with the program needs no gate, but can still be loaded into another namespace.
        if !self.has_gates && !self.libraries.is_empty() && self.has_second_load(&family.first) {
            let has_bare = |all: Examination| {
                all.components.iter().any(|it| self.libraries.contains(&*it.name()) && !all.has_patch_in(it))
            };
            if Examination::of(&family.first).is_ok_and(has_bare) {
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

    pub fn fault(&self, first: &Process) -> Option<anyhow::Error> {
        let gap = self.gap.as_ref().filter(|_| self.has_seen_unloading || self.is_blind)?;
        let names = Vec::from_iter(self.libraries.iter().cloned()).join(" or ");
        Some(anyhow!("the results of {first} lack the calls of {names} after it was loaded again, if it was: {gap}"))
    }
}

/// Waits for a loader, and patches what it has brought back.
pub fn attend(attachment: &mut Attachment, limit: Duration, builds: &mut Builds<'_>, phases: &mut Phases) {
    let family = attachment.family.clone();
    match family.first.ask("follow the loader of", AwaitLoader { family: family.id, limit }) {
        Ok(Loading::Quiet) => {}
        Ok(Loading::Waiting) => patch_again(attachment, builds, phases),
        Ok(Loading::GaveUp) => attachment.reloads.give_up(),
        Err(_) => attachment.reloads.has_gates = false,
    }
}

/// Puts the probes back into each library that has been loaded again.
pub fn patch_again(attachment: &mut Attachment, builds: &mut Builds<'_>, phases: &mut Phases) {
    let members = attachment.family.members().unwrap_or_default();
    attachment.reloads.has_seen_unloading |= members.iter().any(|&(_, has_unloaded)| has_unloaded);
    for (process, _) in members {
        if !attachment.reloads.has_seen_unloading && !attachment.reloads.has_second_load(&process) {
            continue;
        }
        attachment.reloads.has_seen_unloading = true;
        // One that is not at the gate may be in the middle of loading, or of unloading.
        let outcome = (0..3).map(|_| patch_in(attachment, &process, builds, phases)).find(|it| !is_passing(it));
        match outcome.unwrap_or_else(|| Err(anyhow!("{process} did not hold still"))) {
            Err(error) if process.is_alive().unwrap_or(false) => {
                attachment.reloads.gap = Some(crate::error::with_causes(error.as_ref()))
            }
            _ => {}
        }
    }
}

fn is_passing(outcome: &Result<()>) -> bool {
    let kind = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Error>()).map(Error::kind);
    matches!(kind, Some(ErrorKind::Changed | ErrorKind::Other | ErrorKind::Gone))
}

fn patch_in(
    attachment: &mut Attachment,
    process: &Process,
    builds: &mut Builds<'_>,
    phases: &mut Phases,
) -> Result<()> {
    for name in attachment.reloads.libraries.clone() {
        let mut examination = Examination::of(process)?;
        let is_bare = |it: &&LoadedComponent| it.name() == name && !examination.has_patch_in(it);
        let Some(library) = examination.components.iter().find(is_bare).cloned() else { continue };
        examination.components = vec![library];
        let examination = Rc::new(examination);
        match builds.part_for(&examination) {
            Some(prepared) => attachment.add(&examination, std::slice::from_ref(prepared), true)?,
            None => attachment.add(&examination, &builds.of(&examination, true, phases)?, true)?,
        }
    }
    Ok(())
}
