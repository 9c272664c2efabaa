//! Which registers and flags hold a value that is still needed.
//!
//! The calling convention is trusted as little as possible. No call is assumed to destroy anything, since compilers
//! keep values in scratch registers across calls to their own functions, and everything that is not scratch is live
//! at every call and return. For scratch registers and flags, the code itself is asked: what a callee reads is live
//! at its calls, and what any caller uses afterwards is live at its returns. Only callees and callers that cannot be
//! known (imports, and calls through pointers) are taken to follow the convention. A procedure that has not been
//! lifted is taken to use everything.

use rayon::prelude::*;
use smallvec::SmallVec;

use super::{CallGraph, FlowGraph, LocalLiveness};
use crate::{Arena, BlockId, Body, Component, Exposure, Flow, Procedure, ProcedureId, Register, RegisterSet, Target};

/// Compiled code converges in a few sweeps. Past this many everything is live, so that time stays linear.
const MOST_SWEEPS: usize = 200;

/// The scratch registers and flags that cross a procedure's edges.
#[derive(Clone, Default)]
struct Boundary {
    /// What each entry reads.
    inputs: SmallVec<[RegisterSet; 1]>,
    /// What is live at its returns.
    outputs: RegisterSet,
    may_return: bool,
}

/// What crosses the edges of a component's procedures. Edits that keep a procedure's meaning do not outdate it.
pub struct Liveness {
    scratch: RegisterSet,
    /// Whether a procedure that is called through a pointer may have promised to keep scratch registers.
    has_preserving_helpers: bool,
    boundaries: Arena<ProcedureId, Boundary>,
}

/// What is live at the ends of one procedure's blocks.
pub struct BlockLiveness {
    live_in: Arena<BlockId, RegisterSet>,
    /// After the last instruction. If that is a call, this includes what the callee reads.
    live_out: Arena<BlockId, RegisterSet>,
}

impl BlockLiveness {
    /// Takes everything to be live. Only the monitor stays exact, since nothing can be added where it is live.
    fn everything(body: &Body) -> Self {
        let monitor = LocalLiveness::new(body, &FlowGraph::new(body), Register::MONITOR.into());
        let all = |is_in_pair| if is_in_pair { RegisterSet::ALL | Register::MONITOR } else { RegisterSet::ALL };
        let at_end = |block| monitor.free_positions(body, block).next() != Some(body.instructions(block).len());
        Self {
            live_in: body.blocks.ids().map(|block| all(monitor.are_live_into(block))).collect(),
            live_out: body.blocks.ids().map(|block| all(at_end(block))).collect(),
        }
    }

    /// Each position of a block with what is live just before it, from its end back to its start.
    pub fn positions(&self, body: &Body, block: BlockId) -> impl Iterator<Item = (usize, RegisterSet)> {
        let instructions = body.instructions(block);
        std::iter::successors(Some((instructions.len(), self.live_out[block])), move |&(position, live)| {
            let before = position.checked_sub(1)?;
            Some((before, body.instruction(instructions[before]).effects.live_before(live)))
        })
    }

    /// What is live just before the block's instruction number `position`.
    pub fn live_at(&self, body: &Body, block: BlockId, position: usize) -> RegisterSet {
        if position == 0 {
            return self.live_in[block];
        }
        self.positions(body, block).find(|&(at, _)| at == position).map_or(RegisterSet::ALL, |(_, live)| live)
    }
}

/// Whether it has a return, or a way out that may stand for one.
fn may_return(body: &Body) -> bool {
    body.code_blocks().any(|block| {
        let mut leaves = body.flow(block) == Flow::Return || body.jumps_anywhere(block);
        body.for_each_edge(block, |edge| leaves |= edge.to.block().is_none() && !body.is_unexpected(block, edge));
        leaves
    })
}

impl Liveness {
    /// Knows nothing of other procedures, so takes everything to be live at calls and returns. It costs nothing.
    pub fn without_callers(component: &Component) -> Self {
        Self {
            scratch: component.architecture.convention().scratch,
            has_preserving_helpers: true,
            boundaries: Arena::default(),
        }
    }

