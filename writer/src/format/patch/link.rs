//! Linking a patch. Its data lies below its code, which must be the nearer of the two to the component.

use regraft_ir::stored::counter_file::FIRST_COUNTER_OFFSET;
use regraft_ir::stored::patch::{self, Bytes, Edit, Move, Patch, Stage};
use regraft_ir::{Address, Component, Contents, Flow, ProcedureId, Span, Target};

use super::unwinder::{CODE_END, CODE_START, INDEX, NEXT};
use super::{Extent, LiveOptions, LivePatch};
use crate::entries::file::EntryJump;
use crate::entries::live::{self, Arrival, Jump, Jumps, LiveJumps};
use crate::entries::no_room;
use crate::error::Result;
use crate::isa::Machine;
use crate::link::{Layout, Patches, Selection, Variables};
use crate::lower::{Fragment, Lowering, Requirements};
use crate::metadata::Table;
use crate::metadata::eh_frame::EhFrame;
use crate::parallel;

/// Without veneers, a reference has 32 bits and a sign. This leaves an eighth of its reach to spare.
const DISPLACEMENT_REACH: u64 = 7 << 28;

/// A patch that lacks only its place.
pub struct Unplaced<'a> {
    component: &'a Component,
    machine: &'a dyn Machine,
    options: &'a LiveOptions<'a>,
    jumps: LiveJumps,
    fragments: Vec<Fragment>,
    in_place: Patches,
    eh_frame: EhFrame<'a>,
}

impl<'a> Unplaced<'a> {
    pub(crate) fn new(component: &'a Component, options: &'a LiveOptions<'a>) -> Result<Self> {
        let machine = crate::isa::machine(component.architecture);
        let Selection { in_place, moved, order } = Selection::new(component)?;
        let mut jumps: LiveJumps = moved.ids().map(|_| None).collect();
        for (&id, planned) in order.iter().zip(live::plan(component, &order)) {
            jumps[id] = planned.map_err(|at| no_room(&component.procedures[id], at))?;
        }
        let checked = if options.shares_counters { Vec::new() } else { entry_jumps(&jumps) };
        let eh_frame = EhFrame::new(component, None);
        let requirements = Requirements { tables: &[&eh_frame], ..Requirements::default() };
        let fragments =
            Lowering::new(component, machine, requirements, &moved, &checked).fragments(&order, Some(&jumps))?;
        Ok(Self { component, machine, options, jumps, fragments, in_place, eh_frame })
    }

