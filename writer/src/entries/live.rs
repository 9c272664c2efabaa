//! Choosing where the jumps from old code to new go, in a running process.
//!
//! The injector writes a page at a time, and may die between two. So whatever pages are written, the old code must
//! still run: a jump covers only bytes that are reached through it, and all that depends on it is in its page. *Late*
//! jumps cover more. They share one page, and are written once every other jump has made the old code unreachable.

use regraft_ir::stored::patch::ATOMIC_SIZE;
use regraft_ir::{Address, Arena, BlockId, Change, Component, Origin, ProcedureId, Span};
use rustc_hash::FxHashSet;

use super::survey::{JumpSite, Survey};
use super::{Taken, skip};
use crate::isa::{JumpSizes, Machine};
use crate::parallel;

/// How control comes to a place in the old code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Entry(u32),
    /// From a call or a system call.
    Return,
    /// From the unwinder, or by a branch of the old code.
    Block(BlockId),
}

#[derive(Clone, Copy, Debug)]
pub struct Jump {
    pub address: Address,
    pub arrival: Arrival,
    pub mark: &'static [u8],
    pub long: Span,
    /// A short jump at the site, if the long one had to go elsewhere.
    pub short: Option<Span>,
    pub is_late: bool,
}

pub struct Jumps {
    /// By address.
    pub all: Vec<Jump>,
    /// The bytes that they take, sorted.
    taken: Vec<Span>,
}

/// The jumps of each original procedure that moves.
pub type LiveJumps = Arena<ProcedureId, Option<Jumps>>;

/// The index in [`JumpSite::ends`] of the room that only a late jump may use.
const LATE: usize = 2;

fn page(address: Address) -> Span {
    Span::sized(Address(address.0 / ATOMIC_SIZE * ATOMIC_SIZE), ATOMIC_SIZE)
}

fn is_in_one_page(span: Span) -> bool {
    span.end <= page(span.start).end
}

/// The jumps of each original procedure among `moved`, or the address for which none fits.
pub fn plan(component: &Component, moved: &[ProcedureId]) -> Vec<Result<Option<Jumps>, Address>> {
    let machine = crate::isa::machine(component.architecture);
    let is_moved: FxHashSet<_> = moved.iter().collect();
    let mut from_old_code = FxHashSet::default();
    for (id, procedure) in component.procedures.iter() {
        let links = procedure.links.iter().filter(|link| link.is_call || !is_moved.contains(&id));
        from_old_code.extend(links.map(|link| (link.procedure, link.entry)));
    }
    let plan_one = |&id: &ProcedureId| {
        let procedure = &component.procedures[id];
        let Some(source) = procedure.source().filter(|_| !procedure.span.is_empty()) else { return Ok(None) };
        let is_linked = |entry| from_old_code.contains(&(id, entry));
        let survey = Survey::new(procedure, &source.lift(id), &component.padding, &is_linked);
        Jumps::plan(&survey, machine).map(Some)
    };
    parallel::map(moved, plan_one)
}

/// As [`crate::skip_unpatchable`], for a component of a running process.
pub fn skip_unpatchable(component: &mut Component) {
    let is_original = |id: &ProcedureId| component.procedures[*id].origin == Origin::Original;
    let mut pending: Vec<_> = component.moved().filter(is_original).collect();
    while !pending.is_empty() {
        let outcomes = plan(component, &pending);
        let failures: Vec<_> =
            pending.iter().zip(outcomes).filter_map(|(&id, jumps)| Some((id, jumps.err()?))).collect();
        for &(id, address) in &failures {
            skip(&mut component.procedures[id], address);
        }
        // A procedure that stays needs a jump at each moved entry that it jumps to, so the others are planned again.
        let jumps_to_moved = |&(id, _): &(ProcedureId, Address)| {
            let mut links = component.procedures[id].links.iter();
            links.any(|link| !link.is_call && component.procedures[link.procedure].change == Change::Moved)
        };
        let must_repeat = failures.iter().any(jumps_to_moved);
        pending.retain(|&id| must_repeat && component.procedures[id].change == Change::Moved);
    }
}

impl Jumps {
    /// The error is a site for which no jump fits.
    fn plan(survey: &Survey, machine: &dyn Machine) -> Result<Self, Address> {
        let mut planner = Planner {
            sizes: machine.constants().jump_sizes,
            free: Default::default(),
            taken: Taken::default(),
            late_page: None,
            spares: &survey.spares,
            extra: Vec::new(),
        };
        planner.free[0].clone_from(&survey.padding);
        let mut jumps: Vec<_> = survey.sites.iter().map(|site| planner.long_jump(site, 0)).collect();
        for (site, _) in survey.sites.iter().zip(&jumps).filter(|(_, jump)| jump.is_none()) {
            planner.taken.0.insert(site.address, site.ends[LATE].min(site.start + planner.sizes.long));
        }
        for is_needed in [true, false] {
            let sites = survey.sites.iter().zip(&mut jumps);
            for (site, jump) in sites.filter(|(site, jump)| site.is_needed == is_needed && jump.is_none()) {
                // Late jumps count on all the others.
                let must_fit = is_needed || (planner.late_page.is_some() && !site.is_dead_end);
                *jump = planner.fit_tight(site, if must_fit { LATE } else { 0 });
                if jump.is_none() && must_fit {
                    return Err(site.address);
                }
            }
        }
        let mut all: Vec<Jump> = jumps.into_iter().flatten().chain(planner.extra).collect();
        all.sort_by_cached_key(|jump| jump.address);
        let mut taken: Vec<_> = all.iter().flat_map(|jump| jump.short.into_iter().chain([jump.long])).collect();
        taken.sort_unstable();
        Ok(Self { all, taken })
    }

