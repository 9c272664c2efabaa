//! Finding procedures, their blocks and their entries.
//!
//! Symbols and unwind records give the first procedures. Following their code gives more: whatever is called or
//! jumped to. Pointers come last, since they may point at data, and are believed only after checks. A wrong guess must
//! never cost a crash, so guesses only ever add entries, and an entry only makes less of the old code overwritable.

mod address_use;
mod backtrack;
mod bound;
mod compared;
mod dependencies;
mod entries;
mod explore;
mod focus;
mod jump_table;
mod label_pointers;
mod mentions;
mod obstacles;
mod origin;
mod outline;
mod parts;
mod pointers;
mod reached;
mod reads;
mod return_address;
mod room;
pub(crate) mod runtimes;
mod seeds;
mod signal_handlers;
mod site_tables;
mod skim;
mod slice;
mod stubs;
mod sweep;

use rayon::prelude::*;
use regraft_ir::analysis::Returns;
use regraft_ir::{Address, Id, Span};
use rustc_hash::FxHashSet;

pub use entries::{Found, FoundProcedure};
pub use outline::{Outline, RawBlock, RawDependency, Table};
pub use seeds::{Seed, record_for};
pub use stubs::find_stubs;
pub use sweep::last_instruction;

use crate::image::Image;
use crate::limits::STEP;
use crate::spans::SpanIndex;
use crate::{Cause, Focus, parallel};
use focus::Focusing;

/// Real programs need a handful. Past this, what pointers might still add is left as it was.
const MOST_PASSES: usize = 24;

pub fn procedures(image: &Image, focus: Option<&Focus>) -> Result<Found, Cause> {
    let mut discovery = Discovery::new(image);
    let mut pointers = pointers::Pointers::new(image);
    discovery.admit_seeds();
    discovery.focusing = focus.and_then(|focus| Focusing::new(&discovery.known, focus));
    for _ in 0..MOST_PASSES {
        discovery.follow_transfers()?;
        if discovery.look_again() {
            discovery.follow_transfers()?;
        }
        if !pointers.follow(&mut discovery) {
            break;
        }
    }
    discovery.follow_transfers()?;
    pointers.add_sites(&mut discovery);
    discovery.follow_transfers()?;
    match discovery.focusing.as_ref().zip(focus) {
        Some((focusing, focus)) if !focusing.was_enough(&discovery, &pointers, focus) => {
            log::debug!("skimming left doubts about the chosen procedures, so all code is explored");
            drop((discovery, pointers));
            procedures(image, None)
        }
        _ => Ok(entries::finish(discovery, &pointers)),
    }
}

/// What is known of the whole component while one procedure is explored.
struct Knowledge<'a> {
    image: &'a Image,
    /// Sorted.
    seeds: Vec<Seed>,
    /// For each seed, the addresses that its code may take up.
    limits: SpanIndex,
    /// The main entry of each seed whose limit holds it.
    entries: FxHashSet<Address>,
    /// Places inside procedures where control comes in. Sorted.
    roots: Vec<Address>,
    /// Parts of the code regions that hold no procedure: data, and what earlier rewrites retired. Sorted and apart.
    barriers: Vec<Span>,
    /// Addresses in data that code refers to, so where tables end. Unknown until all code has been seen once.
    boundaries: Option<Vec<Address>>,
    never_return: FxHashSet<Address>,
}

impl Knowledge<'_> {
    fn procedure_at(&self, address: Address) -> Option<usize> {
        self.limits.find(address)
    }

    fn is_entry(&self, address: Address) -> bool {
        self.entries.contains(&address)
    }

    fn is_barred(&self, address: Address) -> bool {
        Span::search(&self.barriers, address, |&span| span).is_some()
    }

    /// Whether a call through this stub or slot, or to this procedure, never comes back.
    fn never_returns(&self, callee: Address) -> bool {
        self.never_return.contains(&callee)
    }

    /// The end of the code region, or the next barrier in it.
    fn end_of_free_code(&self, start: Address) -> Address {
        let barrier = self.barriers.get(self.barriers.partition_point(|barrier| barrier.start <= start));
        let end = self.image.code_region(start).map_or(start, |region| region.end);
        barrier.map_or(end, |barrier| end.min(barrier.start))
    }
}

struct Discovery<'a> {
    known: Knowledge<'a>,
    /// By seed. `None` until it is explored, and again when what is known outdates it.
    outlines: Vec<Option<Box<Outline>>>,
    new_seeds: Vec<Seed>,
    new_roots: Vec<Address>,
    /// How many procedures there were when doubtful ones were last explored again.
    looked_again_at: usize,
    focusing: Option<Focusing>,
}

