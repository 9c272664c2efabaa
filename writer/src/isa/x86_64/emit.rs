//! The instructions that inline probes share. A large program has a million probes, too many for the general encoder.

use regraft_ir::{ProcedureId, Target};

use super::relative;
use crate::assembler::Assembler;

/// Appends an instruction whose memory operand is `[rip + target]`. `head` is all that precedes the displacement.
#[inline]
pub fn rip_relative(code: &mut Assembler, head: &[u8], target: Target, immediate: &[u8]) {
    code.put(head);
    code.put(&[0; 4]);
    code.field(4, relative(immediate.len()), target);
    code.put(immediate);
}

#[inline]
pub fn call(code: &mut Assembler, callee: ProcedureId) {
    rip_relative(code, &[0xe8], Target::Procedure(callee, 0), &[]);
}

/// `je` and `jne` over the [`call`] that follows.
pub const SKIP_CALL_IF_EQUAL: [u8; 2] = [0x74, 5];
pub const SKIP_CALL_UNLESS_EQUAL: [u8; 2] = [0x75, 5];

/// Puts `push` and `pop` of a register around `inner`.
#[inline]
pub fn saving<T>(code: &mut Assembler, register: u8, inner: impl FnOnce(&mut Assembler) -> T) -> T {
    let transfer = |code: &mut Assembler, opcode: u8, shift| {
        code.put(&[0x41, opcode | register & 7][usize::from(register < 8)..]);
        code.shift_stack(shift);
    };
    transfer(code, 0x50, 8);
    let result = inner(code);
    transfer(code, 0x58, -8);
    result
}
