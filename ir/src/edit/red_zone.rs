//! Keeping new pushes and calls off the data that compiled code keeps below the stack pointer.

use super::splice::{NewInstruction, growth};
use crate::{Architecture, Convention, Effects, Flow, Memory, Operation, Width};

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
