//! The procedures that a file states outright.

use regraft_ir::stored::block_map::MappedProcedure;
use regraft_ir::{Address, Span};
use rustc_hash::FxHashSet;

use crate::image::{Image, SymbolKind};
use crate::isa::Class;
use crate::metadata::unwind::Record;
use crate::spans::merged;

/// The size of the mark of a branch target: `endbr64` or `bti`.
const MARK_SIZE: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Seed {
    pub start: Address,
    /// The main entry. It is `start`, except in code that an earlier rewrite laid out.
    pub entry: Address,
    /// Stated by a symbol or an unwind record.
    pub end: Option<Address>,
    /// Nothing but a pointer, and bytes that decode, speak for it.
    pub is_doubtful: bool,
    /// The block map and the procedure in it, if an earlier rewrite wrote this code.
    pub mapped: Option<(u32, u32)>,
}

impl Seed {
    pub fn unbounded(start: Address) -> Self {
        Self { start, entry: start, end: None, is_doubtful: false, mapped: None }
    }

    fn bounded(span: Span) -> Self {
        Self { end: Some(span.end), ..Self::unbounded(span.start) }
    }

    /// What the block map of an earlier rewrite says about it.
    pub fn mapped<'a>(&self, image: &'a Image) -> Option<&'a MappedProcedure> {
        self.mapped.map(|(map, index)| &image.block_maps[map as usize].procedures[index as usize])
    }

    /// Its entry, and its original one, which code that was never moved still calls.
    pub fn called_at(&self, image: &Image) -> impl Iterator<Item = Address> + use<> {
        [self.entry].into_iter().chain(self.mapped(image).map(|mapped| mapped.address))
    }
}

/// The seeds, of which the first at each address counts, and the spans where no other procedure may be looked for.
pub fn initial(image: &Image) -> (Vec<Seed>, Vec<Span>) {
    let (mut seeds, retired) = from_block_maps(image);
    let earlier = seeds.len();
    seeds.extend(image.unwind.records.iter().map(|record| Seed::bounded(code_of(image, record))));

    let named = image.symbols.iter().filter(|symbol| matches!(symbol.kind, SymbolKind::Code | SymbolKind::Resolver));
    let (sized, unsized_): (Vec<_>, Vec<_>) = named.map(|symbol| symbol.span).partition(|span| !span.is_empty());
    let called = image.called_by_loader.iter().chain(&image.entry).map(|&address| Span::new(address, address));
    for span in sized.iter().copied().chain(unsized_).chain(called) {
        let around = || Span::search(&sized, span.start, |&span| span).map(|index| sized[index]);
        seeds.extend(match record_for(image, span.start) {
            // An exception table is written for its record's code as a whole.
            Some(record) if record.exceptions.is_some() => None,
            Some(record) => Some(Seed::bounded(Span::new(span.start, record.code.end))),
            None if !span.is_empty() => Some(Seed::bounded(span)),
            None => Some(Seed { end: around().map(|around| around.end), ..Seed::unbounded(span.start) }),
        });
    }

    let mut position = 0;
    seeds.retain_mut(|seed| {
        position += 1;
        let Some(region) = image.code_region(seed.start) else { return false };
        seed.end = seed.end.map(|end| end.min(region.end));
        position <= earlier || Span::search(&retired, seed.start, |&span| span).is_none()
    });
    let data = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data && !symbol.span.is_empty());
    (seeds, merged(retired.into_iter().chain(data.map(|symbol| symbol.span)).collect()))
}

/// The unwind record of a procedure that starts at `start`.
pub fn record_for(image: &Image, start: Address) -> Option<&Record> {
    let following = || image.unwind.covering(start + MARK_SIZE).filter(|record| code_of(image, record).start == start);
    image.unwind.covering(start).or_else(following)
}

/// Handwritten code may have the mark of a branch target before its record begins.
fn code_of(image: &Image, record: &Record) -> Span {
    let mark = record.code.start.offset(-(MARK_SIZE as i64));
    // Compilers align most procedures, which spares those the test.
    let has_mark = !record.code.start.0.is_multiple_of(8)
        && image.is_code(mark)
        && image.unwind.covering(mark).is_none()
        && image.has_class_at(mark, Class::BranchTarget)
        && record.exceptions.is_none()
        && image.unwind.may_omit_branch_mark;
    Span::new(if has_mark { mark } else { record.code.start }, record.code.end)
}

/// Entries inside procedures that the file states.
pub fn roots(image: &Image) -> Vec<Address> {
    let named = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Code).map(|symbol| symbol.span.start);
    let is_inside = |&address: &Address| {
        image.unwind.covering(address).is_some_and(|record| record.exceptions.is_some() && record.code.start != address)
    };
    let jumped_to = image.block_maps.iter().flat_map(|map| map.jumps.iter().map(|&(_, to)| to));
    named.chain(image.called_by_loader.iter().copied()).filter(is_inside).chain(jumped_to).collect()
}

/// The newest copy of each procedure that earlier rewrites moved, and all the code that they wrote or retired.
fn from_block_maps(image: &Image) -> (Vec<Seed>, Vec<Span>) {
    let procedures = || image.block_maps.iter().flat_map(|map| &map.procedures);
    let superseded: FxHashSet<Address> = procedures().map(|procedure| procedure.old.start).collect();
    let mut seeds = Vec::new();
    let mut retired: Vec<Span> = procedures().map(|procedure| procedure.old).collect();
    for (number, map) in image.block_maps.iter().enumerate() {
        retired.extend(map.jumps.iter().map(|&(jump, _)| jump));
        retired.extend(map.procedures.first().and_then(|first| image.code_region(first.new.start)));
        for (index, procedure) in map.procedures.iter().enumerate() {
            let entry = procedure.new.start + procedure.entry_offset.into();
            if !superseded.contains(&procedure.new.start) && procedure.new.contains(entry) {
                seeds.push(Seed { entry, mapped: Some((number as u32, index as u32)), ..Seed::bounded(procedure.new) });
            }
        }
    }
    (seeds, merged(retired))
}
