//! Whether a procedure's returns go back to where it was called from.

use crate::{Arena, BlockId, Convention, Flow, InstructionId, Memory, Operand, Operation, Procedure, RegisterSet};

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
