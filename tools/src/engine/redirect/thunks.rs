//! Keeping the registers that the callers of a redirected procedure count on.
//!
//! A compiler that sees a callee keeps values in the scratch registers that it leaves alone. Where the new callee
//! changes those, a thunk saves them. The thunk must copy the arguments that are on the stack. Their size is the most
//! that the new callee touches, or failing that the size of the caller's frame. Thunks are made last, since a tool may
//! write the new callee after it has redirected to it.

use regraft_ir::analysis::{Clobbers, Returns, StackUse, results};
use regraft_ir::{
    BlockId, Flow, InstructionId, OperatingSystem, Operation, ProcedureId, Register, RegisterSet, Signature, Target,
    Type,
};
use regraft_writer::glue::{self, VectorWidth};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::{ComponentState, Setup, sorted_entry};
use crate::error::{Result, bail};

/// A thunk that serves several calls may read this far beyond the frame of one.
const SPARE_BYTES: i64 = 128;
/// A replacement takes up to six words, which all have room on the stack on Windows.
const OF_A_WINDOWS_REPLACEMENT: i64 = 48;

/// What was changed to lead to the new callee.
#[derive(Clone, Copy)]
pub enum Redirected {
    /// The empty block that a procedure now starts with.
    Entry(BlockId),
    Instruction(InstructionId),
}

struct Redirection {
    old: ProcedureId,
    /// What its callers took it to change.
    changed: RegisterSet,
    place: Redirected,
}

#[derive(Default)]
pub struct Redirections {
    /// By the procedure that was changed, and the instruction unless it was the entry.
    all: Vec<((ProcedureId, Option<InstructionId>), Redirection)>,
    /// The size of each replacement's result.
    pub replacements: FxHashMap<ProcedureId, usize>,
}

struct Call {
    caller: ProcedureId,
    block: BlockId,
    frame_size: Option<i64>,
}

impl ComponentState {
    /// Notes that a place in `holder` no longer leads to `old`, which changes the registers in `changed`.
    pub fn note_redirection(&mut self, holder: ProcedureId, place: Redirected, old: ProcedureId, changed: RegisterSet) {
        let instruction = if let Redirected::Instruction(id) = place { Some(id) } else { None };
        sorted_entry(&mut self.redirections.all, (holder, instruction), Redirection { old, changed, place }).place =
            place;
    }

    pub fn add_thunks(&mut self, setup: &Setup) -> Result<()> {
        for ((holder, _), redirection) in std::mem::take(&mut self.redirections.all) {
            let name = self.name(redirection.old);
            let added = self.add_thunk(holder, &redirection, setup);
            added.map_err(|error| error.during(format!("cannot redirect '{name}'")))?;
        }
        Ok(())
    }

    fn add_thunk(&mut self, holder: ProcedureId, redirection: &Redirection, setup: &Setup) -> Result<()> {
        let &Redirection { old, changed, place } = redirection;
        let signature = &|state: &Self| state.signatures(&setup.read_options).get(&old).cloned();
        let body = self.body(holder);
        let (new, own_call) = match place {
            Redirected::Entry(block) => (body.blocks[block].next, None),
            Redirected::Instruction(id) => {
                let Some(block) = body.code_blocks().find(|&block| body.terminator(block) == Some(id)) else {
                    return Ok(());
                };
                (body.target(id), (body.flow(block) == Flow::Call).then_some(block))
            }
        };
        let Some(new) = new.filter(|new| new.block().is_none()) else { return Ok(()) };
        let at_risk = Clobbers::of(&self.input.component, new).possible - changed;
        if at_risk.is_empty() {
            return Ok(());
        }
        let (calls, has_other_callers) = match own_call {
            Some(block) => (self.calls_in(holder, vec![block]), false),
            None => self.calls_of(holder),
        };
        if calls.iter().all(|call| self.is_made_by_a_tool(call.caller)) {
            return Ok(());
        }
        let kept = at_risk - self.results_among(at_risk, (changed, new), &calls, signature)?;
        let width = self.vector_width(&calls, kept)?;
        let name = format!("{}.redirect", self.procedure(old).raw_name());
        let least = i64::from(self.input.component.convention().home_area);
        let thunk = |state: &mut Self, callee, bytes: i64| {
            log::debug!("adding the thunk {name}, which keeps {kept:?} and copies {bytes} bytes of arguments");
            let body = glue::preserving(state.input.component.architecture, (kept, width), callee, bytes.max(least));
            Target::Procedure(state.add_procedure(&name, body), 0)
        };

        let registers = self.input.component.convention().arguments.len();
        let is_in_registers = |it: &Signature| {
            !it.is_variadic
                && it.parameters.len() <= registers
                && it.parameters.iter().all(|it| matches!(it, Type::Scalar(_)))
        };
        let sizes = calls.iter().map(|call| call.frame_size).collect::<Option<Vec<_>>>();
        let of_frames = sizes.as_ref().filter(|_| !has_other_callers).and_then(|sizes| {
            sizes.iter().copied().max().filter(|most| sizes.iter().all(|size| most - size <= SPARE_BYTES))
        });
        let bytes =
            self.argument_bytes(new).or_else(|| signature(self).filter(is_in_registers).map(|_| 0)).or(of_frames);
        if let Some(bytes) = bytes {
            let thunk = thunk(self, new, bytes);
            let body = self.edit(holder)?;
            match place {
                Redirected::Entry(block) => body.blocks[block].next = Some(thunk),
                Redirected::Instruction(id) => body.retarget(id, thunk),
            }
            return Ok(());
        }
        // Each call gets a thunk of its own. A caller that is already running would not see that.
        let Some(sizes) = sizes.filter(|_| !setup.is_running) else {
            let advice = if signature(self).is_some() { "" } else { "build it with -g, or " };
            bail!(
                Invalid,
                "its callers may keep values in registers that the new callee changes, and the size of its arguments \
                 is not known; {advice}use a replacement"
            );
        };
        for (call, bytes) in std::iter::zip(calls, sizes) {
            let body = self.body(call.caller);
            let instruction = body.terminator(call.block).expect("a call ends its block");
            let callee = body.target(instruction).expect("it is direct");
            let thunk = thunk(self, callee, bytes);
            self.edit(call.caller)?.replace(instruction, Operation::Call, Some(thunk));
        }
        Ok(())
    }

