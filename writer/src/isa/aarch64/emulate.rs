//! Emulated calls: new code that leaves the return address of an old call, and jumps to the callee.

use regraft_ir::Target;

use super::field;
use crate::assembler::Assembler;

const BLR: u32 = 0xd63f_0000;
const LINK: u32 = 30;
const REGISTER: u32 = 31 << 5;
/// `ret` with any register. Unlike `br`, it may land wherever a call may.
const RETURN: u32 = 0xd65f_0000;

fn is_direct(word: u32) -> bool {
    word >> 26 == 0b10_0101
}

pub fn is_possible(word: u32) -> bool {
    is_direct(word) || (word & !REGISTER == BLR && word & REGISTER != LINK << 5)
}

pub fn leave_return_address(code: &mut Assembler, back: Target) {
    field::put_address(code, LINK, back);
}

pub fn indirect_call(code: &mut Assembler, word: u32, back: Target) -> Option<()> {
    (is_possible(word) && !is_direct(word)).then(|| {
        leave_return_address(code, back);
        code.word(RETURN | word & REGISTER);
    })
}
