//! The tables of computed `goto`s that can be changed where they stand.
//!
//! Where a table cannot be copied, its jump would land on another at the old label, once for each step of an
//! interpreter. If every pointer to a procedure's labels is in such tables, and no code makes one, then all of them
//! can be changed together: whatever a program compares them with has changed too.

use regraft_ir::{Address, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Discovery;
use super::pointers::Pointers;

/// The words to change, each with its label.
pub fn find(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<(Address, Address)> {
    let known = &discovery.known;
    let owner = |label: Address| {
        let has_tables =
            |&index: &usize| discovery.outlines[index].as_ref().is_some_and(|outline| !outline.label_tables.is_empty());
        known.procedure_at(label).filter(has_tables).filter(|_| !known.is_entry(label))
    };
    if discovery.explored().all(|outline| outline.label_tables.is_empty()) {
        return Vec::new();
    }
    let made = discovery
        .explored()
        .flat_map(|outline| &outline.addresses.taken)
        .chain(known.image.exports.iter().map(|export| &export.address));
    let mut spoiled: FxHashSet<usize> = made.filter_map(|&address| owner(address)).collect();
    let is_label = |address: Address| {
        discovery.outline_at(address).is_some_and(|outline| outline.labels.binary_search(&address).is_ok())
    };
    let constants = discovery.explored().flat_map(|outline| &outline.addresses.constants);
    spoiled.extend(constants.filter(|&&address| is_label(address)).filter_map(|&address| owner(address)));

    let mut words: FxHashMap<usize, Vec<(Address, Address)>> = FxHashMap::default();
    for pointer in pointers.stored.iter().filter(|pointer| is_label(pointer.value)) {
        let Some((index, outline)) = owner(pointer.value).zip(discovery.outline_at(pointer.value)) else { continue };
        // A copy of a table would keep the old addresses where it is not sure of them.
        let is_listed = Span::search(&outline.label_tables, pointer.slot, |&span| span).is_some()
            && !outline.tables.iter().any(|table| table.span().contains(pointer.slot));
        match pointer.stated_at.filter(|_| is_listed) {
            Some(word) => words.entry(index).or_default().push((word, pointer.value)),
            None => _ = spoiled.insert(index),
        }
    }
    let mut words: Vec<_> =
        words.into_iter().filter(|(index, _)| !spoiled.contains(index)).flat_map(|(_, words)| words).collect();
    words.sort_unstable();
    words.dedup_by_key(|&mut (word, _)| word);
    words
}
