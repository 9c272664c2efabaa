//! Linking a patch. Its data lies below its code, which must be the nearer of the two to the component.

use rayon::prelude::*;
use regraft_ir::stored::counter_file::FIRST_COUNTER_OFFSET;
use regraft_ir::stored::patch::{self, Bytes, Edit, Move, Patch, Stage};
use regraft_ir::{Address, Arena, Component, Contents, Flow, Obstacle, ProcedureId, Span, Target, UnwindTable};

use super::{Layout, Variables, patch_in_place, tables, variables};
use crate::WriteError;
use crate::entries::{EntryJump, lowest_address};
use crate::format::patch::unwinder::{CODE_END, CODE_START, INDEX, NEXT};
use crate::format::patch::{self as live, Extent, Jump, Jumps, LiveOptions, LivePatch, Way};
use crate::isa::machine::Machine;
use crate::lower::{Fragment, Lowering};
use crate::metadata::eh_frame::{FragmentUnwind, Tables};
use crate::placed::Placed;

/// A patch that lacks only its place.
pub struct Unplaced<'a> {
    component: &'a Component,
    machine: &'a dyn Machine,
    options: &'a LiveOptions<'a>,
    jumps: Arena<ProcedureId, Option<Jumps>>,
    fragments: Vec<Fragment>,
    in_place: Vec<(Address, Vec<u8>)>,
}

impl<'a> Unplaced<'a> {
    pub(crate) fn new(
        component: &'a Component,
        machine: &'a dyn Machine,
        options: &'a LiveOptions<'a>,
    ) -> Result<Self, WriteError> {
        let (moved, in_place) = patch_in_place(component, machine)?;
        let mut unplaced = moved.clone();
        let wanted = component.changes.order.iter().copied().chain(moved.ids());
        let ids: Vec<_> = wanted.filter(|&id| std::mem::take(&mut unplaced[id])).collect();
        component.lift(&ids);
        let mut jumps: Arena<ProcedureId, Option<Jumps>> = moved.ids().map(|_| None).collect();
        for (&id, planned) in ids.iter().zip(live::plan(component, &ids, machine)) {
            let procedure = || component.procedures[id].raw_name().into_owned();
            jumps[id] = planned
                .map_err(|at| WriteError::Unmovable { procedure: procedure(), obstacle: Obstacle::NoRoom(at) })?;
        }
        let doors = if options.shares_counters { Vec::new() } else { doors(&jumps) };
        let lowering = Lowering::new(component, machine, &moved, &doors);
        let fragments: Vec<_> = ids.par_iter().map(|&id| lowering.live_fragment(id, jumps[id].as_ref())).collect();
        let fragments = fragments.into_iter().collect::<Result<_, _>>()?;
        Ok(Self { component, machine, options, jumps, fragments, in_place })
    }

    /// At least what [`link`](Self::link) takes.
    pub fn extent(&self) -> Extent {
        let component = self.component;
        let (mut data, mut code) = (0, Layout::of_code(component, &self.fragments, Address(0)).code_end.0 + 64);
        let mut image = Span::new(lowest_address(component), lowest_address(component));
        for item in component.data.values() {
            match &item.contents {
                Contents::Original(span) => image.end = image.end.max(span.end),
                Contents::Constant(bytes) => code += bytes.len() as u64 + item.alignment,
                Contents::Zeroed(size) => data += size + item.alignment,
                Contents::Variable { bytes, .. } => data += bytes.len() as u64 + item.alignment,
            }
        }
        let mut record = patch::MOST_FIXED_BYTES + self.options.note.len();
        for (_, bytes) in self.in_place.iter().chain(&component.changes.data_patches) {
            record += patch::MOST_EDIT_BYTES + 2 * bytes.len();
        }
        let words = component.changes.pointer_patches.len() + usize::from(self.options.hook.look_up.is_some());
        record += words * (patch::MOST_EDIT_BYTES + 16);
        for fragment in &self.fragments {
            let tables = component.procedures[fragment.procedure].body().tables.values();
            code += tables.iter().map(|table| 8 * (table.targets.len() as u64 + 2)).sum::<u64>();
            code += fragment.most_shift();
            code += fragment.unwind.as_ref().map_or(0, FragmentUnwind::most_bytes);
            let sizes = fragment.meetings.as_ref().map(|meetings| (meetings.points.len(), meetings.destinations.len()));
            record += sizes.map_or(0, |(points, jumps)| patch::most_move_bytes(points, jumps));
        }
        let page = component.architecture.largest_page();
        let [record, data, code] = [record as u64, data, code].map(|size| size.next_multiple_of(page));
        let Some(veneers) = self.machine.veneers() else {
            return Extent { record, data, code, near: image, reach: 7 << 28 };
        };
        let spans =
            component.procedures.values().iter().map(|procedure| procedure.span).filter(|span| !span.is_empty());
        let near = spans.reduce(|all, span| Span::new(all.start.min(span.start), all.end.max(span.end)));
        Extent { record, data, code, near: near.unwrap_or(image), reach: veneers.sure_reach() }
    }

