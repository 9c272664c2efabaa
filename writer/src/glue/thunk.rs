//! A thunk that keeps registers from a callee, for callers that count on more than the convention promises.

use regraft_ir::BinaryOperator::{Add, Subtract};
use regraft_ir::Condition::NotEqual;
use regraft_ir::{Architecture, Body, Memory, Operation, Register, RegisterSet, Target};

use super::{Frame, VectorUse, VectorWidth};

/// Calls `callee` with its own arguments, of which `stack_bytes` are on the stack, and keeps some registers from it.
pub fn preserving(
    architecture: Architecture,
    (kept, width): (RegisterSet, VectorWidth),
    callee: Target,
    stack_bytes: i64,
) -> Body {
    let convention = architecture.convention();
    let [_, spare] = crate::isa::machine(architecture).constants().temporaries;
    let mut preserved = convention.preserved.iter().copied().filter(|&register| register != convention.frame_pointer);
    let copying = [(); 2].map(|()| preserved.next().expect("each convention preserves several"));
    let saved = (kept & RegisterSet::GENERAL) | spare | RegisterSet::of(if stack_bytes > 0 { &copying } else { &[] });
    let vectors = if width == VectorWidth::Xmm {
        VectorUse::Low(kept & RegisterSet::VECTORS)
    } else {
        VectorUse::Wide(kept, width)
    };
    let mut frame = Frame::new(architecture, saved, vectors, 0);
    frame.open();
    if stack_bytes > 0 {
        push_arguments(&mut frame, (stack_bytes + 15) & !15, copying, spare);
    }
    frame.code.emit(Operation::Call, Some(callee));
    if stack_bytes > 0 {
        frame.set_stack_pointer();
    }
    frame.transfer_vectors(false);
    frame.restore_registers();
    frame.close();
    frame.code.emit(Operation::Return, None);
    frame.code.finish()
}

/// It goes downward, so it skips no guard page, and leaves the stack aligned for any vector.
fn push_arguments(frame: &mut Frame, bytes: i64, [rest, from]: [Register; 2], spare: Register) {
    let (first, stack, code) = (i64::from(frame.link_size()), frame.convention.stack_pointer, &mut frame.code);
    code.offset(stack, stack, -(-bytes).rem_euclid(64));
    code.copy(rest, bytes);
    let again = code.here();
    code.offset(stack, stack, -16);
    code.update(rest, Subtract, 16);
    code.copy(from, frame.convention.frame_pointer);
    code.update(from, Add, rest);
    for offset in [8, 0] {
        code.copy(spare, Memory::at(from, first + offset));
        code.copy(Memory::at(stack, offset), spare);
    }
    code.jump_if(rest, NotEqual, 0, again);
}
