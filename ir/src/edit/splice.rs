//! Putting new code in place of some of a block's instructions, with the unwind rules that it needs.

use std::ops::Range;

use crate::{
    Architecture, BlockId, Body, Cfa, Convention, Effects, Flow, FrameId, Memory, Operand, Operation, RegisterSet, Row,
    Rule, Target, Width,
};

/// An instruction that is in no body yet.
pub type NewInstruction = (Operation, Option<Target>);

/// Whether a call is made while a preserved register is changed, and its value lies where no unwind rule can say: the
/// rules of a frame with a frame pointer do not know the stack pointer. An exception would then lose that value.
pub fn hides_register(
    body: &Body,
    convention: &Convention,
    (block, position): (BlockId, usize),
    steps: &[NewInstruction],
) -> bool {
    let row = body.row(start_frame(body, block, position));
    let Some(row) = row.filter(|row| depth_of(body, row).is_none()) else { return false };
    let (mut pushed, mut changed) = (RegisterSet::NONE, RegisterSet::NONE);
    steps.iter().any(|(operation, _)| {
        let is_unsaved = |it| convention.preserved.contains(&it) && row.rule(body.architecture.column(it)).is_none();
        match *operation {
            Operation::Push(Operand::Register(register)) if is_unsaved(register) => pushed |= register,
            Operation::Pop(Operand::Register(register)) => changed -= RegisterSet::from(register),
            _ if Flow::of(operation).is_call() => return !changed.is_empty(),
            _ => changed |= Effects::of(operation, body.architecture).writes & pushed,
        }
        false
    })
}

/// How far an operation moves the stack pointer down. `None` if that is not a constant.
pub fn growth(operation: &Operation, architecture: Architecture) -> Option<i32> {
    let Convention { stack_pointer: stack, stack_slot, .. } = *architecture.convention();
    match *operation {
        Operation::Push(_) => Some(stack_slot),
        Operation::Pop(to) if to != stack.into() => Some(-stack_slot),
        _ if Flow::of(operation).ends_block() || !Effects::of(operation, architecture).writes.contains(stack) => {
            Some(0)
        }
        _ => operation.constant_sum().filter(|&(from, _)| from == stack)?.1.checked_neg()?.try_into().ok(),
    }
}

/// The size of the frame, if the unwinder finds that from the stack pointer.
pub fn frame_size(body: &Body, frame: FrameId) -> Option<i32> {
    depth_of(body, body.row(frame)?)
}

fn depth_of(body: &Body, row: &Row) -> Option<i32> {
    let stack = body.architecture.stack_pointer_column();
    if let Cfa::Offset(column, depth) = row.cfa { (column == stack).then_some(depth) } else { None }
}

/// Checks that the stack, which is `now` deep, is as the code at `to` expects. `None` is the caller.
pub fn check_arrival(body: &Body, now: Option<i32>, to: Option<Target>) -> Result<(), &'static str> {
    let (expected, rule) = match to {
        Some(Target::Block(block)) => {
            (frame_size(body, body.blocks[block].frame), "a block is reached with the stack that it expects")
        }
        // It goes on in the same frame.
        Some(Target::Procedure(_, 1..) | Target::Data(..)) => return Ok(()),
        _ => (depth_of(body, &Row::at_entry(body.architecture)), "a procedure is left with the stack as it was found"),
    };
    if now.zip(expected).is_none_or(|(now, expected)| now == expected) { Ok(()) } else { Err(rule) }
}

/// Checks that `steps` can take the place of a range of a block's instructions, and leave the stack as expected.
pub fn check_stack(
    body: &Body,
    block: BlockId,
    range: &Range<usize>,
    steps: &[NewInstruction],
) -> Result<(), &'static str> {
    let before = frame_size(body, start_frame(body, block, range.start));
    let mut now = before;
    let arrive = |now, to: Option<Target>| match to {
        Some(to) if now == before && led_to(body, block, range, to) => Ok(()),
        _ => check_arrival(body, now, to),
    };
    for (index, (operation, target)) in steps.iter().enumerate() {
        if let Some(depth) = &mut now {
            let grown = growth(operation, body.architecture).and_then(|bytes| depth.checked_add(bytes));
            *depth = grown.ok_or("the stack pointer moves by a constant")?;
        }
        if matches!(Flow::of(operation), Flow::Jump | Flow::Branch | Flow::Return) {
            arrive(now, *target)?;
        }
        if !Flow::of(operation).may_continue() {
            return if index + 1 == steps.len() { Ok(()) } else { Err("nothing follows a jump or a return") };
        }
    }
    match (body.instructions(block).get(range.end), body.blocks[block].next) {
        (Some(&following), _) => {
            let expected = frame_size(body, body.instruction(following).frame);
            let is_kept = now.zip(expected).is_none_or(|(now, expected)| now == expected);
            is_kept.then_some(()).ok_or("new code leaves the stack as the next instruction expects")
        }
        (None, Some(next)) => arrive(now, Some(next)),
        (None, None) => Ok(()),
    }
}

