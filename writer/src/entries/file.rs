//! Choosing where the jumps from old entries to new code go, in a file.
//!
//! All of a procedure's needed entries get one, or the procedure stays. An entry is needed if anything but moved code
//! may come there. A main entry gets one whenever it fits, in case of a pointer that nobody saw.
//!
//! If the new code is *distant*, beyond a branch's reach, the long jumps are the heads of veneers, and each place in
//! the old code that moved code goes to needs a veneer's tail.

use std::collections::BTreeMap;
use std::ops::Range;

use regraft_ir::{Address, Change, Component, Exposure, Flow, ProcedureId, Span, Target};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Moved, Taken, no_room, skip};
use crate::error::Result;
use crate::isa::{JumpSizes, Machine, Veneers};

#[derive(Clone, Copy, Debug)]
pub struct EntryJump {
    pub procedure: ProcedureId,
    pub entry: u32,
    /// The long jump.
    pub long: Span,
    /// A short jump at the entry, if the long one had to go elsewhere.
    pub short: Option<Span>,
    /// What goes just before the jump at the entry.
    pub mark: &'static [u8],
}

impl EntryJump {
    pub fn order(&self) -> (ProcedureId, u32) {
        (self.procedure, self.entry)
    }
}

pub struct Plan {
    /// By procedure and entry.
    pub jumps: Vec<EntryJump>,
    pub is_distant: bool,
    /// The tails of veneers in the old code, by destination.
    pub tails: BTreeMap<Address, Span>,
}

/// The procedures that need a jump or a veneer's tail where none fits, and for which address.
type Failures = Vec<(ProcedureId, Address)>;

/// `start` is where new code will start, at the latest.
pub fn skip_unpatchable(component: &mut Component, machine: &dyn Machine, start: Address) {
    let mut moved: Moved =
        component.procedures.values().iter().map(|procedure| procedure.change == Change::Moved).collect();
    while let Err(failures) = Planner::plan(component, &moved, machine, start) {
        for (id, address) in failures {
            skip(&mut component.procedures[id], address);
            moved[id] = false;
        }
    }
}

pub fn plan(component: &Component, moved: &Moved, machine: &dyn Machine, start: Address) -> Result<Plan> {
    let first = |failures: Failures| no_room(&component.procedures[failures[0].0], failures[0].1);
    Planner::plan(component, moved, machine, start).map_err(first)
}

/// An entry that should get a jump.
struct Wanted {
    /// Its jump, which has no place yet.
    jump: EntryJump,
    address: Address,
    /// After the mark.
    room: Span,
    last_resort_end: Address,
    is_needed: bool,
    /// Whether the last byte of its short jump is the first of the next entry, and so must be a prefix.
    ends_in_prefix: bool,
}

impl Wanted {
    fn all(component: &Component, moved: &Moved, machine: &dyn Machine) -> Vec<Self> {
        let staying = component.procedures.iter().filter(|&(id, _)| !moved[id]);
        let links = staying.flat_map(|(_, procedure)| &procedure.links).filter(|link| moved[link.procedure]);
        let linked: FxHashSet<_> = links.map(|link| (link.procedure, link.entry)).collect();
        let mut all = Vec::new();
        for (procedure, content) in component.procedures.iter().filter(|&(id, _)| moved[id]) {
            for (entry, number) in content.entries.iter().zip(0..) {
                let is_needed = entry.exposure != Exposure::Linked || linked.contains(&(procedure, number));
                if is_needed || number == 0 {
                    let (address, last_resort_end) = (entry.address, entry.last_resort_end);
                    let source = content.source().filter(|_| entry.room.start == address);
                    let mark =
                        source.map_or(&[][..], |source| (machine.constants().mark_before_jump)(source.bytes(address)));
                    let start = entry.room.start + mark.len() as u64;
                    let room = Span::new(start, entry.room.end.max(start));
                    let jump = EntryJump { procedure, entry: number, long: Span::default(), short: None, mark };
                    all.push(Self { jump, address, room, last_resort_end, is_needed, ends_in_prefix: false });
                }
            }
        }
        all
    }

