//! Procedures that stand between the program and code that knows nothing of it, built as IR.

mod frame;
mod stubs;
mod vectors;
pub mod windows;

use regraft_ir::{Architecture, Body, Memory, Operation, RegisterSet, Target};

use frame::Frame;
pub use stubs::{Recovery, SAVED_ARGUMENTS, library_probe, panic, probe, replacement};
pub use vectors::VectorUse;

/// How many words of arguments on the stack a go-between passes on.
const STACK_ARGUMENTS: i64 = 16;

/// Calls `callee` with its own arguments, and keeps some general and vector registers from it.
pub fn preserving(architecture: Architecture, kept: RegisterSet, callee: Target) -> Body {
    let convention = architecture.convention();
    let [_, spare] = crate::lower::probe::temporaries(architecture);
    let mut frame = Frame::new(architecture);
    frame.open(
        (kept & RegisterSet::GENERAL) | spare,
        0,
        VectorUse::Low(kept & RegisterSet::VECTORS),
        8 * STACK_ARGUMENTS,
    );
    for offset in (0..STACK_ARGUMENTS).map(|index| 8 * index) {
        let argument = frame.stack_argument(offset);
        frame.code.copy(spare, argument);
        frame.code.copy(Memory::at(convention.stack_pointer, offset), spare);
    }
    frame.save_vectors();
    frame.code.emit(Operation::Call, Some(callee));
    frame.restore_vectors();
    frame.restore_registers();
    frame.close();
    frame.code.emit(Operation::Return, None);
    frame.code.finish()
}
