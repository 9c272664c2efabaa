//! Functions that a compiler has split into several procedures, when one of those has ways out that are not known.

use regraft_ir::{Address, Obstacle, Row};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Discovery, Outline, record_for};
use crate::image::Image;

/// The procedures that jump to each, by index.
fn jumpers(discovery: &Discovery<'_>) -> FxHashMap<usize, Vec<usize>> {
    let mut jumpers: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (from, outline) in discovery.outlines.iter().enumerate() {
        let targets = outline.iter().flat_map(|outline| &outline.jumps);
        for to in targets.filter_map(|&to| discovery.known.procedure_at(to)).filter(|&to| to != from) {
            jumpers.entry(to).or_default().push(from);
        }
    }
    jumpers
}

/// The procedures in `pending`, and all that steps lead to from them.
fn closure(mut pending: Vec<usize>, mut step: impl FnMut(usize, &mut Vec<usize>)) -> FxHashSet<usize> {
    let mut all = FxHashSet::default();
    while let Some(index) = pending.pop() {
        if all.insert(index) {
            step(index, &mut pending);
        }
    }
    all
}

fn matching(discovery: &Discovery<'_>, is_wanted: impl Fn(&Outline) -> bool) -> Vec<usize> {
    let outlines = &discovery.outlines;
    (0..outlines.len()).filter(|&index| outlines[index].as_deref().is_some_and(&is_wanted)).collect()
}

/// Whether code starts with a frame that other code has made.
fn starts_in_frame(image: &Image, start: Address) -> bool {
    let row = record_for(image, start).and_then(|record| image.unwind.format.row_at(image, record, start));
    row.is_some_and(|row| row.cfa != Row::at_entry(image.architecture).cfa)
}

/// The procedures that an exception table which cannot be read may point into: the other parts of its function.
/// A part that only exceptions lead to could be any function's.
pub fn near_unknown_pads(discovery: &Discovery<'_>) -> FxHashSet<usize> {
    let (known, image) = (&discovery.known, discovery.known.image);
    let mut first = matching(discovery, |outline| outline.unknown_pads.is_some());
    if first.is_empty() {
        return FxHashSet::default();
    }
    let jumpers = jumpers(discovery);
    let is_part = |index: usize| starts_in_frame(image, known.limits[index].start);
    first.extend(discovery.explored().filter_map(|outline| known.procedure_at(outline.unknown_pads?)));
    let mut all = closure(first, |index, pending| {
        let onward = discovery.outlines[index].iter().flat_map(|outline| &outline.jumps);
        let onward = onward.filter_map(|&to| known.procedure_at(to).filter(|&it| !known.is_entry(to) || is_part(it)));
        pending.extend(onward);
        pending.extend(jumpers.get(&index).filter(|_| is_part(index)).into_iter().flatten());
    });
    all.extend((0..known.limits.len()).filter(|&index| !jumpers.contains_key(&index) && is_part(index)));
    all
}

/// The procedures that a jump with unknown targets may enter. With a section for each block, the address of its table
/// is taken in one part, the jump is in a second, and each case is a third.
pub fn entries_of_unknown_jumps(discovery: &Discovery<'_>) -> Vec<Address> {
    let (known, image) = (&discovery.known, discovery.known.image);
    let first = matching(discovery, |outline| matches!(outline.obstacle, Some(Obstacle::UnknownTargets(_))));
    if first.is_empty() {
        return Vec::new();
    }
    let jumpers = jumpers(discovery);
    let earlier = closure(first, |index, pending| pending.extend(jumpers.get(&index).into_iter().flatten()));
    let outlines = earlier.into_iter().filter_map(|index| discovery.outlines[index].as_deref());
    let tables: FxHashSet<Address> = outlines.flat_map(|outline| &outline.data_references).copied().collect();
    let is_entry = |&target: &Address| known.is_entry(target) && image.work.spend(1).is_ok();
    tables.into_iter().flat_map(|table| image.offsets_from(table).take_while(is_entry)).collect()
}
