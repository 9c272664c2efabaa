//! Carrying branches that cannot reach.
//!
//! Such a branch goes to a *takeoff* near it, which jumps to a *landing* near its destination. No register needs to be
//! free. Both lie on *islands* between the new procedures, at most half a branch's reach apart. The first island also
//! serves the old code, unless that is distant, when the entry plan has found room in it.
//!
//! Branches are judged before the islands are laid out, with some reach to spare for them. If that were not enough,
//! filling in the branch would fail.

use rayon::prelude::*;
use regraft_ir::{Address, Span};

use super::{Fragment, Layout};
use crate::WriteError;
use crate::entries::{self, Plan};
use crate::isa::machine::{FieldKind, Veneers};
use crate::placed::Placed;

/// Islands are a multiple of this, so what follows them keeps its place in its page.
const GRAIN: u64 = 4096;

#[derive(Default)]
struct Island {
    address: Address,
    /// The destinations of each, sorted.
    takeoffs: Vec<Address>,
    landings: Vec<Address>,
}

pub struct Islands<'a> {
    maker: &'a dyn Veneers,
    plan: &'a Plan,
    islands: Vec<Island>,
}

impl<'a> Islands<'a> {
    /// Makes room in the layout for the veneers that are needed. `None` if everything is in reach.
    pub fn insert(
        layout: &mut Layout<'_>,
        fragments: &[Fragment],
        start: Address,
        plan: &'a Plan,
        maker: &'a dyn Veneers,
    ) -> Option<Self> {
        if !plan.is_distant && layout.code_end - entries::lowest_address(layout.component) <= maker.reach() {
            return None;
        }
        let mut this = Self { maker, plan, islands: vec![Island { address: start, ..Island::default() }] };
        for address in fragments.iter().map(|fragment| layout.starts[fragment.procedure]) {
            if this.islands.last().is_some_and(|last| address - last.address > maker.reach() / 2) {
                this.islands.push(Island { address, ..Island::default() });
            }
        }
        this.collect(layout, fragments);
        this.spread(layout);
        Some(this)
    }

    /// The island before an address; for old code, the first.
    fn serving(&self, address: Address) -> usize {
        self.islands.partition_point(|island| island.address <= address).saturating_sub(1)
    }

    fn collect(&mut self, layout: &Layout<'_>, fragments: &[Fragment]) {
        let (maker, plan) = (self.maker, self.plan);
        let is_far = |&(from, to): &(Address, Address)| to.relative_to(from).unsigned_abs() > maker.sure_reach();
        let branches = fragments.par_iter().flat_map_iter(|fragment| {
            fragment.fields.iter().filter(|field| maker.is_branch(field.kind)).filter_map(move |field| {
                Some((layout.starts[fragment.procedure] + field.offset.into(), layout.resolve(fragment, field.target)?))
            })
        });
        let mut far: Vec<_> = branches.filter(is_far).collect();
        let entries = plan.jumps.iter().map(|jump| (jump.long.start, layout.door(jump)));
        let mut landings = Vec::new();
        if plan.is_distant {
            landings.extend(entries.map(|(_, door)| door));
        } else {
            far.extend(entries.filter(is_far));
        }
        for (from, to) in far {
            let island = self.serving(from);
            self.islands[island].takeoffs.push(to);
            landings.extend((!plan.landings.contains_key(&to)).then_some(to));
        }
        for to in landings {
            let island = self.serving(to);
            self.islands[island].landings.push(to);
        }
        for list in self.islands.iter_mut().flat_map(|island| [&mut island.takeoffs, &mut island.landings]) {
            list.sort_unstable();
            list.dedup();
        }
    }

    /// Moves everything up by the size of the islands before it.
    fn spread(&mut self, layout: &mut Layout<'_>) {
        let mut shifts = vec![0];
        for island in &self.islands {
            let size = self.landing_on(island, island.landings.len()) - island.address;
            shifts.push(shifts[shifts.len() - 1] + size.next_multiple_of(GRAIN));
        }
        let places: Vec<Address> = self.islands.iter().map(|island| island.address).collect();
        let shift = |address: &mut Address| *address += shifts[places.partition_point(|place| place <= address)];
        for (island, &before) in self.islands.iter_mut().zip(&shifts) {
            island.address += before;
            island.takeoffs.iter_mut().chain(&mut island.landings).for_each(shift);
        }
        let entries = layout.entries.values_mut().iter_mut().flatten().flat_map(|(block, door)| [block, door]);
        entries.chain(layout.starts.values_mut()).chain([&mut layout.code_end]).for_each(shift);
    }

    fn takeoff_on(&self, island: &Island, index: usize) -> Address {
        island.address + self.maker.takeoff_size() * index as u64
    }

    fn landing_on(&self, island: &Island, index: usize) -> Address {
        self.takeoff_on(island, island.takeoffs.len()) + self.maker.landing_size() * index as u64
    }

    /// Where a branch must go to get to `to`.
    pub fn route(&self, from: Address, to: Address) -> Address {
        let island = &self.islands[self.serving(from)];
        let index = island.takeoffs.binary_search(&to).ok();
        let is_far = to.relative_to(from).unsigned_abs() > self.maker.reach();
        index.filter(|_| is_far).map_or(to, |index| self.takeoff_on(island, index))
    }

    pub fn field_value(&self, kind: FieldKind, place: Address, value: Address) -> Address {
        if self.maker.is_branch(kind) { self.route(place, value) } else { value }
    }

    pub fn takeoff(&self, at: Address, to: Address) -> Result<Vec<u8>, WriteError> {
        let island = &self.islands[self.serving(to)];
        let own = island.landings.binary_search(&to).ok().map(|index| self.landing_on(island, index));
        let landing = own.or_else(|| Some(self.plan.landings.get(&to)?.start));
        let bytes = landing.and_then(|landing| self.maker.takeoff(at, landing));
        Ok(bytes.ok_or(WriteError::OutOfReach("new code"))?.to_vec())
    }

    pub fn landing(&self, at: Address, to: Address) -> Result<Vec<u8>, WriteError> {
        Ok(self.maker.landing(at, to).ok_or(WriteError::OutOfReach("a veneer's destination"))?.to_vec())
    }

    /// The landings on islands, each with its destination.
    pub fn landings(&self) -> impl Iterator<Item = (Span, Address)> {
        self.islands.iter().flat_map(move |island| {
            let span = move |index| Span::sized(self.landing_on(island, index), self.maker.landing_size());
            island.landings.iter().enumerate().map(move |(index, &to)| (span(index), to))
        })
    }

    pub fn code(&self) -> Result<Vec<Placed>, WriteError> {
        let write = |island: &Island| {
            let mut placed = Placed::at(island.address);
            for &to in &island.takeoffs {
                placed.bytes.extend(self.takeoff(placed.end(), to)?);
            }
            for &to in &island.landings {
                placed.bytes.extend(self.landing(placed.end(), to)?);
            }
            Ok(placed)
        };
        self.islands.iter().map(write).collect()
    }
}
