//! Turning one procedure into a fragment: machine code that lacks only the addresses of other things.
//!
//! A *door* is where the jump from an old entry lands. It makes sure that the thread is ready to count, and goes on
//! to the entry's block; calls between moved procedures skip it. The door of a procedure that is called through
//! pointers comes just before its body, and other doors after it.

mod live;
pub mod probe;
mod threads;
mod windows;

use std::cell::OnceCell;

use regraft_ir::analysis::{CallGraph, Liveness};
use regraft_ir::block_map::{MappedBlock, MappedProcedure};
use regraft_ir::{
    BlockId, Body, Component, Counters, Exposure, Flow, Form, Id, InstructionId, Operation, Platform, Procedure,
    ProcedureId, Register, RegisterSet, Row, Sharing, Span, Target,
};
use smallvec::SmallVec;

use crate::WriteError;
use crate::assembler::{Assembler, Label};
use crate::entries::{EntryJump, Moved};
use crate::error::Unencodable;
use crate::fields::Fields;
use crate::live::Jumps;
use crate::machine::{BranchForm, Machine, Site};
use crate::pe::unwind::Functions;
use crate::unwind::{self, FragmentUnwind};
use live::{Meetings, Recorder};
use threads::Departures;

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
    /// By block id. Kept only for jump tables.
    pub blocks: Vec<u32>,
    pub mapped_blocks: Vec<u8>,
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
    pointed_at: Vec<ProcedureId>,
}

impl<'a> Lowering<'a> {
    pub fn new(component: &'a Component, machine: &'a dyn Machine, moved: &Moved, jumps: &'a [EntryJump]) -> Self {
        let pointed_at = windows::pointed_at(component, moved);
        let Some(counters) = component.counters else {
            return Self {
                component,
                machine,
                jumps,
                liveness: Liveness::without_callers(component),
                departures: None,
                pointed_at,
            };
        };
        let calls = CallGraph::new(component);
        let departures = (counters.sharing == Sharing::PerThread).then(|| Departures::new(component, moved, &calls));
        let liveness = Liveness::new(component, &calls, wanted_free(component, machine));
        Self { component, machine, jumps, liveness, departures, pointed_at }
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
        let lowerer = Lowerer {
            shared: self,
            machine: self.machine,
            id,
            procedure,
            body,
            original,
            live: &live,
            code: Assembler::new(body.blocks.len()),
            recorder: jumps.map(|jumps| Recorder::new(body, jumps)),
        };
        let fragment = lowerer.run().map_err(|instruction| WriteError::Unencodable {
            procedure: procedure.raw_name().into_owned(),
            instruction,
        })?;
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
        || !component.callees.is_empty()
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
        let (unwind, functions) = match self.shared.component.platform {
            Platform::Linux => (unwind::describe(body, &assembled), None),
            Platform::Windows => (None, Some(Box::new(Functions::describe(body, &assembled)?))),
        };
        assembled.labels.truncate(if body.tables.is_empty() { 0 } else { body.blocks.len() });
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
        own.filter(|_| self.shared.component.counters.is_some())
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
        if let Some(counters) = &self.shared.component.counters {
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

    /// Whether a block has a branch target mark, or leads to one through nothing but added blocks.
    fn leads_to_mark(&self, block: BlockId) -> bool {
        let blocks = &self.body.blocks;
        let onward = |&block: &BlockId| blocks[block].next?.block().filter(|_| blocks[block].address().is_none());
        std::iter::successors(Some(block), onward).take(blocks.len()).any(|block| self.body.first_position(block) != 0)
    }

    /// Lowers a block, and says whether it runs on into `following`.
    fn block(&mut self, block: BlockId, following: Option<BlockId>, is_landing_pad: bool) -> Result<bool, Unencodable> {
        let (body, content) = (self.body, &self.body.blocks[block]);
        let instructions = body.instructions(block);
        let following = following.map(Target::Block);
        let mut next = content.next;
        // The unwinder may have got here from a call that forked.
        let is_pointed_at = block == body.entries[0] && self.shared.pointed_at.binary_search(&self.id).is_ok();
        let is_checked = (is_landing_pad && self.shared.departures.is_some()) || is_pointed_at;
        let checked_position = is_checked.then(|| body.first_position(block));
        self.code.bind(label(block));
        self.code.set_frame(content.frame);
        for (position, &id) in instructions.iter().enumerate() {
            let (instruction, target) = (body.instruction(id), body.target(id));
            self.code.set_frame(instruction.frame);
            if checked_position == Some(position) {
                self.check_thread(block, position, false)?;
            }
            if self.recorder.is_some() && self.meet(block, position, id)? {
                continue;
            }
            match (instruction.flow, target) {
                // A block keeps one instruction, and so an address of its own in the block map.
                (Flow::Jump, Some(to)) if Some(to) == following && position > 0 => next = following,
                (Flow::Jump, Some(to)) => self.jump(to, instruction.frame),
                (Flow::Call, Some(to)) => self.branch(self.machine.call_form(), to),
                (Flow::Branch, Some(to)) => {
                    let form = self.branch_form(id)?;
                    match (self.machine.inverted(form), next) {
                        (Some(inverted), Some(otherwise)) if Some(to) == following && next != following => {
                            self.branch(inverted, otherwise);
                            next = following;
                        }
                        _ => self.branch(form, to),
                    }
                }
                _ => self.instruction(block, position, id, target)?,
            }
        }
        self.guard_return_address(block, following)?;
        if checked_position == Some(instructions.len()) {
            self.check_thread(block, instructions.len(), false)?;
        }
        if let Some(Target::Block(after)) = next.filter(|_| body.flow(block).is_call()) {
            let departures = self.shared.departures.as_ref();
            let is_checked = departures.is_some_and(|departures| departures.may_come_back_changed(body, block));
            // `longjmp` comes back by an indirect jump.
            let is_mark_next = !is_checked && next == following && body.first_position(after) != 0;
            if !is_mark_next && self.leads_to_mark(after) {
                self.machine.operation(&mut self.code, &Operation::BranchTarget, None)?;
            }
            if let Some(counters) = self.shared.component.counters.as_ref().filter(|_| is_checked) {
                self.may_touch_memory(after, 0)?;
                let site = Site { live: (self.live)(after, 0), has_free_stack: true };
                self.machine.check_thread_again(&mut self.code, counters, site);
            }
        }
        if let Some(to) = next.filter(|_| next != following) {
            let frame = body.frame_at(block, instructions.len());
            self.code.set_frame(frame);
            self.jump(to, frame);
        }
        Ok(next.is_some() && next == following)
    }

    #[inline]
    fn branch(&mut self, form: BranchForm, to: Target) {
        match to {
            Target::Block(block) => self.code.branch(form, label(block)),
            _ => self.machine.far_branch(&mut self.code, form, to),
        }
    }

    fn branch_form(&self, id: InstructionId) -> Result<BranchForm, Unencodable> {
        match self.body.form(id) {
            Form::Made(&operation @ Operation::Branch(test)) => {
                self.machine.branch_form(test).ok_or(Unencodable::Operation(operation))
            }
            _ => self
                .machine
                .lifted_branch_form(self.bytes(id))
                .ok_or_else(|| Unencodable::Bytes(self.bytes(id).to_vec())),
        }
    }

    #[inline]
    fn bytes(&self, id: InstructionId) -> &'a [u8] {
        if let Some(encoding) = self.body.encoding(id) {
            return &encoding.bytes;
        }
        self.old_bytes(self.body.original_bytes(id).unwrap_or_default())
    }

    #[inline]
    fn old_bytes(&self, span: Span) -> &'a [u8] {
        &self.original[(span.start - self.procedure.span.start) as usize..][..span.size() as usize]
    }

