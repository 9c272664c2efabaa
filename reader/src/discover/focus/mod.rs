//! Which procedures must be explored when only a few will be changed. The others are [skimmed](super::skim).
//!
//! A skim sees every direct transfer and every mention of an address, but only guesses at jump tables. So whatever may
//! jump to or from a chosen procedure is explored, and one that nothing is seen to lead to has everything explored.

use regraft_ir::{Address, Procedure, Span};
use rustc_hash::FxHashSet;

use super::pointers::Pointers;
use super::sweep::{Place, Sweeps};
use super::{Discovery, Knowledge, Outline, Seed};
use crate::Focus;
use crate::image::{Image, SymbolKind};

/// The padding of procedures this near may hold the jumps from a chosen one's entries.
const NEIGHBOURHOOD: u64 = 256;

/// Less code than this is explored in a few milliseconds.
const LEAST_CODE: u64 = 256 << 10;

pub struct Focusing {
    /// The limits of the chosen procedures, sorted.
    pub chosen: Vec<Span>,
    /// The starts of the procedures that may not be skimmed.
    explored: FxHashSet<Address>,
}

impl Focusing {
    /// `None` if it would be unsafe or save nothing.
    pub fn new(known: &Knowledge<'_>, focus: &Focus) -> Option<Self> {
        let image = known.image;
        // A resolver's name stands for whatever it returns.
        let mut resolvers = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Resolver);
        let is_resolved = resolvers.any(|resolver| (focus.names)(&resolver.name));

        let is_small = image.code.iter().map(|code| code.size()).sum::<u64>() < LEAST_CODE;
        // A skim would misread tables among instructions, and the jumps that earlier rewrites put there.
        if is_small || is_resolved || image.format().has_tables_in_code || !image.block_maps.is_empty() {
            return None;
        }
        let chosen = crate::parallel::gather(known.seeds.len(), &|index, chosen| {
            let (seed, span) = (&known.seeds[index], known.limits[index]);
            chosen.extend(has(focus, image, seed, span).then(|| seed.end.map(|_| span)));
        });
        let chosen: Vec<Span> = chosen.into_iter().collect::<Option<_>>()?;
        if chosen.is_empty() || 8 * chosen.len() > known.seeds.len() {
            return None;
        }
        let near = |span: &Span| {
            let first = known.limits.partition_point(|other| other.end + NEIGHBOURHOOD < span.start);
            let end = span.end + NEIGHBOURHOOD;
            known.limits[first..].iter().map(|other| other.start).take_while(move |&start| start < end)
        };
        Some(Self { explored: chosen.iter().flat_map(near).collect(), chosen })
    }

    pub fn is_chosen(&self, address: Address) -> bool {
        Span::search(&self.chosen, address, |&span| span).is_some()
    }

    pub fn may_skim(&self, seed: &Seed) -> bool {
        seed.end.is_some() && !self.explored.contains(&seed.start)
    }

    /// Has the procedures explored on whose returning an outline depends, and gives their indexes.
    pub fn widen(&mut self, known: &Knowledge<'_>, outline: &Outline) -> Vec<usize> {
        let needs_callees = outline.wants_second_look || self.is_chosen(outline.entry);
        let callees = outline.destinations().map(|(to, _)| to).filter(|_| needs_callees);
        let continuations = outline.continuations().filter(|_| !outline.may_return);
        let needed = callees.chain(continuations).filter_map(|to| known.procedure_at(to));
        needed.filter(|&index| self.explored.insert(known.seeds[index].start)).collect()
    }

    /// Whether exploring everything would have shown no more of the chosen procedures.
    pub fn was_enough(&self, discovery: &Discovery<'_>, pointers: &Pointers, focus: &Focus) -> bool {
        let (known, mut reached) = (&discovery.known, FxHashSet::default());
        let mut reach = |to: Address| reached.extend(Span::search(&self.chosen, to, |&span| span));
        known.image.exports.iter().for_each(|export| reach(export.address));
        for outline in discovery.explored() {
            let mentioned = outline.addresses.taken.iter().chain(&outline.addresses.constants).copied();
            let mentioned = mentioned.filter(|&to| self.is_chosen(to) && known.is_entry(to));
            let others = outline.destinations().map(|(to, _)| to).filter(|&to| !outline.span.contains(to));
            others.chain(mentioned).for_each(&mut reach);
        }
        // It may be in a skimmed procedure's table, or in a list of return addresses.
        let mut sweeps = Sweeps::default();
        let mut is_unexplained = |address: Address| {
            let outline = discovery.outline_at(address).filter(|outline| outline.entry != address);
            let start = outline.map(|outline| outline.block_around(address).map_or(address, |block| block.start));
            start.is_some_and(|start| sweeps.place(known.image, start, address) != Place::InsideInstruction)
        };
        let mut stored = pointers.outside_tables.iter().map(|pointer| pointer.value);
        let mut unbounded = known.seeds.iter().zip(&discovery.outlines).filter(|(seed, _)| seed.end.is_none());
        // Only explored procedures show where V8's blob ends.
        let is_near_v8 = |blob: &Span| self.chosen.iter().any(|span| span.overlaps(*blob));
        reached.len() == self.chosen.len()
            && !super::runtimes::v8_blobs(discovery).iter().any(is_near_v8)
            && !stored.any(|address| self.is_chosen(address) && is_unexplained(address))
            && !unbounded
                .any(|(seed, outline)| outline.as_ref().is_some_and(|it| has(focus, known.image, seed, it.span)))
    }
}

/// Whether a procedure may have a name or an address in the focus.
fn has(focus: &Focus, image: &Image, seed: &Seed, span: Span) -> bool {
    let is_named = &focus.names;
    let mut symbols = image.symbols_at(seed.entry).peekable();
    let is_anonymous = symbols.peek().is_none_or(|first| first.kind != SymbolKind::Code);
    focus.addresses.iter().any(|&address| span.contains(address))
        || (is_anonymous && is_named(&Procedure::name_from(None, seed.entry)))
        || symbols.any(|symbol| symbol.procedure_name().is_some_and(|name| is_named(&name)))
}

#[cfg(test)]
mod tests;