    /// `start` is where the room of the [extent](Self::extent) starts, as an address of the component's file.
    pub fn link(mut self, start: Address) -> Result<LivePatch, WriteError> {
        let (component, machine, extent, bias) = (self.component, self.machine, self.extent(), self.options.bias);
        let data = Span::sized(start + extent.record, extent.data);
        let code = Span::sized(data.end, extent.code);
        let mut layout = Layout::of_code(component, &self.fragments, code.start);
        let mut constants = Placed::at(layout.code_end.align_up(16));
        tables::copy(&mut layout, &self.fragments, &mut constants)?;
        layout.place_constants(&mut constants);
        let described =
            self.fragments.iter().filter_map(|fragment| Some((layout.span(fragment), fragment.unwind.as_ref()?)));
        let unwind = Tables::new(
            constants.end(),
            component.architecture,
            &UnwindTable::default(),
            &[],
            &Vec::from_iter(described),
        )?;
        let variables = variables::place(&mut layout, data.start);
        layout.place_zeroed(variables.end());
        let Variables { data: mut variables, pointers, patched, import_slots, .. } =
            Variables::new(&layout, variables)?;
        let mut biased: Vec<_> = pointers.iter().chain(&patched).map(|&(slot, _)| slot).collect();
        for (slot, value) in pointers {
            let offset = (slot - variables.address) as usize;
            variables.bytes[offset..][..8].copy_from_slice(&(value + bias).0.to_le_bytes());
        }
        let word = |(address, value): (Address, &u64)| (address, value.to_le_bytes().to_vec());
        let mut contents: Vec<_> = import_slots.iter().copied().zip(self.options.imports).map(word).collect();
        contents.insert(0, (variables.address, variables.bytes));
        let (hook, words) = (layout.entries[self.options.hook.procedure][0].0, layout.data[self.options.hook.data]);
        for (offset, value) in [(CODE_START, code.start), (CODE_END, code.end), (INDEX, unwind.index.address)] {
            contents.push(word((words.offset(offset), &(value + bias).0)));
            biased.push(words.offset(offset));
        }
        let mut shared = Span::new(data.end, data.end);
        if let Some(counters) = component.changes.counters.filter(|_| self.options.shares_counters)
            && let Contents::Zeroed(size) = component.data[counters.first.0].contents
        {
            let area = layout.data[counters.first.0];
            shared = Span::new(area + (counters.first.1 as u64 - FIRST_COUNTER_OFFSET), area + size);
            // Every thread is ready to count.
            contents.push(word((layout.data[counters.owner.0].offset(counters.owner.1.into()), &1)));
        }
        let logger_words = crate::runtime::logger_words(component).filter(|_| self.options.shares_counters);
        let logger_words = logger_words.map(|words| words.map(|(data, offset)| layout.data[data].offset(offset)));

        self.fragments.par_iter_mut().try_for_each(|fragment| layout.fill_fields(fragment, None, machine))?;
        let (edits, moves) = (self.edits(&layout, &patched)?, self.moves(&layout));
        let (is_lasting, note) = (self.is_lasting(), self.options.note.to_vec());
        let patch = Patch {
            bias,
            start,
            zeroed: data,
            shared,
            code,
            hook,
            next_hook: words.offset(NEXT),
            is_lasting,
            edits,
            moves,
            note,
        };
        let entries = self.fragments.iter().map(|fragment| fragment.procedure);
        let entries = entries.filter_map(|id| Some((id, layout.entries[id].first()?.1))).collect();
        let pieces = layout.join(
            self.fragments,
            vec![Placed::at(code.start), constants, unwind.exceptions, unwind.records, unwind.index],
            machine,
        );
        let code = pieces.into_iter().flat_map(|piece| piece.bytes).collect();
        Ok(LivePatch { patch, code, contents, entries, pointers: biased, import_slots, logger_words })
    }