impl<'a> Discovery<'a> {
    fn new(image: &'a Image) -> Self {
        let (new_seeds, barriers) = seeds::initial(image);
        let endless =
            image.imports.iter().enumerate().filter(|(_, import)| Returns::of_import(&import.name) == Returns::Never);
        let (numbers, mut never_return): (FxHashSet<_>, FxHashSet<_>) =
            endless.map(|(number, import)| (number, import.slot)).unzip();
        never_return
            .extend(image.stubs.iter().filter(|(_, import)| numbers.contains(&import.index())).map(|&(stub, _)| stub));
        let (seeds, limits, entries, roots) = Default::default();
        let known = Knowledge { image, seeds, limits, entries, roots, barriers, boundaries: None, never_return };
        let new_roots = seeds::roots(image);
        Self { known, outlines: Vec::new(), new_seeds, new_roots, looked_again_at: 0, focusing: None }
    }

    fn explored(&self) -> impl Iterator<Item = &Outline> {
        self.outlines.iter().flatten().map(Box::as_ref)
    }

    /// What `search` adds for each explored procedure, in their order. It runs in parallel.
    fn gather<'s, T: Send>(&'s self, search: &(dyn Fn(&'s Outline, &mut Vec<T>) + Sync)) -> Vec<T> {
        parallel::gather(self.outlines.len(), &|index, found| {
            if let Some(outline) = &self.outlines[index] {
                search(outline, found);
            }
        })
    }

    fn outline_at(&self, address: Address) -> Option<&Outline> {
        self.outlines[self.known.procedure_at(address)?].as_deref()
    }

    fn block_around(&self, address: Address) -> Option<Span> {
        self.outline_at(address)?.block_around(address)
    }

    /// Explores until every direct transfer leads to a block of a known procedure.
    fn follow_transfers(&mut self) -> Result<(), Cause> {
        let work = &self.known.image.work;
        loop {
            work.spend(STEP * self.outlines.len() + self.known.roots.len())?;
            self.admit_seeds();
            self.admit_roots();
            let stale: Vec<usize> = (0..self.outlines.len()).filter(|&index| self.outlines[index].is_none()).collect();
            if stale.is_empty() {
                return Ok(());
            }
            let known = &self.known;
            let explore = |&index: &usize| work.check().map(|()| Box::new(self.outline(index)));
            let fresh = stale.par_iter().map(explore).collect::<Result<Vec<_>, _>>()?;
            let mut news = Vec::new();
            for (&index, outline) in stale.iter().zip(&fresh) {
                // Moved code jumps back to the old where control is not expected to go on.
                let may_be_junk =
                    |is_call: bool| outline.may_be_junk || (known.seeds[index].mapped.is_some() && !is_call);
                news.extend(outline.strays.iter().map(|&(to, is_call)| (to, is_call, may_be_junk(is_call))));
            }
            std::iter::zip(&stale, fresh).for_each(|(&index, outline)| self.outlines[index] = Some(outline));
            self.widen_focus(&stale);
            for (to, is_call, may_be_junk) in news {
                self.note_destination(to, is_call, may_be_junk);
            }
        }
    }

    fn outline(&self, index: usize) -> Outline {
        let known = &self.known;
        let focusing = self.focusing.as_ref().filter(|focusing| focusing.may_skim(&known.seeds[index]));
        let skimmed = focusing.and_then(|focusing| skim::procedure(known, &focusing.chosen, known.limits[index]));
        skimmed.unwrap_or_else(|| explore::procedure(known, index))
    }

    /// Drops the skimmed outlines on which the `fresh` ones depend.
    fn widen_focus(&mut self, fresh: &[usize]) {
        let Some(focusing) = &mut self.focusing else { return };
        for &index in fresh {
            let Some(outline) = self.outlines[index].as_deref().filter(|outline| !outline.is_skimmed) else { continue };
            for needed in focusing.widen(&self.known, outline) {
                self.outlines[needed].take_if(|outline| outline.is_skimmed);
            }
        }
    }

    fn note_destination(&mut self, to: Address, is_call: bool, may_be_junk: bool) {
        let is_inside = self.known.procedure_at(to).is_some_and(|index| {
            let is_explored = self.outlines[index].as_ref().is_some_and(|outline| outline.span.contains(to));
            self.known.seeds[index].end.is_some() || (is_explored && !is_call)
        });
        if is_inside {
            self.new_roots.push(to);
        } else if !may_be_junk && self.known.image.is_code(to) && !self.known.is_barred(to) {
            self.new_seeds.push(Seed::unbounded(to));
        }
    }

    fn admit_seeds(&mut self) {
        if self.new_seeds.is_empty() {
            return;
        }
        let known = &mut self.known;
        let mut all: Vec<_> = known.seeds.drain(..).zip(self.outlines.drain(..)).collect();
        all.extend(self.new_seeds.drain(..).map(|seed| (seed, None)));
        all.sort_by_key(|(seed, _)| seed.start);
        all.dedup_by_key(|(seed, _)| seed.start);
        (known.seeds, self.outlines) = all.into_iter().unzip();
        let limit = |(index, seed): (usize, &Seed)| {
            let end = seed.end.unwrap_or_else(|| known.end_of_free_code(seed.start));
            Span::new(seed.start, known.seeds.get(index + 1).map_or(end, |next| end.min(next.start)))
        };
        known.limits = SpanIndex::new(known.seeds.iter().enumerate().map(limit).collect());
        let held = known.seeds.iter().zip(known.limits.iter()).filter(|(seed, limit)| limit.contains(seed.entry));
        known.entries.clear();
        known.entries.reserve(known.seeds.len());
        known.entries.extend(held.map(|(seed, _)| seed.entry));
        for (outline, limit) in self.outlines.iter_mut().zip(known.limits.iter()) {
            outline.take_if(|outline| outline.span.end > limit.end);
        }
    }

    fn admit_roots(&mut self) {
        let known = &mut self.known;
        self.new_roots.retain(|root| known.roots.binary_search(root).is_err());
        for &root in &self.new_roots {
            // Values that come in there may spoil what was proved about a table.
            if let Some(index) = known.procedure_at(root) {
                self.outlines[index].take_if(|outline| {
                    !outline.is_skimmed && (outline.block_at(root).is_none() || outline.relies_on_registers)
                });
            }
        }
        known.roots.append(&mut self.new_roots);
        known.roots.sort();
        known.roots.dedup();
    }

    /// Drops the outlines that could be better with what is known by now, and says whether there were any.
    fn look_again(&mut self) -> bool {
        if std::mem::replace(&mut self.looked_again_at, self.outlines.len()) == self.outlines.len() {
            return false;
        }
        self.find_procedures_that_never_return();
        let image = self.known.image;
        let mut boundaries: Vec<_> = self.explored().flat_map(|outline| &outline.data_references).copied().collect();
        boundaries.extend(image.relocated.iter().map(|pointer| pointer.value));
        boundaries.extend(image.sections.iter().map(|(_, span)| span.start));
        boundaries.par_sort_unstable();
        boundaries.dedup();
        self.known.boundaries = Some(boundaries);
        let doubtful =
            self.outlines.iter_mut().filter_map(|outline| outline.take_if(|outline| outline.wants_second_look));
        doubtful.count() != 0
    }

    fn find_procedures_that_never_return(&mut self) {
        let known = &self.known;
        let mut is_endless: Vec<bool> = self.outlines.iter().map(Option::is_some).collect();
        // As `(other, index)`: the procedure with this index returns if the other does.
        let (mut waiting, mut returning) = (Vec::new(), Vec::new());
        for (index, outline) in self.outlines.iter().enumerate() {
            let Some(outline) = outline else { continue };
            let mut may_return = outline.may_return;
            for to in (!may_return).then(|| outline.continuations()).into_iter().flatten() {
                match known.procedure_at(to) {
                    Some(other) => waiting.push((other, index)),
                    None => may_return |= !known.never_returns(to),
                }
            }
            returning.extend(may_return.then_some(index));
        }
        waiting.sort_unstable();
        while let Some(index) = returning.pop() {
            if std::mem::take(&mut is_endless[index]) {
                let from_here = waiting[waiting.partition_point(|&(other, _)| other < index)..].iter();
                returning.extend(from_here.take_while(|&&(other, _)| other == index).map(|&(_, waiter)| waiter));
            }
        }
        let Knowledge { image, seeds, never_return, .. } = &mut self.known;
        for (seed, is_endless) in seeds.iter().zip(is_endless) {
            for address in seed.called_at(image) {
                if is_endless {
                    never_return.insert(address);
                } else {
                    never_return.remove(&address);
                }
            }
        }
    }
}