    /// Only those of `wanted` are followed across calls and returns. All others are live there.
    pub fn new(component: &Component, calls: &CallGraph, wanted: RegisterSet) -> Self {
        let scratch = component.architecture.convention().scratch & wanted;
        let procedures = &component.procedures;
        let boundary = |procedure: &Procedure| {
            let (entries, inputs) = match procedure.lifted_body() {
                Some(body) => (body.entries.len(), RegisterSet::NONE),
                None => (procedure.entries.len(), scratch),
            };
            let may_return = procedure.lifted_body().is_none_or(may_return);
            Boundary { inputs: SmallVec::from_elem(inputs, entries), outputs: RegisterSet::NONE, may_return }
        };
        let mut this = Self {
            scratch,
            has_preserving_helpers: component.convention().has_preserving_helpers,
            boundaries: procedures.values().par_iter().map(boundary).collect::<Vec<_>>().into(),
        };
        let (lifted, unlifted): (Vec<_>, Vec<_>) =
            procedures.ids().partition(|&id| procedures[id].lifted_body().is_some());

        // Inputs come first and assume no outputs, so that a value which merely passes through is not one.
        // Each procedure's last result also says what it needs of its callees while it has no outputs itself.
        let mut needs: Arena<ProcedureId, Vec<(ProcedureId, RegisterSet)>> =
            Arena::filled(procedures.len(), Vec::new());
        let mut pending = lifted.clone();
        let mut is_outdated = Arena::<ProcedureId, bool>::filled(procedures.len(), false);
        while !pending.is_empty() {
            let results: Vec<_> = pending.par_iter().map(|&id| (id, this.examine(id, &procedures[id]))).collect();
            pending.clear();
            let mut grown = Vec::new();
            for (id, (inputs, needed)) in results {
                let old = std::mem::replace(&mut this.boundaries[id].inputs, inputs);
                let new = std::iter::zip(&this.boundaries[id].inputs, old).map(|(&now, before)| now - before);
                grown.extend(new.filter(|new| !new.is_empty()).map(|new| (id, new)));
                (needs[id], is_outdated[id]) = (needed, false);
            }
            // A caller whose own inputs cannot grow any more waits, and is then looked at once.
            for (id, new) in grown {
                for caller in calls.callers(id).filter(|&caller| procedures[caller].lifted_body().is_some()) {
                    is_outdated[caller] = true;
                    let may_grow = this.boundaries[caller].inputs.iter().any(|&inputs| !(new - inputs).is_empty());
                    pending.extend(may_grow.then_some(caller));
                }
            }
            pending.sort_unstable();
            pending.dedup();
        }

        let mut needs = needs.values().concat();
        needs.extend(unlifted.iter().flat_map(|&id| calls.callees(id)).map(|callee| (callee, scratch)));
        needs.par_extend(lifted.par_iter().map(|&id| (id, this.kept_for_unknown_callers(id, &procedures[id]))));
        pending.extend(lifted.iter().filter(|&&id| is_outdated[id]));
        while !needs.is_empty() {
            for (id, needed) in needs {
                let outputs = &mut this.boundaries[id].outputs;
                if !(needed - *outputs).is_empty() {
                    *outputs |= needed;
                    pending.extend(procedures[id].lifted_body().map(|_| id));
                }
            }
            pending.sort_unstable();
            pending.dedup();
            needs = pending.par_drain(..).flat_map_iter(|id| this.examine(id, &procedures[id]).1).collect();
        }
        this
    }

    /// What callers that cannot be seen may expect to survive. Some helpers, such as those for thread-local storage
    /// and for profiling, promise to keep every register: those that a procedure saves or never touches stay live.
    fn kept_for_unknown_callers(&self, id: ProcedureId, procedure: &Procedure) -> RegisterSet {
        let body = procedure.body();
        if !procedure.has_unknown_callers()
            || !self.has_preserving_helpers
            || (self.scratch - RegisterSet::FLAGS).is_empty()
        {
            return RegisterSet::NONE;
        }
        let mut untouched = self.scratch;
        for block in body.code_blocks() {
            if body.flow(block).is_call() {
                untouched = RegisterSet::NONE;
                break;
            }
            body.instructions(block).iter().for_each(|&id| untouched -= body.instruction(id).effects.writes);
        }
        self.boundaries[id].inputs.iter().fold(untouched, |owed, &inputs| owed | inputs) - RegisterSet::FLAGS
    }

    /// A procedure's inputs, and what it needs other procedures to leave for it or for its callers.
    fn examine(
        &self,
        id: ProcedureId,
        procedure: &Procedure,
    ) -> (SmallVec<[RegisterSet; 1]>, Vec<(ProcedureId, RegisterSet)>) {
        let (body, live) = (procedure.body(), self.of(id, procedure));
        let outputs = self.boundaries[id].outputs;
        let mut needs = Vec::new();
        let mut need = |of: Option<Target>, registers: RegisterSet| {
            if let Some(Target::Procedure(other, _)) = of.filter(|_| registers.intersects(self.scratch)) {
                needs.push((other, registers & self.scratch));
            }
        };
        for block in body.code_blocks() {
            if body.flow(block) == Flow::Call {
                let after = match body.blocks[block].next {
                    Some(Target::Block(next)) => live.live_in[next],
                    None => RegisterSet::NONE,
                    Some(other) => self.inputs(other) | outputs,
                };
                match body.terminator(block).and_then(|call| body.target(call)) {
                    // Its own returns come back here.
                    Some(Target::Block(_)) => need(Some(Target::Procedure(id, 0)), self.scratch),
                    callee => need(callee, after),
                }
            }
            if !outputs.is_empty() {
                body.for_each_edge(block, |edge| need(Some(edge.to), outputs));
            }
        }
        // Nearly every procedure leads to a stack probe in the end, so what that saves would be live everywhere.
        let is_stack_probe = procedure.source().is_some_and(|source| source.is_stack_probe(procedure.span.start));
        let read = if is_stack_probe { RegisterSet::NONE } else { self.scratch };
        (body.entries.iter().map(|&entry| live.live_in[entry] & read).collect(), needs)
    }