    fn edits(&self, layout: &Layout<'_>, pointers: &[(Address, Address)]) -> Result<Vec<Edit>, WriteError> {
        let source = self.component.procedures.values().iter().find_map(|procedure| procedure.source());
        let edit = |address: Address, new: &[u8], stage, stands_for| {
            let old = source.and_then(|source| source.bytes(address).get(..new.len()));
            let old = old.map_or_else(|| Bytes::from_elem(0, new.len()), Bytes::from_slice);
            Edit { address, old, new: Bytes::from_slice(new), stage, stands_for }
        };
        let mut edits: Vec<_> = self.in_place.iter().map(|(at, new)| edit(*at, new, Stage::Code, None)).collect();
        edits.extend(self.component.changes.data_patches.iter().map(|(at, new)| edit(*at, new, Stage::Data, None)));
        let loaded = |address: Address| (address + self.options.bias).0.to_le_bytes();
        edits.extend(pointers.iter().map(|&(slot, value)| edit(slot, &loaded(value), Stage::Data, None)));
        if let Some((look_up, answerer)) = self.options.hook.look_up {
            let call = look_up.redirected(self.component.architecture, layout.entries[answerer][0].0);
            edits.push(edit(look_up.call, &call, Stage::Code, None));
        }
        for fragment in &self.fragments {
            let (Some(Jumps { all: jumps, .. }), Some(meetings)) =
                (&self.jumps[fragment.procedure], &fragment.meetings)
            else {
                continue;
            };
            // The old code stays where a tool removed the new, so no other jump may count on its being cut off.
            let removed = jumps.iter().zip(&meetings.destinations).find(|(_, destination)| destination.is_none());
            if let Some((jump, _)) = removed.filter(|_| jumps.iter().any(|jump| jump.is_late || jump.short.is_some())) {
                let procedure = self.component.procedures[fragment.procedure].raw_name().into_owned();
                return Err(WriteError::Unmovable { procedure, obstacle: Obstacle::NoRoom(jump.address) });
            }
            for (&Jump { address, mark, long, short, is_late, .. }, &destination) in
                jumps.iter().zip(&meetings.destinations)
            {
                let Some(destination) = destination else { continue };
                let stage = if is_late { Stage::Late } else { Stage::Code };
                let jump = |from: Span, to| {
                    self.machine.jump(from.start, to, from.size()).ok_or(WriteError::OutOfReach("new code"))
                };
                let onward = jump(long, layout.starts[fragment.procedure] + destination.into())?;
                match short {
                    Some(short) => edits.extend([
                        edit(short.start, &jump(short, long.start)?, stage, None),
                        edit(long.start, &onward, stage, Some(short.start)),
                    ]),
                    None if mark.is_empty() => edits.push(edit(long.start, &onward, stage, None)),
                    None => edits.push(edit(address, &[mark, &onward].concat(), stage, Some(address))),
                }
            }
        }
        edits.sort_by_key(|edit| edit.address);
        Ok(edits)
    }

    fn moves(&self, layout: &Layout<'_>) -> Vec<Move> {
        let of_fragment = |fragment: &Fragment| {
            let procedure = &self.component.procedures[fragment.procedure];
            let old = procedure.source()?.bytes(procedure.span.start).get(..procedure.span.size() as usize)?;
            let points = fragment.meetings.as_ref()?.points.iter().copied();
            Some(Move::new(procedure.span, old, layout.span(fragment), points))
        };
        let mut moves: Vec<_> = self.fragments.par_iter().filter_map(of_fragment).collect();
        moves.sort_by_key(|moved| moved.old.start);
        moves
    }

    /// Whether an address of the new code or data can get to where no injector would find it: into the program's
    /// hands, or onto the stack below the program's own code.
    fn is_lasting(&self) -> bool {
        let component = self.component;
        let is_added = |target: Target| component.original_address(target).is_none() && target.block().is_none();
        let is_ours = |id: ProcedureId| {
            id == self.options.hook.procedure
                || self.options.hook.look_up.is_some_and(|(_, answerer)| answerer == id)
                || Some(id) == component.changes.on_start
                || component.changes.counters.is_some_and(|counters| counters.attach == id)
        };
        let lets_escape = |id: ProcedureId| {
            let (body, is_original) = (component.procedures[id].body(), self.jumps[id].is_some());
            body.code_blocks().flat_map(|block| body.instructions(block)).any(|&instruction| {
                let (flow, target) = (body.instruction(instruction).flow, body.target(instruction));
                let is_new = body.original_bytes(instruction).is_none() || !is_original;
                match (flow, target) {
                    (Flow::Call, Some(callee)) => is_new && !is_added(callee),
                    (Flow::IndirectCall, _) => is_new,
                    // Added code may have been called from added code.
                    (Flow::Jump | Flow::Branch, Some(to)) => !is_original && component.original_address(to).is_some(),
                    (Flow::IndirectJump, _) => !is_original && !matches!(target, Some(Target::Table(_))),
                    (Flow::Next, Some(target)) => {
                        is_original && !matches!(target, Target::Table(_)) && is_added(target)
                    }
                    _ => false,
                }
            })
        };
        (component.changes.counters.is_some() && !self.options.shares_counters)
            || !component.changes.pointer_patches.is_empty()
            || self.fragments.par_iter().any(|fragment| !is_ours(fragment.procedure) && lets_escape(fragment.procedure))
    }
}

/// The entries that lowering gives a door.
fn doors(jumps: &Arena<ProcedureId, Option<Jumps>>) -> Vec<EntryJump> {
    let all =
        jumps.iter().flat_map(|(id, jumps)| jumps.iter().flat_map(|jumps| &jumps.all).map(move |jump| (id, jump)));
    let door = |(procedure, &Jump { way, long, short, mark, .. }): (ProcedureId, &Jump)| match way {
        Way::Entry(entry) => Some(EntryJump { procedure, entry, long, short, mark }),
        Way::Return | Way::Block(_) => None,
    };
    let mut doors: Vec<_> = all.filter_map(door).collect();
    doors.sort_by_key(|jump| (jump.procedure, jump.entry));
    doors
}