    /// Gives an entry that is one byte too small for a short jump the first byte of the next.
    fn share_bytes(all: &mut [Self], short: u64) {
        all.sort_by_cached_key(|wanted| wanted.address);
        let mut next_can_give = vec![false; all.len()];
        for index in (1..all.len()).rev() {
            let room = all[index].room;
            let can_give = room.size() > short || (room.size() == short && next_can_give[index]);
            next_can_give[index - 1] = can_give && all[index - 1].room.end == room.start;
        }
        for index in (0..all.len()).filter(|&index| next_can_give[index]) {
            if all[index].is_needed && all[index].room.size() + 1 == short {
                all[index].ends_in_prefix = true;
                all[index].room.end += 1;
                all[index + 1].room.start += 1;
                all[index + 1].is_needed = true;
            }
        }
    }
}

/// Bytes that never run, to cut slots of one size from.
struct Pool<'a> {
    /// Sorted.
    areas: &'a [Span],
    size: u64,
    alignment: u64,
    /// Areas that are known to have no slot left. Without it, a long reach would make the search quadratic.
    full: Range<usize>,
}

impl Pool<'_> {
    fn slot_at(&self, taken: &Taken, start: Address) -> Option<Span> {
        let (slot, area) = (Span::sized(start, self.size), self.areas[Span::search(self.areas, start, |&area| area)?]);
        (slot.end <= area.end && taken.is_free(slot)).then_some(slot)
    }

    /// A free slot apart from `near`, which starts within `reach` of its end.
    fn find(&mut self, taken: &Taken, near: Span, reach: u64) -> Option<Span> {
        let window = Span::new(Address(near.end.0.saturating_sub(reach)), near.end + reach);
        let first = self.areas.partition_point(|area| area.end <= window.start);
        if !self.full.contains(&first) {
            self.full = first..first;
        }
        for (index, area) in self.areas.iter().enumerate().skip(self.full.end) {
            if area.start >= window.end {
                break;
            }
            let starts = (area.start.max(window.start).align_up(self.alignment).0..window.end.0)
                .step_by(self.alignment as usize);
            let slots = starts.map(|start| Span::sized(Address(start), self.size));
            let mut slots = slots.take_while(|slot| slot.end <= area.end);
            if let Some(slot) = slots.find(|&slot| !slot.overlaps(near) && taken.is_free(slot)) {
                return Some(slot);
            }
            let was_all_seen = window.start <= area.start && area.end <= window.end && !area.overlaps(near);
            self.full.end += usize::from(was_all_seen && index == self.full.end);
        }
        None
    }
}

struct Planner<'a> {
    sizes: JumpSizes,
    padding: Pool<'a>,
    /// Old code that the jump before it has made unreachable.
    unreachable: Pool<'a>,
    taken: Taken,
    failures: Failures,
}

