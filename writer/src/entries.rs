//! Choosing where the jumps from old entries to new code go.
//!
//! All of a procedure's needed entries get one, or the procedure stays. An entry is needed if anything but moved code
//! may come there. A main entry gets one whenever it fits, in case of a pointer that nobody saw.

use std::collections::BTreeMap;

use regraft_ir::{Address, Arena, Change, Component, Entry, Exposure, Obstacle, ProcedureId, Span};
use rustc_hash::FxHashSet;

use crate::WriteError;
use crate::machine::{JumpSizes, Machine};

#[derive(Clone, Copy, Debug)]
pub struct EntryJump {
    pub procedure: ProcedureId,
    pub entry: u32,
    /// The long jump.
    pub long: Span,
    /// A short jump at the entry, if the long one had to go elsewhere.
    pub short: Option<Span>,
}

/// Which procedures are written anew.
pub type Moved = Arena<ProcedureId, bool>;

pub fn settle(component: &mut Component, machine: &dyn Machine) {
    let mut moved: Moved =
        component.procedures.values().iter().map(|procedure| procedure.change == Change::Moved).collect();
    while let Err(failures) = Planner::plan(component, &moved, machine.jump_sizes()) {
        for (id, address) in failures {
            let procedure = &mut component.procedures[id];
            (procedure.obstacle, procedure.change, moved[id]) = (Some(Obstacle::NoRoom(address)), Change::None, false);
        }
    }
}

/// The jumps, by procedure and entry.
pub fn plan(component: &Component, moved: &Moved, machine: &dyn Machine) -> Result<Vec<EntryJump>, WriteError> {
    Planner::plan(component, moved, machine.jump_sizes()).map_err(|failures| {
        let (id, address) = failures[0];
        WriteError::Unmovable {
            procedure: component.procedures[id].raw_name().into_owned(),
            obstacle: Obstacle::NoRoom(address),
        }
    })
}

struct Wanted<'a> {
    procedure: ProcedureId,
    number: u32,
    entry: &'a Entry,
    is_needed: bool,
}

impl Wanted<'_> {
    fn jump(&self, long: Span, short: Option<Span>) -> EntryJump {
        EntryJump { procedure: self.procedure, entry: self.number, long, short }
    }
}

struct Planner<'a> {
    sizes: JumpSizes,
    padding: &'a [Span],
    /// Old code that the jump before it has made unreachable. Sorted.
    retired: Vec<Span>,
    /// The ends of the bytes that are spoken for, by their starts.
    taken: BTreeMap<Address, Address>,
}

impl<'a> Planner<'a> {
    /// Fails with the needed entries where nothing fits.
    fn plan(
        component: &'a Component,
        moved: &Moved,
        sizes: JumpSizes,
    ) -> Result<Vec<EntryJump>, Vec<(ProcedureId, Address)>> {
        let staying = component.procedures.iter().filter(|&(id, _)| !moved[id]);
        let linked: FxHashSet<_> =
            staying.flat_map(|(_, procedure)| &procedure.links).map(|link| (link.procedure, link.entry)).collect();
        let wanted = component.procedures.iter().filter(|&(id, _)| moved[id]).flat_map(|(procedure, content)| {
            let linked = &linked;
            content.entries.iter().zip(0..).filter_map(move |(entry, number)| {
                let is_needed = entry.exposure != Exposure::Linked || linked.contains(&(procedure, number));
                (is_needed || number == 0).then_some(Wanted { procedure, number, entry, is_needed })
            })
        });
        let (roomy, mut tight): (Vec<_>, Vec<_>) = wanted.partition(|wanted| wanted.entry.room.size() >= sizes.long);
        let mut jumps: Vec<_> =
            roomy.iter().map(|wanted| wanted.jump(Span::sized(wanted.entry.room.start, sizes.long), None)).collect();

        let mut retired: Vec<_> =
            roomy.iter().map(|wanted| Span::new(wanted.entry.room.start, wanted.entry.last_resort_end)).collect();
        retired.sort_unstable();
        let first_bytes = roomy.iter().chain(&tight).map(|wanted| {
            let room = wanted.entry.room;
            (room.start, room.end.min(room.start + sizes.long))
        });
        let mut planner = Self { sizes, padding: &component.padding, retired, taken: first_bytes.collect() };
        let mut failures = Vec::new();
        tight.sort_by_key(|wanted| !wanted.is_needed);
        for wanted in &tight {
            match planner.squeeze(wanted) {
                Some(jump) => jumps.push(jump),
                None => failures.extend(wanted.is_needed.then_some((wanted.procedure, wanted.entry.address))),
            }
        }
        jumps.sort_by_key(|jump| (jump.procedure, jump.entry));
        if failures.is_empty() { Ok(jumps) } else { Err(failures) }
    }

    /// Prefers what keeps the old code runnable: a short jump to a long one in padding.
    fn squeeze(&mut self, wanted: &Wanted<'_>) -> Option<EntryJump> {
        let Entry { room, last_resort_end, .. } = *wanted.entry;
        let long = Span::sized(room.start, self.sizes.long);
        let may_overrun =
            |this: &Self, span: Span| span.end <= last_resort_end && this.is_free(Span::new(room.end, span.end));
        let short = self.sizes.short.map(|(size, _)| Span::sized(room.start, size));
        let short = short.filter(|&short| short.end <= room.end || (wanted.is_needed && may_overrun(self, short)));
        let (long, short) = match short.and_then(|short| self.find_slot(self.padding, short)) {
            Some(slot) => (slot, short),
            None if wanted.is_needed && may_overrun(self, long) => (long, None),
            None => (self.find_slot(&self.retired, short.filter(|_| wanted.is_needed)?)?, short),
        };
        for span in short.into_iter().chain([long]) {
            let end = self.taken.entry(span.start).or_insert(span.end);
            *end = span.end.max(*end);
        }
        Some(wanted.jump(long, short))
    }

    fn is_free(&self, span: Span) -> bool {
        self.taken.range(..span.end).next_back().is_none_or(|(_, &end)| end <= span.start)
    }

    /// Free bytes for a long jump, among `areas`, that the short jump reaches.
    fn find_slot(&self, areas: &[Span], short: Span) -> Option<Span> {
        let (_, reach) = self.sizes.short?;
        let window = Span::new(Address(short.end.0.saturating_sub(reach)), short.end + reach);
        let near = areas[areas.partition_point(|area| area.end <= window.start)..]
            .iter()
            .take_while(|area| area.start < window.end);
        let starts = near.flat_map(|area| {
            let starts = area.start.max(window.start).0..window.end.0;
            starts.map(|start| Span::sized(Address(start), self.sizes.long)).take_while(|slot| slot.end <= area.end)
        });
        starts.into_iter().find(|&slot| !slot.overlaps(short) && self.is_free(slot))
    }
}