    /// Code that a tool made follows the calling convention, so it needs no thunk.
    fn is_made_by_a_tool(&self, id: ProcedureId) -> bool {
        let body = self.body(id);
        let mut instructions = body.code_blocks().flat_map(|block| body.instructions(block));
        self.procedure(id).span.is_empty()
            && instructions.all(|&it| body.encoding(it).is_none_or(|it| it.address.is_none()))
    }

    fn calls_in(&self, caller: ProcedureId, blocks: Vec<BlockId>) -> Vec<Call> {
        let (sizes, body) = (StackUse::of(&self.input.component, caller).frame_sizes, self.body(caller));
        let call =
            |block| Call { caller, block, frame_size: body.terminator(block).and_then(|it| sizes.get(&it).copied()) };
        blocks.into_iter().map(call).collect()
    }

    /// The direct calls of a procedure and of those that jump to it, and whether any may be called in another way.
    fn calls_of(&mut self, root: ProcedureId) -> (Vec<Call>, bool) {
        let graph = self.call_graph();
        let (mut calls, mut has_other_callers) = (Vec::new(), false);
        let (mut seen, mut pending) = (FxHashSet::from_iter([root]), vec![root]);
        while let Some(callee) = pending.pop() {
            has_other_callers |= self.procedure(callee).has_unknown_callers();
            let is_callee =
                |to: Target| matches!(to, Target::Procedure(id, entry) if id == callee && (entry == 0 || id != root));
            for caller in graph.callers(callee) {
                let (body, mut blocks, mut jumps) = (self.body(caller), Vec::new(), false);
                for block in body.code_blocks() {
                    let target = body.terminator(block).and_then(|last| body.target(last));
                    blocks.extend((body.flow(block) == Flow::Call && target.is_some_and(is_callee)).then_some(block));
                    body.for_each_edge(block, |edge| jumps |= is_callee(edge.to) && !body.is_unexpected(block, edge));
                }
                pending.extend((jumps && seen.insert(caller)).then_some(caller));
                calls.extend(self.calls_in(caller, blocks));
            }
        }
        (calls, has_other_callers)
    }

