//! The last step of discovery: every procedure's entries, and the links between them.

use rayon::prelude::*;
use regraft_ir::{Address, Entry, Exposure, Obstacle, Span};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::pointers::Pointers;
use super::room::{self, RoomFinder};
use super::{Discovery, Outline, Seed, label_pointers, obstacles, parts};
use crate::image::SymbolKind;

pub struct FoundProcedure {
    pub seed: Seed,
    pub outline: Box<Outline>,
    /// The main entry, then the others by address.
    pub entries: SmallVec<[Entry; 1]>,
    pub obstacle: Option<Obstacle>,
}

pub struct Found {
    /// By address.
    pub procedures: Vec<FoundProcedure>,
    pub padding: Vec<Span>,
    /// Words that may be made to point at a label's new place, each with the label.
    pub label_pointers: Vec<(Address, Address)>,
    pub pinned_metadata: Vec<Address>,
    /// The procedures, stubs and slots whose calls never come back.
    pub never_return: FxHashSet<Address>,
}

pub fn finish(mut discovery: Discovery<'_>, pointers: &Pointers) -> Found {
    if discovery.looked_again_at != discovery.outlines.len() {
        discovery.find_procedures_that_never_return();
    }
    let obstacles = obstacles::find(&discovery, pointers);
    let mut padding = room::padding(&discovery, &pointers.mentioned);
    // The neighbourhood of code that is read as data may be read too.
    padding.retain(|span| {
        let before = discovery.known.limits.count_up_to(span.start).checked_sub(1);
        before.is_none_or(|index| obstacles[index].is_none())
    });
    let exposures = exposures(&discovery, pointers);
    let label_pointers = label_pointers::find(&discovery, pointers);
    let pinned_metadata = pinned_metadata(&discovery);

    let Discovery { known, outlines, focusing, .. } = discovery;
    let procedures = (known.seeds, outlines, obstacles).into_par_iter().filter_map(|(seed, outline, obstacle)| {
        let mut outline = outline?;
        (outline.data_references, outline.variables, outline.strays) = Default::default();
        let is_out_of_focus = focusing.as_ref().is_some_and(|focusing| !focusing.is_chosen(seed.entry));
        let obstacle = if is_out_of_focus { Some(Obstacle::OutOfFocus) } else { obstacle };
        if outline.is_skimmed {
            let (address, room) = (seed.entry, Span::new(seed.entry, seed.entry));
            let entries = [Entry { address, exposure: Exposure::Pointer, room, last_resort_end: address }].into();
            return Some(FoundProcedure { seed, outline, entries, obstacle });
        }
        let own = &exposures[exposures.partition_point(|&(address, _)| address < outline.span.start)..];
        let own = &own[..own.partition_point(|&(address, _)| address < outline.span.end)];
        let main =
            own.iter().copied().find(|&(address, _)| address == seed.entry).unwrap_or((seed.entry, Exposure::Linked));
        let others =
            own.iter().copied().filter(|&(address, _)| address != seed.entry && outline.block_at(address).is_some());
        let mut addresses: SmallVec<[Address; 4]> =
            others.clone().map(|(address, _)| address).chain([seed.entry]).collect();
        addresses.sort_unstable();
        let finder = RoomFinder::new(known.image, &outline, &padding, &addresses);
        let entries =
            [main].into_iter().chain(others).map(|(address, exposure)| finder.entry(address, exposure)).collect();
        Some(FoundProcedure { seed, outline, entries, obstacle })
    });
    let procedures = procedures.collect();
    Found { procedures, padding, label_pointers, pinned_metadata, never_return: known.never_return }
}

fn pinned_metadata(discovery: &Discovery<'_>) -> Vec<Address> {
    let image = discovery.known.image;
    // musl's start-up code takes the dynamic section's address, and uses it only if there is no loader.
    let is_start_up = |outline: &Outline| image.is_dynamic_program && Some(outline.entry) == image.entry;
    let by_code = discovery.explored().filter(|it| !is_start_up(it)).flat_map(|it| &it.mentioned_metadata).copied();
    let stored = image.relocated.iter().map(|pointer| pointer.value);
    by_code.chain(stored.filter(|&address| image.has_metadata_in(Span::sized(address, 1)))).collect()
}

/// Every address where control comes into a procedure, with the widest way in which it does. Sorted.
fn exposures(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<(Address, Exposure)> {
    let (known, image) = (&discovery.known, discovery.known.image);
    let mut all = discovery.gather(&|outline, all| {
        let inner =
            outline.strays.iter().filter(|&&(to, _)| !known.is_entry(to)).map(|&(to, _)| (to, Exposure::Linked));
        // The unwinder may come from code that stays, and in a running process always does.
        let pads = outline.distant_pads.iter().map(|&(pad, _)| (pad, Exposure::Pointer));
        all.extend(inner.chain(pads).chain(outline.labels.iter().map(|&label| (label, Exposure::Label))));
    });
    all.extend(parts::entries_of_unknown_jumps(discovery).into_iter().map(|entry| (entry, Exposure::Label)));
    all.extend(pointers.exposed.iter().map(|(&address, &exposure)| (address, exposure)));
    let from_outside = image.called_by_loader.iter().chain(&image.entry).copied();
    let jumped_to = image.block_maps.iter().flat_map(|map| map.jumps.iter().map(|&(_, to)| to));
    let personalities = image.unwind.personalities.iter().map(|pointer| pointer.address);
    all.extend(from_outside.chain(jumped_to).chain(personalities).map(|address| (address, Exposure::Pointer)));
    let named = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Code);
    all.extend(named.map(|symbol| (symbol.span.start, Exposure::Linked)));
    all.par_sort_unstable_by_key(|&(address, exposure)| (address, std::cmp::Reverse(exposure)));
    all.dedup_by_key(|&mut (address, _)| address);
    all
}
