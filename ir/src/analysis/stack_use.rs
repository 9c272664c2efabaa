//! What a procedure does with the stack above its frame and below it.
//!
//! The stack pointer and the frame pointer are followed from the entry. Where that fails, the unwind rules help out.
//! Aligning the stack and `alloca` count as nothing: compilers reach no argument across either.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Access, Arena, Base, BlockId, Cfa, Component, Convention, Flow, InstructionId, Memory, Operand, Operation,
    Procedure, ProcedureId, Register, RegisterSet,
};

/// In a deeper frame, AArch64 compilers reach arguments through the address of something else.
const REACH_OF_A_PAIR: i64 = 504;

pub struct StackUse {
    /// How many bytes of arguments its own instructions touch. `None` if it takes their address.
    pub argument_bytes: Option<i64>,
    /// Whether its compiled code may keep something below the stack pointer.
    pub uses_red_zone: bool,
    /// The size of its frame at each call, where that is known. The call's arguments are in there.
    pub frame_sizes: FxHashMap<InstructionId, i64>,
}

/// How far each pointer is below the first argument on the stack.
#[derive(Clone, Copy, Default)]
struct Depths {
    stack: Option<i64>,
    frame: Option<i64>,
    /// The stack pointer has moved by an unknown amount too.
    is_inexact: bool,
}

struct Walk<'a> {
    component: &'a Component,
    procedure: &'a Procedure,
    /// The size of the return address, if a call pushes it.
    pushed: i64,
    found: StackUse,
    has_calls: bool,
    /// Some of its uses of the stack cannot be followed.
    has_hidden_uses: bool,
}

impl StackUse {
    pub fn of(component: &Component, id: ProcedureId) -> Self {
        let (procedure, body) = (&component.procedures[id], component.procedures[id].body());
        let pushed = component.convention().return_address_bytes().into();
        let found = Self { argument_bytes: Some(0), uses_red_zone: false, frame_sizes: FxHashMap::default() };
        let mut walk = Walk { component, procedure, pushed, found, has_calls: false, has_hidden_uses: false };
        let start = |(index, &block): (usize, &BlockId)| {
            let is_called = index == 0 && body.row(body.blocks[block].frame).is_none();
            (block, Depths { stack: is_called.then_some(pushed), ..Depths::default() })
        };
        let (mut pending, mut seen) =
            (Vec::from_iter(body.entries.iter().enumerate().rev().map(start)), FxHashSet::default());
        while let Some((block, mut depths)) = pending.pop() {
            if seen.insert(block) && body.blocks[block].is_code() {
                for &id in body.instructions(block) {
                    let before = (walk.found.uses_red_zone, walk.has_hidden_uses, walk.has_calls);
                    walk.step(id, &mut depths);
                    if !body.is_compiled(id) {
                        (walk.found.uses_red_zone, walk.has_hidden_uses, walk.has_calls) = before;
                    }
                }
                body.for_each_edge(block, |edge| pending.extend(edge.to.block().map(|to| (to, depths))));
                if body.jumps_anywhere(block) {
                    pending.extend(body.entries.iter().map(|&label| (label, depths)));
                }
            }
        }
        walk.found.uses_red_zone |= walk.has_hidden_uses && !walk.has_calls;
        walk.found
    }
}

/// The register that an operation sets, the one that it starts from, and the constant that it adds.
fn sum(operation: Operation) -> Option<(Register, Register, i64)> {
    use Operand::Register as In;
    match operation {
        Operation::Move { to: In(to), from: In(from), .. } => Some((to, from, 0)),
        Operation::AddressOf { to, of: Memory { base: Base::Register(from), displacement, .. }, .. } => {
            Some((to, from, displacement))
        }
        Operation::Binary { to: In(to), .. } => operation.constant_sum().map(|(from, added)| (to, from, added)),
        _ => None,
    }
}

