//! Emulated calls: new code that leaves the return address of an old call, and jumps to the callee.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use regraft_ir::Target;

use super::emit::rip_relative;
use super::encode::put;
use super::{X86, relative};
use crate::assembler::Assembler;
use crate::isa::CallEmulation;

fn decode(bytes: &[u8]) -> Instruction {
    Decoder::new(64, bytes, DecoderOptions::NONE).decode()
}

impl CallEmulation for X86 {
    /// An operand below the stack pointer would be overwritten before it is read. A call that extends a split stack
    /// has a byte more, to which it must return.
    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        let call = decode(bytes);
        let is_below_stack = call.memory_base() == Register::RSP && (call.memory_displacement64() as i64) < 0;
        matches!(call.code(), Code::Call_rel32_64 | Code::Call_rm64) && !is_below_stack && call.len() == bytes.len()
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        code.put(&[0x48, 0x89, 0x44, 0x24, 0xf0]); // mov [rsp - 16], rax
        rip_relative(code, &[0x48, 0x8d, 0x05], back, &[]); // lea rax, [rip + back]
        code.put(&[0x50, 0x48, 0x8b, 0x44, 0x24, 0xf8]); // push rax; mov rax, [rsp - 8]
    }

    fn emulate_indirect(&self, code: &mut Assembler, call: &[u8], slot: Option<Target>, back: Target) -> Option<()> {
        let mut jump = Some(decode(call)).filter(|_| self.can_emulate_call(call))?;
        jump.set_code(Code::Jmp_rm64);
        if jump.memory_base() == Register::RSP {
            jump.set_memory_displacement64(jump.memory_displacement64() + 8);
            jump.set_memory_displ_size(8);
        }
        self.leave_return_address(code, back);
        let displacement = put(code, &jump)?;
        if jump.memory_base() == Register::RIP {
            code.field(displacement?, relative(0), slot?);
        }
        Some(())
    }
}
