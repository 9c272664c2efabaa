//! Veneers for the branches that cannot reach their destinations.
//!
//! Such a branch goes to a veneer's *head* near it, which jumps to the *tail* near its destination. No register needs
//! to be free. Both lie on *islands* between the new procedures, at most half a branch's reach apart. The first island
//! also serves the old code, unless that is out of its reach: then the plan of the entries has room in the old code.
//!
//! Branches are judged before the islands are laid out, with some reach to spare for them. If that were not enough,
//! filling in the branch would fail.

use std::collections::BTreeMap;

use regraft_ir::{Address, Span};

use super::{Addresses, Fragment};
use crate::entries::file::Plan;
use crate::error::{Result, WriteError};
use crate::fields::Field;
use crate::isa::Veneers;
use crate::parallel;
use crate::placed::Placed;

/// Islands are a multiple of this, so what follows them keeps its place in its page.
const GRAIN: u64 = 4096;

#[derive(Default)]
struct Island {
    address: Address,
    /// The destinations of its heads, and of its tails. Both are sorted.
    heads: Vec<Address>,
    tails: Vec<Address>,
}

pub struct Islands {
    pub maker: Veneers,
    /// The tails in the old code, by destination.
    old_tails: BTreeMap<Address, Span>,
    islands: Vec<Island>,
}

impl Islands {
    /// Makes room for the veneers that are needed. `None` if everything is in reach.
    pub fn insert(addresses: &mut Addresses<'_>, fragments: &[Fragment], plan: &Plan, maker: Veneers) -> Option<Self> {
        if !plan.is_distant && addresses.code.end - addresses.component.image().start <= maker.reach {
            return None;
        }
        let islands = vec![Island { address: addresses.code.start, ..Island::default() }];
        let mut this = Self { maker, old_tails: plan.tails.clone(), islands };
        for address in fragments.iter().map(|fragment| addresses.starts[fragment.procedure]) {
            if this.islands.last().is_some_and(|last| address - last.address > maker.reach / 2) {
                this.islands.push(Island { address, ..Island::default() });
            }
        }
        this.collect(addresses, fragments, plan);
        log::debug!(
            "the code spans more than a branch's reach, so {} destinations get veneers, on {} islands",
            this.islands.iter().map(|island| island.tails.len()).sum::<usize>() + plan.tails.len(),
            this.islands.len()
        );
        this.spread(addresses);
        Some(this)
    }

    /// The island before an address; for old code, the first.
    fn serving(&self, address: Address) -> usize {
        self.islands.partition_point(|island| island.address <= address).saturating_sub(1)
    }

    fn collect(&mut self, addresses: &Addresses<'_>, fragments: &[Fragment], plan: &Plan) {
        let maker = self.maker;
        let is_far = |&(from, to): &(Address, Address)| to.relative_to(from).unsigned_abs() > maker.sure_reach();
        let far = parallel::map(fragments, |fragment| {
            let start = addresses.starts[fragment.procedure];
            let fields = fragment.fields.iter().filter(|field| field.kind == maker.branch);
            let ends = |field: Field| Some((start + field.offset.into(), addresses.resolve(fragment, field.target)?));
            Vec::from_iter(fields.filter_map(ends).filter(is_far))
        });
        let mut far = far.concat();
        let entries = plan.jumps.iter().map(|jump| (jump.long.start, addresses.entry(jump).stub));
        let mut tails = Vec::new();
        if plan.is_distant {
            tails.extend(entries.map(|(_, stub)| stub));
        } else {
            far.extend(entries.filter(is_far));
        }
        for (from, to) in far {
            let island = self.serving(from);
            self.islands[island].heads.push(to);
            tails.extend((!plan.tails.contains_key(&to)).then_some(to));
        }
        for to in tails {
            let island = self.serving(to);
            self.islands[island].tails.push(to);
        }
        for list in self.islands.iter_mut().flat_map(|island| [&mut island.heads, &mut island.tails]) {
            list.sort_unstable();
            list.dedup();
        }
    }

    /// Moves everything up by the size of the islands before it.
    fn spread(&mut self, addresses: &mut Addresses<'_>) {
        let mut shifts = vec![0];
        for island in &self.islands {
            let size = self.tail_on(island, island.tails.len()) - island.address;
            shifts.push(shifts[shifts.len() - 1] + size.next_multiple_of(GRAIN));
        }
        let places: Vec<Address> = self.islands.iter().map(|island| island.address).collect();
        let shift = |address: &mut Address| *address += shifts[places.partition_point(|place| place <= address)];
        for (island, &before) in self.islands.iter_mut().zip(&shifts) {
            island.address += before;
            island.heads.iter_mut().chain(&mut island.tails).for_each(shift);
        }
        let entries = addresses.entries.values_mut().iter_mut().flatten().flat_map(|it| [&mut it.block, &mut it.stub]);
        entries.chain(addresses.starts.values_mut()).chain([&mut addresses.code.end]).for_each(shift);
    }

    fn head_on(&self, island: &Island, index: usize) -> Address {
        island.address + self.maker.head_size * index as u64
    }

    fn tail_on(&self, island: &Island, index: usize) -> Address {
        self.head_on(island, island.heads.len()) + self.maker.tail_size * index as u64
    }

    /// Where a branch must go to get to `to`.
    pub fn route(&self, from: Address, to: Address) -> Address {
        let island = &self.islands[self.serving(from)];
        let index = island.heads.binary_search(&to).ok();
        let is_far = to.relative_to(from).unsigned_abs() > self.maker.reach;
        index.filter(|_| is_far).map_or(to, |index| self.head_on(island, index))
    }

    pub fn head(&self, at: Address, to: Address) -> Result<Vec<u8>> {
        let island = &self.islands[self.serving(to)];
        let own = island.tails.binary_search(&to).ok().map(|index| self.tail_on(island, index));
        let tail = own.or_else(|| Some(self.old_tails.get(&to)?.start));
        tail.and_then(|tail| (self.maker.head)(at, tail)).ok_or(WriteError::OutOfReach("new code"))
    }

    pub fn tail(&self, at: Address, to: Address) -> Result<Vec<u8>> {
        (self.maker.tail)(at, to).ok_or(WriteError::OutOfReach("a veneer's destination"))
    }

    /// The tails on islands, each with its destination.
    pub fn tails(&self) -> impl Iterator<Item = (Span, Address)> {
        self.islands.iter().flat_map(move |island| {
            let span = move |index| Span::sized(self.tail_on(island, index), self.maker.tail_size);
            island.tails.iter().enumerate().map(move |(index, &to)| (span(index), to))
        })
    }

    pub fn code(&self) -> Result<Vec<Placed>> {
        let write = |island: &Island| {
            let mut placed = Placed::at(island.address);
            for &to in &island.heads {
                placed.bytes.extend(self.head(placed.end(), to)?);
            }
            for &to in &island.tails {
                placed.bytes.extend(self.tail(placed.end(), to)?);
            }
            Ok(placed)
        };
        self.islands.iter().map(write).collect()
    }
}
