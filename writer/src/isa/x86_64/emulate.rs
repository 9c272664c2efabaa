//! Emulated calls: new code that leaves the return address of an old call, and jumps to the callee.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use regraft_ir::Target;

use super::emit::rip_relative;
use super::encode::put;
use super::relative;
use crate::assembler::Assembler;

fn decode(bytes: &[u8]) -> Instruction {
    Decoder::new(64, bytes, DecoderOptions::NONE).decode()
}

/// An operand below the stack pointer would be overwritten before it is read. A call that extends a split stack
/// has a byte more, to which it must return.
pub fn is_possible(bytes: &[u8]) -> bool {
    let call = decode(bytes);
    let is_below_stack = call.memory_base() == Register::RSP && (call.memory_displacement64() as i64) < 0;
    matches!(call.code(), Code::Call_rel32_64 | Code::Call_rm64) && !is_below_stack && call.len() == bytes.len()
}

pub fn leave_return_address(code: &mut Assembler, back: Target) {
    code.put(&[0x48, 0x89, 0x44, 0x24, 0xf0]); // mov [rsp - 16], rax
    rip_relative(code, &[0x48, 0x8d, 0x05], back, &[]); // lea rax, [rip + back]
    code.put(&[0x50, 0x48, 0x8b, 0x44, 0x24, 0xf8]); // push rax; mov rax, [rsp - 8]
}

pub fn indirect_call(code: &mut Assembler, bytes: &[u8], operand: Option<Target>, back: Target) -> Option<()> {
    let mut jump = Some(decode(bytes)).filter(|_| is_possible(bytes))?;
    jump.set_code(Code::Jmp_rm64);
    if jump.memory_base() == Register::RSP {
        jump.set_memory_displacement64(jump.memory_displacement64() + 8);
        jump.set_memory_displ_size(8);
    }
    leave_return_address(code, back);
    let displacement = put(code, &jump)?;
    if jump.memory_base() == Register::RIP {
        code.field(displacement?, relative(0), operand?);
    }
    Some(())
}