    /// What the code at a target outside the procedure reads.
    fn inputs(&self, target: Target) -> RegisterSet {
        let scratch = match target {
            Target::Procedure(id, entry) => {
                let known = self.boundaries.get(id).and_then(|boundary| boundary.inputs.get(entry as usize));
                known.copied().unwrap_or(self.scratch)
            }
            Target::Data(..) | Target::Block(_) => self.scratch,
            Target::Import(_) | Target::ImportSlot(_) | Target::Table(_) => RegisterSet::NONE,
        };
        (RegisterSet::ALL - self.scratch) | scratch
    }

    /// Whether a block's callee may return. If that call ends the procedure, control then runs on into the next one.
    fn calls_what_may_return(&self, body: &Body, block: BlockId) -> bool {
        let callee = body.terminator(block).and_then(|call| body.target(call));
        matches!(callee, Some(Target::Procedure(id, _)) if self.boundaries.get(id).is_none_or(|it| it.may_return))
    }

    /// Solves one procedure as it is now.
    pub fn of(&self, id: ProcedureId, procedure: &Procedure) -> BlockLiveness {
        let body = procedure.body();
        let conventional = RegisterSet::ALL - self.scratch;
        let outputs = self.boundaries.get(id).map_or(self.scratch, |boundary| boundary.outputs);
        let labels: Vec<BlockId> = std::iter::zip(&procedure.entries, &body.entries)
            .filter_map(|(entry, &block)| (entry.exposure == Exposure::Label).then_some(block))
            .collect();

        // Bytes that were not recognised as code may be where a computed jump goes.
        let has_unseen_code = body.blocks.values().iter().any(|block| !block.is_code());
        let at_unseen_code = if has_unseen_code { self.scratch - RegisterSet::FLAGS } else { RegisterSet::NONE };

        // For each block: what it reads, and what it lets through from its end.
        let count = body.blocks.len();
        let mut passes = Arena::<BlockId, RegisterSet>::filled(count, RegisterSet::ALL | Register::MONITOR);
        let mut live = BlockLiveness {
            live_in: Arena::filled(count, RegisterSet::NONE),
            live_out: Arena::filled(count, RegisterSet::NONE),
        };
        // The edges between blocks, as `(from, to)`, with those from the last block in the layout first.
        let mut edges = Vec::with_capacity(2 * count);
        let mut open_jumps = Vec::new();
        for block in body.code_blocks().rev() {
            let mut out = match body.flow(block) {
                Flow::Return => conventional | outputs,
                Flow::IndirectJump if body.jumps_anywhere(block) => {
                    open_jumps.push(block);
                    conventional | outputs | at_unseen_code
                }
                Flow::Call => {
                    body.terminator(block).and_then(|call| body.target(call)).map_or(conventional, |to| self.inputs(to))
                }
                Flow::IndirectCall | Flow::Trap => conventional,
                _ => RegisterSet::NONE,
            };
            body.for_each_edge(block, |edge| match edge.to {
                Target::Block(to) => edges.push((block, to)),
                _ if body.is_unexpected(block, edge) && !self.calls_what_may_return(body, block) => {}
                other => out |= self.inputs(other) | outputs,
            });
            live.live_out[block] = out;
            for &instruction in body.instructions(block).iter().rev() {
                let effects = body.instruction(instruction).effects.get();
                out = effects.live_before(out);
                passes[block] -= effects.overwrites;
            }
            live.live_in[block] = out;
        }

        // Most edges lead forward, so a few backward sweeps converge.
        let (mut has_changed, mut sweeps) = (true, 0);
        while std::mem::take(&mut has_changed) {
            sweeps += 1;
            if sweeps > MOST_SWEEPS {
                return BlockLiveness::everything(body);
            }
            let at_labels = labels.iter().fold(RegisterSet::NONE, |all, &label| all | live.live_in[label]);
            let mut extend = |live: &mut BlockLiveness, block: BlockId, needed: RegisterSet| {
                if !(needed - live.live_out[block]).is_empty() {
                    live.live_out[block] |= needed;
                    live.live_in[block] |= needed & passes[block];
                    has_changed = true;
                }
            };
            open_jumps.iter().for_each(|&block| extend(&mut live, block, at_labels));
            for &(from, to) in &edges {
                let needed = live.live_in[to];
                extend(&mut live, from, needed);
            }
        }
        live
    }
}