    /// The place that lies `offset` bytes past the first counter.
    fn in_store(&self, offset: usize) -> (&'a Counters, Target) {
        let counters = self.shared.component.counters.as_ref().expect("the verifier saw counters");
        (counters, Target::Data(counters.first.0, counters.first.1 + offset as i32))
    }

    /// Lowers anything but a direct transfer.
    #[inline]
    fn instruction(
        &mut self,
        block: BlockId,
        position: usize,
        id: InstructionId,
        target: Option<Target>,
    ) -> Result<(), Unencodable> {
        let (body, live) = (self.body, self.live);
        let live_after = || live(block, position + 1);
        let made = match body.form(id) {
            Form::Made(operation) if body.encoding(id).is_none() => Some(operation),
            Form::Increment(counter) => Some(&Operation::Increment(counter)),
            Form::Made(_) | Form::Lifted { .. } => None,
        };
        match (made, target) {
            (None, None) => self.code.put(self.bytes(id)),
            (None, Some(target @ Target::Table(table))) => {
                let (bytes, flow) = (self.bytes(id), body.instruction(id).flow);
                self.machine.use_table(&mut self.code, bytes, flow, (target, &body.tables[table]), &live_after)?;
            }
            (None, Some(target)) => {
                let bytes = self.bytes(id);
                self.machine.relocate(&mut self.code, bytes, target, &live_after)?;
            }
            (Some(&Operation::Probe(probe)), _) => {
                self.may_touch_memory(block, position)?;
                let (call, machine, architecture) = (&body.probes[probe], self.machine, body.architecture);
                let callee = self.shared.component.callees[call.callee];
                probe::Call { machine, architecture, callee, values: &call.values, live: live_after() }
                    .lower(&mut self.code)?;
            }
            (Some(&Operation::Increment(counter)), _) => {
                self.may_touch_memory(block, position)?;
                let (counters, place) = self.in_store(8 * counter.index());
                let site = Site { live: live_after(), has_free_stack: false };
                self.machine.increment(&mut self.code, counters, place, site);
            }
            (Some(&Operation::Flag(offset)), _) => {
                self.may_touch_memory(block, position)?;
                let (_, place) = self.in_store(offset as usize);
                self.machine.flag(&mut self.code, place, &live_after);
            }
            (Some(operation), _) => {
                let (effects, start) = (body.instruction(id).effects, self.code.bytes.len() as u64);
                self.machine.operation(&mut self.code, operation, target)?;
                // An operation that takes several instructions may save registers on the stack.
                let is_several = self.code.bytes.len() as u64 - start > 2 * body.architecture.instruction_alignment();
                if effects.reads_memory || effects.writes_memory || is_several {
                    self.may_touch_memory(block, position)?;
                }
            }
        }
        Ok(())
    }
}
