//! Turning one procedure into a fragment: machine code that lacks only the addresses of other things.
//!
//! The jump from an old entry leads to an *entry stub*, which makes sure that the thread is ready to count, and goes on
//! to the entry's block. Calls between moved procedures skip it. The stub of a procedure that is called through
//! pointers comes just before its body, and other stubs after it.

mod block;
mod dependencies;
mod live;
mod placement;
mod probe;
mod requirements;
mod threads;

use std::cell::OnceCell;
use std::ops::Range;

use regraft_ir::analysis::{CallGraph, Liveness};
use regraft_ir::{
    Address, BlockId, Body, Component, Exposure, FrameId, Id, Operation, Procedure, ProcedureId, Register, RegisterSet,
    Row, Sharing,
};
use smallvec::SmallVec;

use crate::assembler::{Assembled, Assembler, Label};
use crate::entries::Moved;
use crate::entries::file::EntryJump;
use crate::entries::live::{Jumps, LiveJumps};
use crate::error::{Encoded, Result, Unencodable, WriteError};
use crate::fields::Fields;
use crate::isa::{BranchForm, Machine, Site};
use crate::metadata::Lowered;
use crate::parallel;
use dependencies::Dependencies;
use live::{Crossings, Recorder};
use placement::Placement;
pub use requirements::Requirements;
use threads::ThreadChecks;

/// Alignment is not worth executing more padding than this, in bytes.
const MOST_RUNNING_PADDING: u8 = 10;

/// Where control comes into a procedure. Without a stub, the two are equal.
#[derive(Clone, Copy)]
pub struct Entry<T> {
    pub block: T,
    pub stub: T,
}

/// Offsets are from the start of `code`.
pub struct Fragment {
    pub procedure: ProcedureId,
    pub code: Vec<u8>,
    pub fields: Fields,
    pub outline: Outline,
    /// The offsets of blocks by id, and then those of the dependencies' labels. Kept only for jump tables and dependencies.
    pub labels: Vec<u32>,
    /// Empty unless a table asked for them.
    pub instructions: Box<[(Address, u32)]>,
}

pub struct Outline {
    /// The procedure's blocks, without the entry stubs.
    pub body: Range<u32>,
    pub entries: SmallVec<[Entry<u32>; 1]>,
    pub placement: Placement,
    /// For an original procedure in a running process.
    pub crossings: Option<Box<Crossings>>,
}

/// What lowering needs to know about the whole component.
pub struct Lowering<'a> {
    component: &'a Component,
    machine: &'a dyn Machine,
    requirements: Requirements<'a>,
    jumps: &'a [EntryJump],
    liveness: Liveness,
    /// Present if each thread has its own counters.
    checks: Option<ThreadChecks>,
    has_earlier_slots: bool,
    pointed_at: Vec<ProcedureId>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        component: &'a Component,
        machine: &'a dyn Machine,
        requirements: Requirements<'a>,
        moved: &Moved,
        jumps: &'a [EntryJump],
    ) -> Self {
        let pointed_at = requirements.pointed_at(component, moved);
        let has_earlier_slots = threads::has_earlier_slots(component);
        let (liveness, checks) = match component.changes.counters {
            None => (Liveness::without_callers(component), None),
            Some(counters) => {
                let calls = CallGraph::new(component);
                let checks =
                    (counters.sharing == Sharing::PerThread).then(|| ThreadChecks::new(component, moved, &calls));
                (Liveness::new(component, &calls, wanted_free(component, machine)), checks)
            }
        };
        Self { component, machine, requirements, jumps, liveness, checks, has_earlier_slots, pointed_at }
    }

    /// Lowers procedures in parallel. One that has `live` jumps makes its calls from its old code.
    pub fn fragments(&self, ids: &[ProcedureId], live: Option<&LiveJumps>) -> Result<Vec<Fragment>> {
        parallel::map(ids, |&id| self.fragment(id, live.and_then(|live| live[id].as_ref()))).into_iter().collect()
    }

    fn fragment(&self, id: ProcedureId, jumps: Option<&Jumps>) -> Result<Fragment> {
        let procedure = &self.component.procedures[id];
        regraft_ir::verify(self.component, id)?;
        let body = procedure.body();
        let solved = OnceCell::new();
        let live =
            |block, position| solved.get_or_init(|| self.liveness.of(id, procedure)).live_at(body, block, position);
        let original = procedure.source().map_or(&[][..], |source| source.bytes(procedure.span.start));
        let needs_instructions = self.requirements.tables.iter().any(|table| table.needs_instructions(body));
        let is_pointed_at = self.pointed_at.binary_search(&id).is_ok();
        let name = || procedure.raw_name().into_owned();
        let unencodable = |instruction, block| WriteError::Unencodable { procedure: name(), instruction, block };
        let lower = |avoids_risky_sequences| {
            let mut code = Assembler::new(body.blocks.len() + body.address_dependencies.len());
            code.avoids_risky_sequences = avoids_risky_sequences;
            let mut lowerer = Lowerer {
                shared: self,
                machine: self.machine,
                id,
                procedure,
                body,
                original,
                live: &live,
                code,
                dependencies: Dependencies::new(body),
                is_pointed_at,
                names_tail_calls: self.checks.is_some() && threads::may_name_tail_calls(procedure),
                maps_instructions: needs_instructions || jumps.is_some(),
                recorder: jumps.map(|jumps| Recorder::new(body, jumps)),
                rare_checks: Vec::new(),
                current_block: None,
            };
            lowerer
                .run()
                .map_err(|fault| unencodable(fault, lowerer.current_block.and_then(|it| body.blocks[it].address())))
        };
        let (mut code, mut outline) = lower(false)?;
        if !outline.placement.is_possible() {
            log::debug!("{:?} is padded: wherever it lay, a processor erratum would apply", procedure.raw_name());
            (code, outline) = lower(true)?;
        }
        if self.machine.veneers().is_some_and(|veneers| code.bytes.len() as u64 > veneers.reach) {
            return Err(WriteError::OutOfReach("one end of a procedure"));
        }
        let lowered = Lowered { id, procedure, body, code: &code, body_start: outline.body.start, is_pointed_at };
        for table in self.requirements.tables {
            table.describe(&lowered).map_err(|fault| unencodable(fault, None))?;
        }

        let Assembled { bytes, mut labels, fields, instructions, .. } = code;
        let has_labels = !body.tables.is_empty() || !body.address_dependencies.is_empty();
        labels.truncate(if has_labels { body.blocks.len() + body.address_dependencies.len() } else { 0 });
        labels.shrink_to_fit();
        let instructions = if needs_instructions { instructions.into() } else { Box::default() };
        Ok(Fragment { procedure: id, code: bytes, fields: Fields::pack(&fields), outline, labels, instructions })
    }
}

