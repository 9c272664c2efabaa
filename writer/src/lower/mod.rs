//! Turning one procedure into a fragment: machine code that lacks only the addresses of other things.
//!
//! A *door* is where the jump from an old entry lands. It makes sure that the thread is ready to count, and goes on
//! to the entry's block; calls between moved procedures skip it. The door of a procedure that is called through
//! pointers comes just before its body, and other doors after it.

mod block;
mod live;
mod page_ends;
pub mod probe;
mod threads;
mod ties;
mod windows;

use std::cell::OnceCell;

use regraft_ir::analysis::{CallGraph, Liveness};
use regraft_ir::stored::block_map::{MappedBlock, MappedProcedure};
use regraft_ir::{
    Address, BlockId, Body, Component, Exposure, Id, OperatingSystem, Operation, Procedure, ProcedureId, Register,
    RegisterSet, Row, Sharing,
};
use smallvec::SmallVec;

use crate::WriteError;
use crate::assembler::{Assembler, Label};
use crate::entries::{EntryJump, Moved};
use crate::error::Unencodable;
use crate::fields::Fields;
use crate::format::patch::Jumps;
use crate::format::pe::unwind::Functions;
use crate::isa::machine::{Machine, Site};
use crate::metadata::eh_frame::{self, FragmentUnwind};
use live::{Meetings, Recorder};
use threads::Departures;
use ties::Ties;

/// Padding that runs is not worth more bytes than this.
const MOST_RUNNING_PADDING: u8 = 10;
const PROCEDURE_ALIGNMENT: u64 = 16;

/// Offsets are from the start of `code`.
pub struct Fragment {
    pub procedure: ProcedureId,
    pub code: Vec<u8>,
    pub fields: Fields,
    /// The procedure's blocks, without the doors.
    pub body: std::ops::Range<u32>,
    /// The body starts at a multiple of this.
    pub alignment: u64,
    /// For each entry: its block, and its door.
    pub entries: SmallVec<[(u32, u32); 1]>,
    /// By block id. Those of ties follow. Kept only for jump tables and ties.
    pub blocks: Vec<u32>,
    pub mapped_blocks: Vec<u8>,
    /// The old address and the offset of each.
    pub probe_points: Box<[(Address, u32)]>,
    /// Those of the instructions that [must not end a page](page_ends).
    pub risky_offsets: Box<[u32]>,
    pub unwind: Option<FragmentUnwind>,
    /// In its place, on Windows.
    pub functions: Option<Box<Functions>>,
    /// For an original procedure in a running process.
    pub meetings: Option<Box<Meetings>>,
}

/// What lowering needs to know about the whole component.
pub struct Lowering<'a> {
    component: &'a Component,
    machine: &'a dyn Machine,
    jumps: &'a [EntryJump],
    liveness: Liveness,
    /// Present if each thread has its own counters.
    departures: Option<Departures>,
    has_earlier_slots: bool,
    pointed_at: Vec<ProcedureId>,
}

impl<'a> Lowering<'a> {
    pub fn new(component: &'a Component, machine: &'a dyn Machine, moved: &Moved, jumps: &'a [EntryJump]) -> Self {
        let pointed_at = windows::pointed_at(component, moved);
        let has_earlier_slots = threads::has_earlier_slots(component);
        let Some(counters) = component.changes.counters else {
            return Self {
                component,
                machine,
                jumps,
                liveness: Liveness::without_callers(component),
                departures: None,
                has_earlier_slots,
                pointed_at,
            };
        };
        let calls = CallGraph::new(component);
        let departures = (counters.sharing == Sharing::PerThread).then(|| Departures::new(component, moved, &calls));
        let liveness = Liveness::new(component, &calls, wanted_free(component, machine));
        Self { component, machine, jumps, liveness, departures, has_earlier_slots, pointed_at }
    }

    pub fn into_pointed_at(self) -> Vec<ProcedureId> {
        self.pointed_at
    }

    pub fn fragment(&self, id: ProcedureId) -> Result<Fragment, WriteError> {
        self.live_fragment(id, None)
    }

