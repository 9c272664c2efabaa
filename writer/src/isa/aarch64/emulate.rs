//! Emulated calls: new code that leaves the return address of an old call, and jumps to the callee.

use regraft_ir::Target;

use super::{Aarch64, field, first_word};
use crate::assembler::Assembler;
use crate::isa::CallEmulation;

const BLR: u32 = 0xd63f_0000;
const LINK: u32 = 30;
const REGISTER: u32 = 31 << 5;
/// `ret` with any register. Unlike `br`, it may land wherever a call may.
const RETURN: u32 = 0xd65f_0000;

/// `blr x30` is left out, since the return address would replace its callee.
fn is_indirect(word: u32) -> bool {
    word & !REGISTER == BLR && word & REGISTER != LINK << 5
}

impl CallEmulation for Aarch64 {
    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        first_word(bytes).is_some_and(|word| word >> 26 == 0b10_0101 || is_indirect(word))
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        field::put_address(code, LINK, back);
    }

    fn emulate_indirect(&self, code: &mut Assembler, call: &[u8], _: Option<Target>, back: Target) -> Option<()> {
        let word = first_word(call).filter(|&word| is_indirect(word))?;
        self.leave_return_address(code, back);
        code.word(RETURN | word & REGISTER);
        Some(())
    }
}
