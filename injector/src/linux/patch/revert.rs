//! Taking a patch out, from whatever state it was left in.

use std::time::Duration;

use regraft_ir::Address;
use regraft_ir::stored::patch::{Edit, Patch};

use super::label::Label;
use super::mover::{Mover, Step};
use super::pages::Writes;
use super::places::Places;
use super::sharers::Sharers;
use super::{Unwinder, result_region};
use crate::ProcessAddress;
use crate::error::{ErrorKind, Result};
use crate::linux::memory::Memory;
use crate::linux::trace::{RemoteCalls, Sleepers, Threads, stub_area};
use crate::requests::{Region, State};

/// How often a thread in the new code is let run for a moment, to reach a place where it can cross.
const RUNS_ALONE: usize = 1000;

#[derive(Clone, Copy, Default)]
pub struct Undone {
    pub remains: bool,
    pub pause: Duration,
    /// Its component was gone, and its edits with that.
    pub was_unloaded: bool,
    pub is_unmapping_forbidden: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    MayGo,
    Stay,
}

/// `rescue` is called once the threads are out, and before the pages go.
pub fn revert(
    threads: &mut Threads,
    mut region: Region,
    rescue: &mut dyn FnMut(&Memory, &Patch) -> Result<Pages>,
) -> Result<Undone> {
    let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
    stub_area::clear(threads, &memory, &mappings)?;
    let mut outcome = Undone::default();
    let patch = (region.state != State::Preparing).then(|| region.patch(&memory)).transpose()?;
    if let Some(patch) = patch.as_deref().filter(|patch| result_region::is_result_region(patch)) {
        for socket in result_region::open_sockets(&threads.process, &memory, patch)? {
            threads.borrow(&memory, &mappings)?.close(socket)?;
        }
        threads.keep_only(&[]);
        outcome.remains = rescue(&memory, patch)? == Pages::Stay;
    } else if let Some(patch) = patch {
        threads.look_for_fibers(&memory)?;
        let (writes, places) = (Writes::new(&patch), Places::new(&patch));
        let unwinder = Unwinder::find(&memory, &mappings, Region::all(&memory, &mappings)?);
        let mut label = Label::read(&memory, &region).unwrap_or_default();
        let must_move = |at: ProcessAddress| out_of_edits(&places, &memory, at.in_file(patch.bias)) != Step::Stay;
        let sleepers = Sleepers::pass_over(threads, &memory, &mappings, &must_move)?;
        Sharers::of(threads).stop_with(threads)?;
        let mut mover = Mover::new(&memory, &mappings, patch.bias);
        if region.state == State::Applied {
            outcome.was_unloaded = !label.is_loaded(&threads.process, &memory, &patch)?;
            if !outcome.was_unloaded {
                mover.move_all(threads, &|address| out_of_edits(&places, &memory, address))?;
                if label.is_whole {
                    label.is_whole = false;
                    label.write(&memory, &region)?;
                }
                writes.undo(&memory, &sleepers)?;
            }
            region.set_state(&memory, State::Retired)?;
        }
        // A handler that has interrupted the new code may be reading its unwind tables.
        outcome.remains = (patch.is_lasting && !outcome.was_unloaded) || mover.has_interrupted(threads, patch.code);
        outcome.remains |= sleepers.places.iter().any(|place| patch.code.contains(place.in_file(patch.bias)));
        let unwinder = unwinder.filter(|_| !outcome.remains);
        unwinder.iter().try_for_each(|unwinder| unwinder.remove(&memory, &region))?;
        // One that has woken may be anywhere, and unmapping needs a thread that can be stopped.
        outcome.remains |= sleepers.check().is_err() || !sleepers.places.is_empty() && threads.stopped.is_empty();
        let in_old_code = |address| ProcessAddress::of(places.back(address).unwrap_or(address), patch.bias);
        let step = |address| match &unwinder {
            Some(unwinder) if unwinder.is_being_read_at(in_old_code(address)) => Step::Wait,
            _ => out_of_new_code(&places, address),
        };
        let mut inside = Vec::new();
        for round in 0..RUNS_ALONE {
            inside = mover.round(threads, &step)?;
            // Nothing leads to the new code any more, so only the threads that are in it need wait.
            threads.keep_briefly(&inside);
            outcome.pause = if round == 0 { threads.pause() } else { outcome.pause };
            if inside.is_empty() || !threads.may_run() {
                break;
            }
            mover.run_briefly(threads, &inside)?;
        }
        threads.keep_only(&[]);
        outcome.remains |= rescue(&memory, &patch)? == Pages::Stay || !inside.is_empty();
    }
    if outcome.remains {
        log::debug!("the pages at {} stay in {}: they may still be needed", region.start, threads.process.id.pid);
    } else {
        let unmapped = threads.borrow(&memory, &mappings).and_then(|it| it.unmap(region.start, region.size));
        threads.keep_only(&[]);
        match unmapped {
            // It may have installed a filter since it was patched.
            Err(error) if error.kind == ErrorKind::Denied => {
                (outcome.remains, outcome.is_unmapping_forbidden) = (true, true)
            }
            other => other?,
        }
    }
    Ok(outcome)
}

/// For a thread in the bytes that are about to be restored.
fn out_of_edits(places: &Places<'_>, memory: &Memory, address: Address) -> Step {
    let is_written = |edit: &&Edit| {
        let found = memory.bytes(ProcessAddress::of(edit.address, places.patch.bias), edit.new.len() as u64);
        found.is_ok_and(|found| found == *edit.new)
    };
    match places.edit_at(address).filter(is_written) {
        Some(&Edit { stands_for: Some(origin), .. }) => Step::Go(origin),
        Some(edit) if edit.address != address => Step::Wait,
        _ => Step::Stay,
    }
}

fn out_of_new_code(places: &Places<'_>, address: Address) -> Step {
    match places.back(address) {
        Some(old) => Step::Go(old),
        None if places.patch.code.contains(address) => Step::Wait,
        None => Step::Stay,
    }
}