    /// With `jumps`, the procedure's calls are made from its old code.
    pub fn live_fragment(&self, id: ProcedureId, jumps: Option<&Jumps>) -> Result<Fragment, WriteError> {
        let procedure = &self.component.procedures[id];
        regraft_ir::verify(self.component, id)?;
        let body = procedure.body();
        let solved = OnceCell::new();
        let live =
            |block, position| solved.get_or_init(|| self.liveness.of(id, procedure)).live_at(body, block, position);
        let original = procedure.source().map_or(&[][..], |source| source.bytes(procedure.span.start));
        let lower = |avoids_risky_sequences| {
            let mut code = Assembler::new(body.blocks.len() + body.address_dependencies.len());
            code.avoids_risky_sequences = avoids_risky_sequences;
            let lowerer = Lowerer {
                shared: self,
                machine: self.machine,
                id,
                procedure,
                body,
                original,
                live: &live,
                code,
                ties: Ties::new(body),
                recorder: jumps.map(|jumps| Recorder::new(body, jumps)),
            };
            lowerer.run().map_err(|instruction| WriteError::Unencodable {
                procedure: procedure.raw_name().into_owned(),
                instruction,
            })
        };
        let mut fragment = lower(false)?;
        if fragment.safe_start(Address(0).offset(-i64::from(fragment.body.start))).is_none() {
            fragment = lower(true)?;
        }
        if self.machine.veneers().is_some_and(|veneers| fragment.code.len() as u64 > veneers.reach()) {
            return Err(WriteError::OutOfReach("one end of a procedure"));
        }
        Ok(fragment)
    }
}

/// What lowering could use if it were free. Following registers across calls costs several times what flags do.
fn wanted_free(component: &Component, machine: &dyn Machine) -> RegisterSet {
    let mut bodies = component.procedures.values().iter().filter_map(Procedure::lifted_body);
    let wants_registers = machine.counts_with_registers()
        || !component.changes.callees.is_empty()
        || bodies.any(|body| body.tables.values().iter().any(|table| table.anchor.is_some()));
    if wants_registers { RegisterSet::ALL } else { RegisterSet::FLAGS }
}

struct Lowerer<'a> {
    shared: &'a Lowering<'a>,
    machine: &'a dyn Machine,
    id: ProcedureId,
    procedure: &'a Procedure,
    body: &'a Body,
    /// The component's bytes from the procedure's start on.
    original: &'a [u8],
    /// What is live before a position of a block. Liveness is solved when it is first asked for.
    live: &'a dyn Fn(BlockId, usize) -> RegisterSet,
    code: Assembler,
    ties: Ties,
    recorder: Option<Recorder<'a>>,
}

fn label(block: BlockId) -> Label {
    Label(block.index() as u32)
}

impl<'a> Lowerer<'a> {
    fn run(mut self) -> Result<Fragment, Unencodable> {
        let body = self.body;
        let mut doors: SmallVec<[Label; 1]> = body.entries.iter().map(|&block| label(block)).collect();
        let mut checked = self.entries_to_check();
        let first = body.code_blocks().next();
        if checked.first() == Some(&0) && self.procedure.has_unknown_callers() && first == Some(body.entries[0]) {
            doors[0] = self.door(checked.remove(0))?;
        }
        let mut pads: SmallVec<[BlockId; 8]> = body.landing_pads().collect();
        pads.sort_unstable();
        // An exception table takes a landing pad at offset 0 for none.
        if let Some(first) = first.filter(|first| pads.binary_search(first).is_ok()) {
            self.code.set_frame(body.blocks[first].frame);
            self.machine.operation(&mut self.code, &Operation::Nothing, None)?;
        }

        self.code.set_origin();
        let start = self.code.here();
        let mut is_run_into = false;
        let mut blocks = body.code_blocks().peekable();
        while let Some(block) = blocks.next() {
            let alignment = body.blocks[block].alignment;
            if alignment > 1 {
                self.code.align(alignment, if is_run_into { MOST_RUNNING_PADDING } else { u8::MAX });
            }
            is_run_into = self.block(block, blocks.peek().copied(), pads.binary_search(&block).is_ok())?;
            // A later rewrite needs room for a jump at each label.
            if !is_run_into && body.instructions(block).len() < 3 && self.is_label(block) {
                self.machine.fill(&mut self.code.bytes, 4);
            }
        }
        let end = self.code.here();
        for entry in checked {
            doors[entry] = self.door(entry)?;
            self.code.branch(self.machine.jump_form(), label(body.entries[entry]));
        }
        self.finish([start, end], &doors)
    }