    /// At least what [`link`](Self::link) takes.
    pub fn extent(&self) -> Extent {
        let component = self.component;
        let (mut data, mut code) = (0, Layout::code_size(&self.fragments) + self.eh_frame.most_bytes() + 64);
        let mut image = component.image();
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
            code += fragment.outline.placement.most_shift();
            let sizes = fragment.outline.crossings.as_ref().map(|it| (it.points.len(), it.destinations.len()));
            record += sizes.map_or(0, |(points, jumps)| patch::most_move_bytes(points, jumps));
        }
        let page = component.architecture.largest_page();
        let [record, data, code] = [record as u64, data, code].map(|size| size.next_multiple_of(page));
        let Some(veneers) = self.machine.veneers() else {
            return Extent { record, data, code, near: image, reach: DISPLACEMENT_REACH };
        };
        let spans =
            component.procedures.values().iter().map(|procedure| procedure.span).filter(|span| !span.is_empty());
        let near = spans.reduce(|all, span| Span::new(all.start.min(span.start), all.end.max(span.end)));
        Extent { record, data, code, near: near.unwrap_or(image), reach: veneers.sure_reach() }
    }

    /// `start` is where the room of the [extent](Self::extent) starts, as an address of the component's file.
    pub fn link(mut self, start: Address) -> Result<LivePatch> {
        let (component, machine, extent, bias) = (self.component, self.machine, self.extent(), self.options.bias);
        let data = Span::sized(start + extent.record, extent.data);
        let code = Span::sized(data.end, extent.code);
        let is_lasting = self.is_lasting();
        let mut layout = Layout::new(component, machine, std::mem::take(&mut self.fragments), code.start, None);
        let constants = layout.place_constants(layout.map.bounds.end)?;
        let mut variables = layout.place_variables(data.start, 1)?;
        variables.add_bias(bias);
        let Variables { data: variables, pointers, patched, import_slots, .. } = variables;
        let (edits, moves) = (self.edits(&layout, &patched)?, self.moves(&layout));
        let unwind = self.eh_frame.write(&layout.map, constants.end())?;

        let mut biased: Vec<_> = pointers.iter().chain(&patched).map(|&(slot, _)| slot).collect();
        let word = |(address, value): (Address, &u64)| (address, value.to_le_bytes().to_vec());
        let mut contents: Vec<_> = import_slots.iter().copied().zip(self.options.imports).map(word).collect();
        contents.insert(0, (variables.address, variables.bytes));
        let (hook, words) =
            (layout.addresses.procedure(self.options.hook.procedure), layout.addresses.data[self.options.hook.data]);
        for (offset, value) in [(CODE_START, code.start), (CODE_END, code.end), (INDEX, unwind.index.address)] {
            contents.push(word((words.offset(offset), &(value + bias).0)));
            biased.push(words.offset(offset));
        }
        let mut shared = Span::new(data.end, data.end);
        if let Some(counters) = component.changes.counters.filter(|_| self.options.shares_counters)
            && let Contents::Zeroed(size) = component.data[counters.first.0].contents
        {
            let area = layout.addresses.data[counters.first.0];
            shared = Span::new(area + (counters.first.1 as u64 - FIRST_COUNTER_OFFSET), area + size);
            // Every thread is ready to count.
            contents.push(word((layout.addresses.data[counters.owner.0].offset(counters.owner.1.into()), &1)));
        }
        let logger_words = crate::runtime::logger_words(component).filter(|_| self.options.shares_counters);
        let logger_words =
            logger_words.map(|words| words.map(|(data, offset)| layout.addresses.data[data].offset(offset)));

        let note = self.options.note.to_vec();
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
        let entries =
            layout.map.procedures.iter().map(|new| (new.id, layout.addresses.entries[new.id][0].stub)).collect();
        let pieces = layout.finish(vec![constants, unwind.exceptions, unwind.records, unwind.index])?;
        let code = pieces.into_iter().flat_map(|piece| piece.bytes).collect();
        Ok(LivePatch { patch, code, contents, entries, pointers: biased, import_slots, logger_words })
    }

    fn edits(&self, layout: &Layout<'_>, pointers: &[(Address, Address)]) -> Result<Vec<Edit>> {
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
            let answerer = layout.addresses.procedure(answerer);
            let call = self.machine.shortest_branch(self.machine.constants().call, look_up.call, answerer);
            edits.push(edit(look_up.call, &call, Stage::Code, None));
        }
        for fragment in &layout.fragments {
            let Some(Jumps { all: jumps, .. }) = &self.jumps[fragment.procedure] else { continue };
            let Some(crossings) = &fragment.outline.crossings else { continue };
            // The old code stays where a tool removed the new, so no other jump may count on its being cut off.
            let removed = jumps.iter().zip(&crossings.destinations).find(|(_, destination)| destination.is_none());
            if let Some((jump, _)) = removed.filter(|_| jumps.iter().any(|jump| jump.is_late || jump.short.is_some())) {
                return Err(no_room(&self.component.procedures[fragment.procedure], jump.address));
            }
            for (jump, &destination) in jumps.iter().zip(&crossings.destinations) {
                let Jump { address, mark, long, short, is_late, .. } = *jump;
                let Some(destination) = destination else { continue };
                let stage = if is_late { Stage::Late } else { Stage::Code };
                let onward =
                    self.machine.entry_jump(long, layout.addresses.starts[fragment.procedure] + destination.into())?;
                match short {
                    Some(short) => edits.extend([
                        edit(short.start, &self.machine.entry_jump(short, long.start)?, stage, None),
                        edit(long.start, &onward, stage, Some(short.start)),
                    ]),
                    None if mark.is_empty() => edits.push(edit(long.start, &onward, stage, None)),
                    None => edits.push(edit(address, &[mark, &onward[..]].concat(), stage, Some(address))),
                }
            }
        }
        edits.sort_by_cached_key(|edit| edit.address);
        Ok(edits)
    }

    fn moves(&self, layout: &Layout<'_>) -> Vec<Move> {
        let of_fragment = |fragment: &Fragment| {
            let procedure = &self.component.procedures[fragment.procedure];
            let old = procedure.source()?.bytes(procedure.span.start).get(..procedure.span.size() as usize)?;
            let points = fragment.outline.crossings.as_ref()?.points.iter().copied();
            let new = Span::sized(layout.addresses.starts[fragment.procedure], fragment.code.len() as u64);
            Some(Move::new(procedure.span, old, new, points))
        };
        let mut moves: Vec<_> = parallel::map(&layout.fragments, of_fragment).into_iter().flatten().collect();
        moves.sort_by_cached_key(|moved| moved.old.start);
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
            || parallel::map(&self.fragments, |it| !is_ours(it.procedure) && lets_escape(it.procedure)).contains(&true)
    }
}

/// The jumps at entries, which lowering gives an entry stub.
fn entry_jumps(jumps: &LiveJumps) -> Vec<EntryJump> {
    let mut entries = Vec::new();
    for (procedure, jumps) in jumps.iter() {
        for &Jump { arrival, long, short, mark, .. } in jumps.iter().flat_map(|jumps| &jumps.all) {
            if let Arrival::Entry(entry) = arrival {
                entries.push(EntryJump { procedure, entry, long, short, mark });
            }
        }
    }
    entries.sort_by_key(EntryJump::order);
    entries
}