/// The registers whose liveness across calls is worth solving. All of them cost several times what the flags do.
fn wanted_free(component: &Component, machine: &dyn Machine) -> RegisterSet {
    let mut bodies = component.procedures.values().iter().filter_map(Procedure::lifted_body);
    let wants_registers = machine.counts_with_registers()
        || !component.changes.callees.is_empty()
        || bodies.any(|body| body.tables.values().iter().any(|table| table.anchor.is_some()));
    if wants_registers { RegisterSet::ALL } else { RegisterSet::FLAGS }
}

/// The check after a call whose callee left no cookie. It lies after the blocks, since a taken branch just after each
/// return would cost more than all the checks do.
struct RareCheck {
    start: Label,
    back: Label,
    frame: FrameId,
    site: Site,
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
    dependencies: Dependencies,
    is_pointed_at: bool,
    names_tail_calls: bool,
    rare_checks: Vec<RareCheck>,
    maps_instructions: bool,
    recorder: Option<Recorder<'a>>,
    /// For errors.
    current_block: Option<BlockId>,
}

fn label(block: BlockId) -> Label {
    Label(block.index() as u32)
}

impl<'a> Lowerer<'a> {
    fn run(&mut self) -> Encoded<(Assembled, Outline)> {
        let body = self.body;
        let mut stubs: SmallVec<[Label; 1]> = body.entries.iter().map(|&block| label(block)).collect();
        let mut checked = self.entries_to_check();
        let first = body.code_blocks().next();
        if checked.first() == Some(&0) && self.procedure.has_unknown_callers() && first == Some(body.entries[0]) {
            stubs[0] = self.entry_stub(checked.remove(0))?;
        }
        let mut pads: SmallVec<[BlockId; 8]> = body.landing_pads().collect();
        pads.sort_unstable();
        // In an exception table, offset 0 means that there is no landing pad.
        if let Some(first) = first.filter(|first| pads.binary_search(first).is_ok()) {
            self.code.set_frame(body.blocks[first].frame);
            self.machine.operation(&mut self.code, &Operation::Nothing, None)?;
        }

        self.code.set_origin();
        let start = self.code.here();
        let mut is_run_into = false;
        let mut blocks = body.code_blocks().peekable();
        while let Some(block) = blocks.next() {
            self.current_block = Some(block);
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
        self.current_block = None;
        for RareCheck { start, back, frame, site } in std::mem::take(&mut self.rare_checks) {
            let counters = self.shared.component.changes.counters.as_ref().expect("only counters need checks");
            self.code.bind(start);
            self.code.set_frame(frame);
            self.machine.check_thread_again(&mut self.code, counters, site);
            self.code.branch(self.machine.constants().jump, back);
        }
        let end = self.code.here();
        for entry in checked {
            stubs[entry] = self.entry_stub(entry)?;
            self.code.branch(self.machine.constants().jump, label(body.entries[entry]));
        }
        Ok(self.finish(start..end, &stubs))
    }

    /// `blocks` are the labels around the body, and `stubs` has that of each entry's stub.
    fn finish(&mut self, blocks: Range<Label>, stubs: &[Label]) -> (Assembled, Outline) {
        let (body, procedure) = (self.body, self.procedure);
        let code = std::mem::take(&mut self.code).finish(self.machine);
        let offset = |label: Label| code.labels[label.0 as usize];
        let entry = |(&block, &stub): (&BlockId, &Label)| Entry { block: offset(label(block)), stub: offset(stub) };
        let risky_offsets = (self.machine.constants().risky_at_page_end)(&code.bytes);
        let outline = Outline {
            body: offset(blocks.start)..offset(blocks.end),
            entries: body.entries.iter().zip(stubs).map(entry).collect(),
            placement: Placement::new(procedure, offset(blocks.start), risky_offsets),
            crossings: self.recorder.take().map(|it| Box::new(it.finish(body, procedure.span.start, &code, stubs))),
        };
        (code, outline)
    }

    /// The entries that need a stub. A label is reached only from code that has been through one.
    fn entries_to_check(&self) -> SmallVec<[usize; 2]> {
        let jumps = if self.shared.component.changes.counters.is_some() { self.shared.jumps } else { &[] };
        let own = jumps[jumps.partition_point(|jump| jump.procedure < self.id)..].iter();
        let entries = own.take_while(|jump| jump.procedure == self.id).map(|jump| jump.entry as usize);
        entries.filter(|&entry| entry == 0 || self.procedure.entries[entry].exposure != Exposure::Label).collect()
    }

    fn is_label(&self, block: BlockId) -> bool {
        let address =
            self.body.instructions(block).iter().find_map(|&id| self.body.original_bytes(id)).map(|bytes| bytes.start);
        let others = self.procedure.entries.get(1..).unwrap_or_default();
        let found = others.binary_search_by_key(&address, |entry| Some(entry.address));
        found.is_ok_and(|index| others[index].exposure == Exposure::Label)
    }

    fn entry_stub(&mut self, entry: usize) -> Encoded<Label> {
        let (body, block) = (self.body, self.body.entries[entry]);
        let frame = body.blocks[block].frame;
        let stub = self.code.here();
        self.code.set_frame(frame);
        let main = self.procedure.entries.first().filter(|it| entry == 0 && it.exposure == Exposure::Pointer);
        let called = main.filter(|_| self.has_frame(frame) == Some(false));
        let site = self.check_thread(block, 0, called.is_some())?;
        // The cookie of an earlier rewrite's code says nothing of our counters.
        let Lowering { component, checks, has_earlier_slots, .. } = self.shared;
        let old_entry = called.filter(|_| checks.is_some() && !has_earlier_slots);
        let old_entry = old_entry.and_then(|entry| component.original_target(entry.address));
        let Some(without_cookie) = old_entry.and_then(|_| self.without_cookie(site)) else { return Ok(stub) };
        // With a cookie, no branch is taken: the check comes before the test, which goes back to it.
        let checked = self.code.here();
        self.code.branch(self.machine.constants().jump, checked);
        let test = self.code.here();
        self.machine.test_cookie(&mut self.code, old_entry);
        self.code.branch(without_cookie, stub);
        self.code.bind(checked);
        Ok(test)
    }

    /// The branch after a test of the cookie, if there can be one.
    fn without_cookie(&self, site: Site) -> Option<BranchForm> {
        self.machine.without_cookie().filter(|_| !site.live.intersects(RegisterSet::FLAGS))
    }

    /// Whether the stack differs from what a call leaves. `None` without unwind rules.
    fn has_frame(&self, frame: FrameId) -> Option<bool> {
        Some(self.body.row(frame)?.cfa != Row::at_entry(self.body.architecture).cfa)
    }

    fn check_thread(&mut self, block: BlockId, position: usize, has_free_stack: bool) -> Encoded<Site> {
        let mut site = Site { live: RegisterSet::ALL, has_free_stack };
        if let Some(counters) = &self.shared.component.changes.counters {
            self.may_touch_memory(block, position)?;
            site.live = (self.live)(block, position);
            self.machine.check_thread(&mut self.code, counters, site);
        }
        Ok(site)
    }

    #[inline]
    fn may_touch_memory(&self, block: BlockId, position: usize) -> Encoded {
        let is_barred = self.body.uses_monitor && (self.live)(block, position).contains(Register::MONITOR);
        if is_barred { Err(Unencodable::InsideExclusivePair) } else { Ok(()) }
    }
}
