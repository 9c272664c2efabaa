//! Putting a patch in. All but the last step happens while the process runs.

use std::time::Duration;

use regraft_ir::stored::patch::{self, Crossing, Move, Patch};
use regraft_ir::{Address, Span};

use super::label::Label;
use super::members::View;
use super::mover::{Mover, Step};
use super::pages::not_as_read;
use super::{Decoded, Shared, Unwinder, discard, sharers};
use crate::ProcessAddress;
use crate::error::{Error, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::trace::Threads;
use crate::requests::{FamilyId, Image, Region, State};

pub struct Applied {
    pub start: ProcessAddress,
    pub shared: Option<Shared>,
    pub pause: Duration,
}

pub fn apply(threads: &mut Threads, image: &Image, family: FamilyId) -> Result<Applied> {
    let patch = Decoded::of(&image.record).ok_or_else(|| failure!(Other, "the patch is damaged"))?;
    threads.check_stopping()?;
    let process = threads.process;
    if crate::linux::isa::has_shadow_stack(process.thread)? {
        return Err(failure!(Denied, "it runs with a shadow stack, which a live patch would break"));
    }
    let view = View::of(process)?;
    let View { memory, mappings, .. } = &view;
    check_old_code(memory, &patch)?;

    let start = ProcessAddress::of(patch.start, patch.bias);
    let (regions, mut label) = (Region::all(memory, mappings)?, Label::new(family, &patch, mappings));
    let earlier = regions.iter().copied().find(|region| region.start == start);
    let is_reloaded = earlier.is_some_and(|region| region.state == State::Applied);
    let (mut region, file, shared) = match earlier {
        Some(region) => {
            check_reusable(region, &view, &patch, image, family)?;
            label.write(memory, &region)?;
            (region, None, if is_reloaded { None } else { Region::share(&threads.borrow(memory, mappings)?, &patch)? })
        }
        None => {
            let (region, file, shared) =
                Region::map(&threads.borrow(memory, mappings)?, &patch, &image.record, &label)?;
            (region, Some(file), shared)
        }
    };
    threads.keep_only(&[]);
    let unwinder = Unwinder::find(memory, mappings, regions);
    let mut finish = || {
        if let Some(file) = &file {
            Region::fill(file, &patch, &image.record, &image.code)?;
            image.contents.iter().try_for_each(|(address, bytes)| memory.write(*address, bytes))?;
        } else if !is_reloaded {
            renew_data(memory, &patch, image)?;
        }
        // Writing the label now has the kernel copy its page before the pause, not during it.
        label.write(memory, &region)?;
        patch.prepare_edits(memory)?;
        threads.look_for_fibers(memory)?;
        threads.check_fibers()?;
        sharers::stop_with(threads)?;
        region.set_state(memory, State::Applied)?;
        unwinder.iter().try_for_each(|unwinder| unwinder.add(memory, &region))?;
        Mover::new(memory, mappings, patch.bias).move_all(threads, &|address| into_new_code(&patch, address))?;
        patch.write_edits(memory)?;
        label.is_whole = true;
        label.write(memory, &region)?;
        threads.keep_only(&[]);
        Ok(threads.pause())
    };
    let pause = finish().inspect_err(|_: &Error| _ = discard(threads, region))?;
    Ok(Applied { start, shared, pause })
}

/// Neighbours are read together, since a large program has tens of thousands of procedures.
fn check_old_code(memory: &Memory, patch: &Patch) -> Result<()> {
    const PIECE: u64 = 64 << 10;
    let is_near = |one: &Move, next: &Move| {
        one.old.start.0 / PIECE == next.old.start.0 / PIECE
            && (one.old.end..one.old.end + 4096).contains(&next.old.start)
    };
    for group in patch.moves.chunk_by(is_near) {
        let first = group[0].old.start;
        let bytes = memory.bytes(ProcessAddress::of(first, patch.bias), group[group.len() - 1].old.end - first)?;
        let old = |moved: &Move| &bytes[(moved.old.start - first) as usize..(moved.old.end - first) as usize];
        if let Some(moved) = group.iter().find(|moved| patch::digest(old(moved)) != moved.digest) {
            return Err(not_as_read(ProcessAddress::of(moved.old.start, patch.bias)));
        }
    }
    Ok(())
}

/// A region can be reused if it holds this very patch, and either is retired or belongs to a component that was
/// unloaded and has come back to the same place. In the second case it keeps its data.
fn check_reusable(region: Region, view: &View, patch: &Patch, image: &Image, family: FamilyId) -> Result<()> {
    let (memory, code) = (&view.memory, ProcessAddress::of(patch.code.start, patch.bias));
    let label = Label::read(memory, &region)?;
    let is_same = (region.state == State::Retired || (label.family == family && label.is_unloaded(view, &region)?))
        && region.record(memory)? == *image.record
        && memory.bytes(code, image.code.len() as u64)? == *image.code;
    if is_same { Ok(()) } else { Err(failure!(Changed, "another patch is at {}", region.start)) }
}

/// Gives a region that serves again the private data of a new one, but leaves it in the unwinder's list. Only words
/// that differ are written, since a thread may still be in its code.
fn renew_data(memory: &Memory, patch: &Patch, image: &Image) -> Result<()> {
    let (all, shared, in_process) = (patch.zeroed, patch.shared, |address| ProcessAddress::of(address, patch.bias));
    for part in [Span::new(all.start, shared.start), Span::new(shared.end, all.end)] {
        let (start, found) = (in_process(part.start), memory.bytes(in_process(part.start), part.size())?);
        let mut fresh = vec![0; found.len()];
        for (address, bytes) in &image.contents {
            let rest = fresh.get_mut((*address - start) as usize..).unwrap_or_default();
            std::iter::zip(rest, bytes.iter()).for_each(|(to, from)| *to = *from);
        }
        for (offset, (old, new)) in (0..).step_by(8).zip(std::iter::zip(found.chunks(8), fresh.chunks(8))) {
            if old != new && start + offset != in_process(patch.next_hook) {
                memory.write(start + offset, new)?;
            }
        }
    }
    Ok(())
}

fn into_new_code(patch: &Decoded, address: Address) -> Step {
    let is_covered = patch.edit_at(address).is_some_and(|edit| edit.address != address || edit.stands_for.is_some());
    match patch.onward(address) {
        Some((new, Crossing::Free)) => Step::Go(new),
        Some((_, Crossing::Back)) => Step::Stay,
        _ if is_covered => Step::Wait,
        _ => match patch.move_at(address) {
            Some(moved) if patch.has_late_edits(moved) => Step::Wait,
            // It would run old code until its next call.
            Some(_) => Step::WaitOrStay,
            None => Step::Stay,
        },
    }
}