impl Planner<'_> {
    fn plan(component: &Component, moved: &Moved, machine: &dyn Machine, start: Address) -> Result<Plan, Failures> {
        let veneers = machine.veneers().filter(|veneers| start - component.image().start > veneers.sure_reach());
        let sizes = veneers.map_or(machine.constants().jump_sizes, |veneers| JumpSizes {
            long: veneers.head_size,
            short: Some((machine.constants().jump_sizes.long, veneers.sure_reach())),
            prefixes: &[],
        });
        let mut wanted = Wanted::all(component, moved, machine);
        if let Some((short, _)) = sizes.short.filter(|_| !sizes.prefixes.is_empty()) {
            Wanted::share_bytes(&mut wanted, short);
        }
        let (roomy, tight): (Vec<_>, Vec<_>) = wanted.iter().partition(|wanted| wanted.room.size() >= sizes.long);
        let mut jumps: Vec<_> =
            roomy.iter().map(|it| EntryJump { long: Span::sized(it.room.start, sizes.long), ..it.jump }).collect();

        let mut unreachable: Vec<_> =
            roomy.iter().map(|wanted| Span::new(wanted.room.start, wanted.last_resort_end)).collect();
        unreachable.sort_unstable();
        let first_bytes = wanted.iter().map(|Wanted { room, jump, .. }| {
            (room.start.offset(-(jump.mark.len() as i64)), room.end.min(room.start + sizes.long))
        });
        let alignment = component.architecture.instruction_alignment();
        let [padding, unreachable] =
            [&component.padding, &unreachable].map(|areas| Pool { areas, size: sizes.long, alignment, full: 0..0 });
        let taken = Taken(first_bytes.collect());
        let mut planner = Planner { sizes, padding, unreachable, taken, failures: Vec::new() };
        let (needed, spare): (Vec<&Wanted>, Vec<_>) = tight.into_iter().partition(|wanted| wanted.is_needed);
        for wanted in needed {
            match planner.fit_tight(wanted) {
                Some(jump) => jumps.push(jump),
                None => planner.failures.push((wanted.jump.procedure, wanted.address)),
            }
        }
        let tails = veneers.map(|veneers| planner.place_tails(component, moved, veneers));
        jumps.extend(spare.iter().filter_map(|wanted| planner.fit_tight(wanted)));
        jumps.sort_by_key(EntryJump::order);
        let plan = Plan { jumps, is_distant: veneers.is_some(), tails: tails.unwrap_or_default() };
        if planner.failures.is_empty() { Ok(plan) } else { Err(planner.failures) }
    }

    /// Prefers what keeps the old code runnable: a short jump to a long one in padding.
    fn fit_tight(&mut self, wanted: &Wanted) -> Option<EntryJump> {
        let Wanted { room, last_resort_end, is_needed, .. } = *wanted;
        let (taken, long) = (&self.taken, Span::sized(room.start, self.sizes.long));
        let may_overrun =
            |span: Span| is_needed && span.end <= last_resort_end && taken.is_free(Span::new(room.end, span.end));
        let short = self.sizes.short.map(|(size, reach)| (Span::sized(room.start, size), reach));
        let short = short.filter(|&(short, _)| short.end <= room.end || may_overrun(short));
        let through = |pool: &mut Pool<'_>| {
            let (short, reach) = short?;
            let slot = if wanted.ends_in_prefix {
                let mut starts = self.sizes.prefixes.iter().map(|&prefix| short.end.offset((prefix as i8).into()));
                starts.find_map(|start| pool.slot_at(taken, start))
            } else {
                pool.find(taken, short, reach)
            };
            Some((slot?, Some(short)))
        };
        let (long, short) = through(&mut self.padding)
            .or_else(|| may_overrun(long).then_some((long, None)))
            .or_else(|| if is_needed { through(&mut self.unreachable) } else { None })?;
        short.into_iter().chain([long]).for_each(|span| self.taken.take(span));
        Some(EntryJump { long, short, ..wanted.jump })
    }

    /// Gives the tails of veneers, by destination. An exit that gets none is a failure.
    fn place_tails(&mut self, component: &Component, moved: &Moved, veneers: Veneers) -> BTreeMap<Address, Span> {
        let ids: Vec<_> = component.procedures.ids().filter(|&id| moved[id]).collect();
        component.lift(&ids);
        let exits: Vec<_> = ids.iter().flat_map(|&id| exits(component, moved, id)).collect();
        let mut others: Vec<_> = exits.iter().map(|&(_, to)| to).filter(|&to| Some(to) != component.entry).collect();
        others.sort_unstable();
        others.dedup();
        let mut pools =
            [&self.padding, &self.unreachable].map(|pool| Pool { size: veneers.tail_size, full: 0..0, ..*pool });
        // An earlier rewrite has used the room, but its tails serve again. Nothing else has their size.
        let earlier = component.earlier_jumps.iter().filter(|(span, _)| span.size() == veneers.tail_size);
        let earlier: FxHashMap<_, _> = earlier.map(|&(span, to)| (to, span)).collect();
        let mut tails = BTreeMap::new();
        // Start-up code, which is added later, goes on to the component's entry.
        for to in component.entry.into_iter().chain(others) {
            let find = |pool: &mut Pool<'_>| pool.find(&self.taken, Span::sized(to, 1), veneers.sure_reach());
            if let Some(slot) = earlier.get(&to).copied().or_else(|| pools.iter_mut().find_map(find)) {
                self.taken.take(slot);
                tails.insert(to, slot);
            }
        }
        self.failures.extend(exits.into_iter().filter(|(_, to)| !tails.contains_key(to)));
        tails
    }
}

/// Where in the old code a moved procedure calls, jumps or runs on to.
fn exits(component: &Component, moved: &Moved, id: ProcedureId) -> Vec<(ProcedureId, Address)> {
    let (body, mut targets) = (component.procedures[id].body(), Vec::new());
    for block in body.code_blocks() {
        body.for_each_edge(block, |edge| targets.push(edge.to));
        let call = body.terminator(block).filter(|_| body.flow(block) == Flow::Call);
        targets.extend(call.and_then(|call| body.target(call)));
    }
    let stays = |target: &Target| !matches!(*target, Target::Procedure(other, _) if moved[other]);
    targets.into_iter().filter(stays).filter_map(|target| Some((id, component.original_address(target)?))).collect()
}
