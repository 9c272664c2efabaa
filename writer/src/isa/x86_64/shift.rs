//! How far an access lies from its operand, where no addressing mode can say that.

use iced_x86::Register::{R11, R11D, R11W, RSP};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand};
use regraft_ir::Shifted;

use super::encode;
use crate::assembler::Assembler;

/// Turns the value of the shift's register, in r11, into a number of elements. It keeps the flags.
pub fn count_elements(code: &mut Assembler, shifted: Shifted, element_bytes: u8) -> Option<()> {
    let put = |code: &mut Assembler, it: Result<Instruction, IcedError>| encode::put(code, &it.ok()?).map(drop);
    put(code, Ok(Instruction::with(Code::Pushfq)))?;
    code.shift_stack(8);
    match shifted {
        Shifted::ByBit(_) => {
            match element_bytes {
                2 => put(code, Instruction::with2(Code::Movsx_r64_rm16, R11, R11W))?,
                4 => put(code, Instruction::with2(Code::Movsxd_r64_rm32, R11, R11D))?,
                _ => {}
            }
            put(code, Instruction::with2(Code::Sar_rm64_imm8, R11, 3 + element_bytes.ilog2()))?;
        }
        Shifted::IfBackward(_) => {
            // The direction flag is bit 10 of the pushed flags. Unless it is set, the count is taken to be 1.
            put(code, Instruction::with2(Code::Test_rm8_imm8, MemoryOperand::with_base_displ(RSP, 1), 4))?;
            put(code, Instruction::with_branch(Code::Jne_rel8_64, 8))?;
            put(code, Instruction::with2(Code::Mov_r32_imm32, R11D, 1))?;
            put(code, Instruction::with1(Code::Neg_rm64, R11))?;
            put(code, Instruction::with1(Code::Inc_rm64, R11))?;
        }
    }
    put(code, Ok(Instruction::with(Code::Popfq)))?;
    code.shift_stack(-8);
    Some(())
}