    pub fn is_at(&self, address: Address) -> bool {
        self.all.binary_search_by_key(&address, |jump| jump.address).is_ok()
    }

    /// Whether a jump is written over part of an instruction.
    pub fn cover(&self, instruction: Span) -> bool {
        let before = self.taken.partition_point(|span| span.start < instruction.end).checked_sub(1);
        before.is_some_and(|index| self.taken[index].overlaps(instruction))
    }
}

struct Planner<'a> {
    sizes: JumpSizes,
    /// For each kind of room: where the long jumps that short ones lead to may go. That is filler, and what a jump in
    /// the same page has cut off.
    free: [Vec<Span>; 3],
    taken: Taken,
    late_page: Option<Span>,
    spares: &'a [JumpSite],
    /// The jumps that were put at spare sites.
    extra: Vec<Jump>,
}

impl Planner<'_> {
    /// Tries each of a site's rooms up to `costliest`, cheapest first.
    fn fit_tight(&mut self, site: &JumpSite, costliest: usize) -> Option<Jump> {
        let may_be_late = self.late_page.is_none_or(|late| late == page(site.start));
        let mut rooms = (0..=costliest).filter(|&room| room != LATE || may_be_late);
        rooms.find_map(|room| self.long_jump(site, room).or_else(|| self.short_jump(site, room)))
    }

    fn long_jump(&mut self, site: &JumpSite, room: usize) -> Option<Jump> {
        let long = Span::sized(site.start, self.sizes.long);
        (long.end <= site.ends[room] && is_in_one_page(long)).then(|| self.commit(site, long, None, room))
    }

    fn short_jump(&mut self, site: &JumpSite, room: usize) -> Option<Jump> {
        let (size, reach) = self.sizes.short?;
        let short = Some(Span::sized(site.start, size));
        let short = short.filter(|&short| short.end <= site.ends[room] && is_in_one_page(short))?;
        let own_page = page(short.start);
        let window = Span::new(
            own_page.start.max(Address(short.end.0.saturating_sub(reach))),
            own_page.end.min(short.end + reach + self.sizes.long),
        );
        let slot =
            self.slot(window, room).or_else(|| self.make_room(window, room).and_then(|()| self.slot(window, room)))?;
        self.taken.0.insert(slot.start, slot.end);
        Some(self.commit(site, slot, Some(short), room))
    }

    fn slot(&self, window: Span, room: usize) -> Option<Span> {
        self.free[..=room].iter().flatten().filter(|area| area.overlaps(window)).find_map(|area| {
            let starts = area.start.max(window.start).0..area.end.min(window.end).0;
            let slots = starts.map(|start| Span::sized(Address(start), self.sizes.long));
            slots.take_while(|slot| slot.end <= area.end.min(window.end)).find(|&slot| self.taken.is_free(slot))
        })
    }

    /// Puts a jump where none is needed, for the sake of the bytes that it cuts off.
    fn make_room(&mut self, window: Span, room: usize) -> Option<()> {
        let nearby = &self.spares[self.spares.partition_point(|spare| spare.address < window.start)..];
        let spare = nearby.iter().take_while(|spare| spare.address < window.end).find(|spare| {
            let both = Span::new(spare.address, spare.start + 2 * self.sizes.long);
            both.end <= spare.ends[room.min(1)].min(window.end) && self.taken.is_free(both)
        })?;
        let jump = self.long_jump(spare, room.min(1))?;
        self.extra.push(jump);
        Some(())
    }

    fn commit(&mut self, site: &JumpSite, long: Span, short: Option<Span>, room: usize) -> Jump {
        let (own, is_late) = (short.unwrap_or(long), room == LATE);
        self.taken.0.insert(site.address, own.end);
        for (free, end) in self.free.iter_mut().zip(site.ends).skip(room) {
            free.extend(Some(Span::new(own.end, end.min(page(own.start).end))).filter(|rest| !rest.is_empty()));
        }
        self.late_page = self.late_page.or(is_late.then(|| page(site.start)));
        Jump { address: site.address, arrival: site.arrival, mark: site.mark, long, short, is_late }
    }
}