/// Whether the old instructions ended their block and went on to a target with the stack as they found it. That may be
/// another part of the procedure, which starts inside the frame.
fn led_to(body: &Body, block: BlockId, range: &Range<usize>, to: Target) -> bool {
    let (instructions, stack) = (body.instructions(block), body.architecture.convention().stack_pointer);
    let mut old = instructions[range.clone()].iter().map(|&id| body.instruction(id));
    let mut is_way_out = false;
    body.for_each_edge(block, |edge| is_way_out |= edge.to == to);
    is_way_out
        && range.end == instructions.len()
        && old.all(|it| it.flow.is_call() || !it.effects.writes.contains(stack))
}

/// The unwinder's view just before a position. At the end of an unfinished block, its last step must be taken.
fn start_frame(body: &Body, block: BlockId, position: usize) -> FrameId {
    if position == 0 { body.blocks[block].frame } else { body.frame_at(block, position) }
}

/// Puts `steps` in place of a range of a block's instructions. Each that transfers control splits the block.
pub fn splice(
    body: &mut Body,
    convention: &Convention,
    mut block: BlockId,
    range: Range<usize>,
    steps: &[NewInstruction],
) {
    let (mut frame, mut position) = (start_frame(body, block, range.start), range.start);
    range.clone().for_each(|_| _ = body.remove(block, range.start));
    for (index, &(operation, target)) in steps.iter().enumerate() {
        let instruction = body.make(operation, target, frame);
        body.place(block, position, instruction);
        (frame, position) = (frame_after(body, convention, frame, &operation), position + 1);
        let (flow, is_more) = (Flow::of(&operation), index + 1 < steps.len());
        if flow.ends_block() {
            let ended = block;
            if is_more || position < body.instructions(block).len() {
                (block, position) = (body.split_block(block, position), 0);
                if is_more {
                    body.blocks[block].frame = frame;
                }
            }
            body.blocks[ended].next.take_if(|_| !flow.may_continue());
        }
    }
    // The view at the end of a block that leads nowhere yet is kept on a last instruction that does nothing.
    let is_open = body.blocks[block].next.is_none() && position == body.instructions(block).len();
    if is_open && body.flow(block) == Flow::Next && body.frame_at(block, position) != frame {
        let last = body.make(Operation::Nothing, None, frame);
        body.append(block, last);
    }
}

fn frame_after(body: &mut Body, convention: &Convention, frame: FrameId, operation: &Operation) -> FrameId {
    let Some(before) = frame_size(body, frame) else { return frame };
    let Some(bytes) = growth(operation, body.architecture).filter(|&bytes| bytes != 0) else { return frame };
    let (architecture, shifted) = (body.architecture, body.shifted_frame(frame, bytes));
    let (Operation::Push(Operand::Register(register)) | Operation::Pop(Operand::Register(register))) = *operation
    else {
        return shifted;
    };
    if !convention.preserved.contains(&register) && convention.link != Some(register) {
        return shifted;
    }
    let column = architecture.column(register);
    body.changed_frame(shifted, |row| match row.rule(column) {
        None | Some(Rule::Same) if bytes > 0 => row.set(column, Some(Rule::SavedAt(-before - bytes))),
        Some(Rule::SavedAt(offset)) if bytes < 0 && offset == -before => row.set(column, None),
        _ => {}
    })
}

pub fn goes_below_stack(operation: &Operation, architecture: Architecture) -> bool {
    Flow::of(operation).is_call() || growth(operation, architecture).is_some_and(|bytes| bytes > 0)
}

/// Moves the stack pointer past the red zone around each run of steps that goes below it. `None` if such a run names
/// the stack pointer, jumps, or does not pop what it pushes.
pub fn step_over_red_zone(
    steps: &[NewInstruction],
    architecture: Architecture,
    convention: &Convention,
) -> Option<Vec<NewInstruction>> {
    let (stack, size) = (convention.stack_pointer, i64::from(convention.red_zone));
    let move_stack =
        |bytes| (Operation::AddressOf { width: Width::W64, to: stack, of: Memory::at(stack, bytes) }, None);
    let (mut all, mut depth) = (Vec::new(), 0);
    for step @ (operation, _) in steps {
        if depth == 0 && !goes_below_stack(operation, architecture) {
            all.push(*step);
            continue;
        }
        let (flow, grown) = (Flow::of(operation), growth(operation, architecture)?);
        let names_stack = match *operation {
            Operation::Push(operand) | Operation::Pop(operand) | Operation::IndirectCall(operand) => {
                operand.registers().contains(stack)
            }
            _ => grown == 0 && !flow.is_call() && Effects::of(operation, architecture).reads.contains(stack),
        };
        if names_stack || !(flow.is_call() || matches!(flow, Flow::Next | Flow::SystemCall)) {
            return None;
        }
        all.extend((depth == 0).then(|| move_stack(-size)));
        all.push(*step);
        depth = grown.checked_add(depth).filter(|&depth| depth >= 0)?;
        all.extend((depth == 0).then(|| move_stack(size)));
    }
    (depth == 0).then_some(all)
}
