//! Taking a patch out, from whatever state it was left in.

use std::time::Duration;

use regraft_ir::Address;
use regraft_ir::stored::patch::{Edit, Patch};

use super::label::Label;
use super::mover::{Mover, Step};
use super::{Decoded, Unwinder, result_region, sharers};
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
    /// A thread or a signal handler is still in the new code, so another try may free the pages.
    pub is_in_use: bool,
    pub pause: Duration,
    /// Edits were gone: their component was unloaded, or the program had discarded its copy of their pages.
    pub had_lost_edits: bool,
    pub is_unmapping_forbidden: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    MayGo,
    Stay,
}

/// For a patch whose results nobody wants.
pub fn discard(threads: &mut Threads, region: Region) -> Result<()> {
    revert(threads, region, true, &mut |_, _| Ok(Pages::MayGo)).map(drop)
}

/// `rescue` is called once the threads are out, and before the pages go. Unless this `is_last_try`, a signal handler
/// that has interrupted the new code is left to return there: only that shows a later try when it has finished.
pub fn revert(
    threads: &mut Threads,
    mut region: Region,
    is_last_try: bool,
    rescue: &mut dyn FnMut(&Memory, &Patch) -> Result<Pages>,
) -> Result<Undone> {
    let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
    stub_area::clear(threads, &memory, &mappings)?;
    let mut outcome = Undone::default();
    let patch = (region.state != State::Preparing).then(|| region.patch(&memory)).transpose()?;
    if let Some(patch) = patch.as_ref().filter(|patch| result_region::is_result_region(patch)) {
        for socket in result_region::open_sockets(&threads.process, &memory, patch)? {
            threads.borrow(&memory, &mappings)?.close(socket)?;
        }
        threads.keep_only(&[]);
        outcome.remains = rescue(&memory, patch)? == Pages::Stay;
    } else if let Some(patch) = patch {
        threads.look_for_fibers(&memory)?;
        let unwinder = Unwinder::find(&memory, &mappings, Region::all(&memory, &mappings)?);
        let mut label = Label::read(&memory, &region).unwrap_or_default();
        let must_move = |at: ProcessAddress| out_of_edits(&patch, &memory, at.in_file(patch.bias)) != Step::Stay;
        let sleepers = Sleepers::pass_over(threads, &memory, &mappings, &must_move)?;
        sharers::stop_with(threads)?;
        let mut mover = Mover::new(&memory, &mappings, patch.bias);
        let was_unloaded = region.state == State::Applied && !label.is_loaded(&threads.process, &memory, &patch)?;
        outcome.had_lost_edits = was_unloaded;
        if region.state == State::Applied {
            if !was_unloaded {
                mover.move_all(threads, &|address| out_of_edits(&patch, &memory, address))?;
                let was_whole = std::mem::take(&mut label.is_whole);
                if was_whole {
                    label.write(&memory, &region)?;
                }
                outcome.had_lost_edits = !patch.undo_edits(&memory, &sleepers)? && was_whole;
            }
            region.set_state(&memory, State::Retired)?;
        }
        let is_lasting = patch.is_lasting && !was_unloaded;
        // A handler that has interrupted the new code may be reading its unwind tables.
        let is_interrupted = !is_lasting && mover.has_interrupted(threads, patch.code);
        mover.leaves_handlers = is_interrupted && !is_last_try;
        let is_inside = |place: &ProcessAddress| patch.code.contains(place.in_file(patch.bias));
        // A sleeper that woke before the last write may have entered the new code, which needs its unwind tables.
        let is_held_up = is_interrupted || sleepers.places.iter().any(is_inside) || sleepers.check().is_err();
        let unwinder = unwinder.filter(|_| !is_lasting && !is_held_up);
        unwinder.iter().try_for_each(|unwinder| unwinder.remove(&memory, &region))?;
        // A sleeper that has woken may be anywhere.
        let mut is_held_up = is_held_up || sleepers.check().is_err();
        // Unmapping needs a thread that can be stopped.
        outcome.remains = is_lasting || (!sleepers.places.is_empty() && threads.stopped.is_empty());
        let in_old_code = |address| ProcessAddress::of(patch.back(address).unwrap_or(address), patch.bias);
        let step = |address| match &unwinder {
            Some(unwinder) if unwinder.is_being_read_at(in_old_code(address)) => Step::Wait,
            _ => out_of_new_code(&patch, address),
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
            // A fiber may have been preempted in the new code meanwhile, which only another whole stop can show.
            is_held_up |= threads.may_have_fibers();
        }
        threads.keep_only(&[]);
        outcome.is_in_use = !is_lasting && (is_held_up || !inside.is_empty());
        outcome.remains |= rescue(&memory, &patch)? == Pages::Stay || outcome.is_in_use;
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
fn out_of_edits(patch: &Decoded, memory: &Memory, address: Address) -> Step {
    let is_written = |edit: &&Edit| {
        let found = memory.bytes(ProcessAddress::of(edit.address, patch.bias), edit.new.len() as u64);
        found.is_ok_and(|found| found == *edit.new)
    };
    match patch.edit_at(address).filter(is_written) {
        Some(&Edit { stands_for: Some(origin), .. }) => Step::Go(origin),
        Some(edit) if edit.address != address => Step::Wait,
        _ => Step::Stay,
    }
}

fn out_of_new_code(patch: &Decoded, address: Address) -> Step {
    match patch.back(address) {
        Some(old) => Step::Go(old),
        None if patch.code.contains(address) => Step::Wait,
        None => Step::Stay,
    }
}