    fn finish(self, [start, end]: [Label; 2], doors: &[Label]) -> Result<Fragment, Unencodable> {
        let (body, procedure) = (self.body, self.procedure);
        let mut assembled = self.code.finish(self.machine);
        let offset = |label: Label| assembled.labels[label.0 as usize];
        let mapped = body.code_blocks().filter_map(|block| {
            let content = &body.blocks[block];
            Some(MappedBlock {
                new_offset: offset(label(block)) - offset(start),
                address: content.address()?,
                size: content.size(),
            })
        });
        let mapped_blocks = MappedProcedure::encode_blocks(procedure.address, mapped.collect::<Vec<_>>().into_iter());
        let entries =
            std::iter::zip(&body.entries, doors).map(|(&block, &door)| (offset(label(block)), offset(door))).collect();
        let as_before = 1 << procedure.span.start.0.trailing_zeros().min(PROCEDURE_ALIGNMENT.ilog2());
        let alignment = body.blocks.values().iter().map(|block| block.alignment.into()).fold(as_before, u64::max);
        let span = offset(start)..offset(end);
        let meetings =
            self.recorder.map(|recorder| Box::new(recorder.finish(body, procedure.span.start, offset, doors)));
        let (unwind, functions) = match self.shared.component.os {
            OperatingSystem::Linux => (eh_frame::describe(body, &assembled), None),
            OperatingSystem::Windows => (None, Some(Box::new(Functions::describe(body, &assembled)?))),
        };
        let probe_points = self.ties.probe_points.iter().map(|&(old, label)| (old, offset(label))).collect();
        let risky_offsets = self.machine.risky_at_page_end(&assembled.bytes).into();
        let has_labels = !body.tables.is_empty() || !body.address_dependencies.is_empty();
        assembled.labels.truncate(if has_labels { body.blocks.len() + body.address_dependencies.len() } else { 0 });
        assembled.labels.shrink_to_fit();
        let (code, fields, blocks) = (assembled.bytes, Fields::pack(&assembled.fields), assembled.labels);
        Ok(Fragment {
            procedure: self.id,
            code,
            fields,
            body: span,
            alignment,
            entries,
            blocks,
            mapped_blocks,
            probe_points,
            risky_offsets,
            unwind,
            functions,
            meetings,
        })
    }

    /// The entries that need a door. A label is reached only from code that has been through one.
    fn entries_to_check(&self) -> SmallVec<[usize; 2]> {
        let jumps = self.shared.jumps;
        let own = jumps[jumps.partition_point(|jump| jump.procedure < self.id)..]
            .iter()
            .take_while(|jump| jump.procedure == self.id);
        let is_checked = |&entry: &usize| entry == 0 || self.procedure.entries[entry].exposure != Exposure::Label;
        own.filter(|_| self.shared.component.changes.counters.is_some())
            .map(|jump| jump.entry as usize)
            .filter(is_checked)
            .collect()
    }

    fn is_label(&self, block: BlockId) -> bool {
        let address =
            self.body.instructions(block).iter().find_map(|&id| self.body.original_bytes(id)).map(|bytes| bytes.start);
        let others = self.procedure.entries.get(1..).unwrap_or_default();
        others
            .binary_search_by_key(&address, |entry| Some(entry.address))
            .is_ok_and(|index| others[index].exposure == Exposure::Label)
    }

    fn door(&mut self, entry: usize) -> Result<Label, Unencodable> {
        let (body, block) = (self.body, self.body.entries[entry]);
        let frame = body.blocks[block].frame;
        let door = self.code.here();
        self.code.set_frame(frame);
        let row = body.unwind.as_ref().map(|unwind| &unwind.rows[body.frames[frame].row as usize]);
        let is_called = entry == 0 && self.procedure.entries[0].exposure == Exposure::Pointer;
        self.check_thread(
            block,
            0,
            is_called && row.is_some_and(|row| row.cfa == Row::at_entry(body.architecture).cfa),
        )?;
        Ok(door)
    }

    fn check_thread(&mut self, block: BlockId, position: usize, has_free_stack: bool) -> Result<(), Unencodable> {
        if let Some(counters) = &self.shared.component.changes.counters {
            self.may_touch_memory(block, position)?;
            let site = Site { live: (self.live)(block, position), has_free_stack };
            self.machine.check_thread(&mut self.code, counters, site);
        }
        Ok(())
    }

    #[inline]
    fn may_touch_memory(&self, block: BlockId, position: usize) -> Result<(), Unencodable> {
        let is_barred = self.body.uses_monitor && (self.live)(block, position).contains(Register::MONITOR);
        if is_barred { Err(Unencodable::InsideExclusivePair) } else { Ok(()) }
    }
}