    /// A procedure with those that it jumps to, and all else that they jump to. `None` is anywhere.
    fn jumped_to(&self, start: Target) -> Vec<Option<Target>> {
        let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![start]);
        while let Some(target) = pending.pop() {
            match target {
                Target::Procedure(id, _) if !seen.insert(id) => continue,
                Target::Procedure(id, _) if !self.redirections.replacements.contains_key(&id) => {
                    let body = self.body(id);
                    for block in body.code_blocks() {
                        found.extend(body.jumps_anywhere(block).then_some(None));
                        body.for_each_edge(block, |edge| {
                            let leaves = edge.to.block().is_none() && !body.is_unexpected(block, edge);
                            pending.extend(leaves.then_some(edge.to));
                        });
                    }
                }
                _ => {}
            }
            found.push(Some(target));
        }
        found
    }

    /// How many bytes of arguments a callee may touch on the stack.
    fn argument_bytes(&self, callee: Target) -> Option<i64> {
        let component = &self.input.component;
        let of_one = |target: Option<Target>| match target? {
            Target::Procedure(id, _) if self.redirections.replacements.contains_key(&id) => Some(match component.os {
                OperatingSystem::Linux => 0,
                OperatingSystem::Windows => OF_A_WINDOWS_REPLACEMENT,
            }),
            Target::Procedure(id, _) => StackUse::of(component, id).argument_bytes,
            // The imports that are known to return once take no arguments on the stack.
            Target::Import(id) => (Returns::of_import(&component.imports[id].name) == Returns::Once).then_some(0),
            _ => None,
        };
        self.jumped_to(callee).into_iter().try_fold(0, |most: i64, target| Some(most.max(of_one(target)?)))
    }

    /// Which of `registers` are part of the result, although the old callee left them alone.
    fn results_among(
        &self,
        registers: RegisterSet,
        (changed, new): (RegisterSet, Target),
        calls: &[Call],
        signature: &dyn Fn(&Self) -> Option<Signature>,
    ) -> Result<RegisterSet> {
        let component = &self.input.component;
        let [integers, floats] = results::registers(component);
        let arguments = RegisterSet::of(component.convention().arguments) | RegisterSet::VECTORS;
        let doubtful = registers & arguments & (RegisterSet::of(&integers) | RegisterSet::of(&floats));
        // A callee that changes neither of the first result registers returns an argument, or nothing.
        let first = RegisterSet::of(&[integers[0], floats[0]]);
        let likely = if changed.intersects(first) { RegisterSet::NONE } else { first & doubtful };
        let result_size =
            if let Target::Procedure(id, _) = new { self.redirections.replacements.get(&id) } else { None };
        if doubtful.is_empty() || result_size == Some(&0) {
            return Ok(RegisterSet::NONE);
        }
        let result = signature(self).map(|it| it.result);
        if let Some(typed) = result.as_ref().and_then(|it| results::of_type(component, it.as_ref())) {
            return Ok(typed & doubtful);
        }
        // A vector is in the first register or in memory, depending on how the code was compiled.
        let doubtful = if result == Some(Some(regraft_reader::VECTOR_TYPE)) { doubtful & first } else { doubtful };
        let advice = match result {
            Some(Some(Type::Unportable(kind))) => format!("the callee returns {kind}"),
            _ => "build it with -g".to_owned(),
        };
        if result_size.is_some_and(|&size| size <= 8) {
            return Ok(likely);
        }
        let evident = self.jumped_to(new).into_iter().fold(RegisterSet::NONE, |all, target| match target {
            Some(Target::Procedure(id, _)) => all | results::evident(component, id),
            _ => all,
        });
        // The new callee has the same parameters, so it would take the argument that the old one returned.
        let may_be_result =
            |&register: &Register| likely.contains(register) || results::may_take_argument(component, new, register);
        for register in (doubtful - evident).iter().filter(may_be_result) {
            if let Some(call) = calls.iter().find(|it| results::is_used_after(component, it.caller, it.block, register))
            {
                bail!(
                    Invalid,
                    "'{}' uses {} after the call, and nothing shows whether that is a result or a value that it kept \
                     there; {advice}",
                    self.name(call.caller),
                    component.architecture.register_name(register)
                );
            }
        }
        Ok((evident & doubtful) | likely)
    }

    /// The widest vectors in the callers, and in those of theirs that may have kept one across the call too.
    fn vector_width(&mut self, calls: &[Call], kept: RegisterSet) -> Result<VectorWidth> {
        let (graph, kept) = (self.call_graph(), kept & (RegisterSet::VECTORS | RegisterSet::MASKS));
        let (component, mut width) = (&self.input.component, VectorWidth::Xmm);
        let mut pending = Vec::from_iter(calls.iter().map(|call| call.caller).filter(|_| !kept.is_empty()));
        let mut seen = FxHashSet::default();
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            let body = self.body(id);
            for &instruction in body.code_blocks().flat_map(|block| body.instructions(block)) {
                let (effects, flow) = (body.instruction(instruction).effects.get(), body.instruction(instruction).flow);
                let used = (effects.reads | effects.writes) & (RegisterSet::VECTORS | RegisterSet::MASKS);
                let original = body.original_bytes(instruction).map(|span| span.start);
                let address = original.or_else(|| body.encoding(instruction)?.address);
                let Some((source, address)) =
                    self.source().zip(address).filter(|_| !used.is_empty() && flow == Flow::Next)
                else {
                    continue;
                };
                let Some(needed) = VectorWidth::used_by(component.architecture, used, &|| source.disassemble(address))
                else {
                    let why = "may keep SVE registers across the call, which the new callee changes";
                    bail!(Invalid, "'{}' {why}", self.name(id));
                };
                width = width.max(needed);
            }
            if !(kept - Clobbers::of(component, Target::Procedure(id, 0)).certain).is_empty() {
                pending.extend(graph.callers(id));
            }
        }
        Ok(width)
    }
}