impl Walk<'_> {
    fn accesses(&self, id: InstructionId, operation: Operation) -> Vec<(Memory, i64)> {
        let source = self.component.procedures.values().first().and_then(Procedure::source);
        let body = self.procedure.body();
        let address = body.original_bytes(id).map(|span| span.start).or_else(|| body.encoding(id)?.address);
        let of_access = |access: Access| (access.memory, access.bytes.into());
        match source.zip(address).filter(|_| operation == Operation::Native) {
            Some((source, address)) => source.accesses(address).into_iter().flatten().map(of_access).collect(),
            None => Vec::from_iter(operation.accessed_memory().map(|memory| (memory, 8))),
        }
    }

    fn step(&mut self, id: InstructionId, depths: &mut Depths) {
        let (body, convention) = (self.procedure.body(), self.component.convention());
        let (stack, frame, instruction) = (convention.stack_pointer, convention.frame_pointer, body.instruction(id));
        if let Some(Cfa::Offset(column, depth)) = body.row(instruction.frame).map(|row| row.cfa) {
            if column == body.architecture.column(stack) && (depths.stack.is_none() || depths.is_inexact) {
                (depths.stack, depths.is_inexact) = (Some(depth.into()), false);
            } else if column == body.architecture.column(frame) {
                depths.frame.get_or_insert(depth.into());
            }
        }
        let (effects, before) = (instruction.effects.get(), *depths);
        if instruction.flow.is_call() {
            self.has_calls = true;
            self.found.frame_sizes.extend(before.stack.map(|depth| (id, (depth - self.pushed).max(0))));
        }
        if !(effects.reads | effects.writes).intersects(crate::RegisterSet::of(&[stack, frame])) {
            return;
        }
        let operation = self.procedure.operation(id);
        let (accesses, sum) = (self.accesses(id, operation), sum(operation));
        let moves_stack = effects.writes.contains(stack);
        for (register, depth) in [(stack, before.stack), (frame, before.frame)] {
            if !effects.reads.contains(register) || (register == frame && depth.is_none()) {
                continue;
            }
            let own = Vec::from_iter(accesses.iter().filter(|(memory, _)| memory.base == Base::Register(register)));
            let Some(depth) = depth else {
                (self.found.argument_bytes, self.has_hidden_uses) = (None, true);
                continue;
            };
            for &&(memory, bytes) in &own {
                let start = memory.displacement.saturating_sub(depth);
                let is_below = before.stack.is_none_or(|stack| start < -stack) && !moves_stack;
                self.found.uses_red_zone |= is_below;
                self.found.argument_bytes = self.found.argument_bytes.map(|most| most.max(start.saturating_add(bytes)));
                if memory.index.is_some() {
                    self.take_address(start, depth);
                }
            }
            if own.is_empty() && !moves_stack && sum.is_none_or(|(to, from, _)| (to, from) != (frame, stack)) {
                let start = sum.map_or(0, |(.., added)| added).saturating_sub(depth);
                self.found.uses_red_zone |= before.stack.is_none_or(|stack| start < -stack);
                self.take_address(start, depth);
            }
        }

        let summed = sum.and_then(|(_, from, added)| {
            let from = [(stack, before.stack), (frame, before.frame)].into_iter().find(|it| it.0 == from)?;
            from.1?.checked_sub(added)
        });
        if effects.writes.contains(frame) {
            depths.frame = summed;
        }
        if moves_stack && !instruction.flow.is_call() {
            let slot = i64::from(convention.stack_slot);
            let stored_below = accesses.iter().find(|(it, _)| it.base == Base::Register(stack) && it.displacement < 0);
            let growth = match operation {
                Operation::Push(_) => Some(slot),
                Operation::Pop(_) => Some(-slot),
                _ => stored_below.map(|(memory, _)| -memory.displacement),
            };
            let after = summed.or_else(|| before.stack?.checked_add(growth?));
            depths.is_inexact |= after.is_none();
            depths.stack = after.or(before.stack);
        }
    }

    /// `start` is from the first argument, and was found from a pointer that is `depth` below that.
    fn take_address(&mut self, start: i64, depth: i64) {
        self.has_hidden_uses = true;
        if start >= -self.pushed || (self.pushed == 0 && depth > REACH_OF_A_PAIR) {
            self.found.argument_bytes = None;
        }
    }
}

/// How many bytes the stack pointer is below its value at the entry, unless a frame pointer keeps track of that.
type Depth = Option<i64>;

/// False if it visibly switches stacks, drops a frame or replaces its return address, as coroutines and retpolines do.
pub fn returns_to_caller(procedure: &Procedure) -> bool {
    let body = procedure.body();
    let convention = body.architecture.convention();
    let watched = RegisterSet::of(convention.link.as_slice()) | convention.stack_pointer;
    let mut depths = Arena::<BlockId, Option<Depth>>::filled(body.blocks.len(), None);
    // Other entries are those of a function's cold part, whose frame is made elsewhere.
    let mut pending: Vec<(BlockId, Depth)> = body.entries.iter().skip(1).map(|&block| (block, None)).collect();
    pending.extend(body.entries.first().map(|&block| (block, Some(0))));
    while let Some((block, mut depth)) = pending.pop() {
        match (depths[block], depth) {
            (Some(Some(before)), Some(now)) if before != now => return false,
            (Some(_), _) => continue,
            (None, _) => depths[block] = Some(depth),
        }
        for &id in body.instructions(block) {
            let instruction = body.instruction(id);
            let effects = instruction.effects.get();
            if instruction.flow == Flow::Return {
                let is_usual = convention.link.is_none_or(|link| effects.reads.contains(link));
                if !is_usual || depth.is_some_and(|depth| depth != 0) {
                    return false;
                }
            } else if !instruction.flow.is_call()
                && (effects.writes.intersects(watched) || (effects.writes_memory && effects.reads.intersects(watched)))
            {
                let Some(after) = step(procedure, id, convention, depth) else { return false };
                depth = after;
            }
        }
        body.for_each_edge(block, |edge| pending.extend(edge.to.block().map(|to| (to, depth))));
    }
    true
}

/// The depth after an instruction, or `None` if that tampers with the way back.
fn step(procedure: &Procedure, id: InstructionId, convention: &Convention, depth: Depth) -> Option<Depth> {
    let effects = procedure.body().instruction(id).effects.get();
    let (stack, slot) = (convention.stack_pointer, i64::from(convention.stack_slot));
    let deeper = |bytes: i64| Some(depth.map(|depth| depth.wrapping_add(bytes)));
    if convention.link.is_some_and(|link| {
        effects.writes.contains(link) && !effects.reads.contains(link) && !effects.reads.contains(stack)
    }) {
        return None;
    }
    match procedure.operation(id) {
        Operation::Push(_) | Operation::Link if convention.link.is_none() => deeper(slot),
        Operation::Pop(to) if convention.link.is_none() && to != stack.into() => deeper(-slot),
        Operation::Move { to: Operand::Memory(to), .. }
            if convention.link.is_none() && Some(to) == depth.map(|depth| Memory::at(stack, depth)) =>
        {
            None
        }
        _ if !effects.writes.contains(stack) => Some(depth),
        sum if let Some((_, added)) = sum.constant_sum().filter(|it| it.0 == stack) => deeper(added.wrapping_neg()),
        Operation::Binary { left, .. } if left == stack.into() => Some(None),
        Operation::Native => Some(None),
        _ => (effects.reads == convention.frame_pointer.into() && !effects.reads_memory).then_some(None),
    }
}
