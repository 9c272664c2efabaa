//! Copying lifted instructions that refer to something, and emulating calls.

use iced_x86::{Code, ConstantOffsets, Decoder, DecoderOptions, Instruction, MemoryOperand, OpKind, Register as X86};
use regraft_ir::{Architecture, Flow, JumpTable, RegisterSet, Target, Width};

use super::encode::{put, register};
use super::probe::rip_relative;
use super::{ADDED, relative};
use crate::assembler::Assembler;
use crate::isa::{CallEmulation, Lifted};

fn decode(bytes: &[u8]) -> (Instruction, ConstantOffsets) {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let instruction = decoder.decode();
    (instruction, decoder.get_constant_offsets(&instruction))
}

pub fn operand(code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
    let back = match *bytes {
        // The commonest by far: `lea` and `mov` with a REX prefix, whose displacement is last.
        [0x40..=0x4f, 0x89 | 0x8b | 0x8d, mode, _, _, _, _] if mode & 0xc7 == 0x05 => 4,
        _ => {
            let (instruction, offsets) = decode(bytes);
            (instruction.memory_base() == X86::RIP).then(|| bytes.len() - offsets.displacement_offset())?
        }
    };
    code.put(bytes);
    code.field(back, relative(back - 4), target);
    Some(())
}

/// Copies an instruction whose last operand is the whole address of `target`, in a file that is loaded low.
pub fn immediate(code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
    let (_, offsets) = decode(bytes);
    let size = Some(offsets.immediate_size()).filter(|&size| size >= 4)?;
    code.put(&bytes[..offsets.immediate_offset()]);
    code.put(&[0; 8][..size]);
    code.field(size, ADDED, target);
    Some(())
}

/// The load keeps its registers, and only its displacement changes, by the distance between the two tables. So the
/// copy's entries have the old base, and no register changes its value but the one that is jumped to.
pub fn table(code: &mut Assembler, lifted: Lifted<'_>, flow: Flow, table: &JumpTable) -> Option<()> {
    let Lifted { bytes, target, live } = lifted;
    let (mut instruction, _) = decode(bytes);
    if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        code.put(bytes);
        return Some(());
    }
    let load = |code: &mut Assembler, mut instruction: Instruction| {
        instruction.set_memory_displ_size(8);
        let displacement = put(code, &instruction)?;
        code.field(displacement?, ADDED, target);
        Some(())
    };
    let Some((anchor, _)) = table.anchor else { return load(code, instruction) };

    if flow == Flow::IndirectJump {
        let convention = Architecture::X86_64.convention();
        let needed = live() | RegisterSet::of(convention.preserved) | anchor;
        let Some(scratch) = Architecture::X86_64.general_registers().find(|&register| !needed.contains(register))
        else {
            // The reader kept the labels for this case.
            code.put(bytes);
            return Some(());
        };
        instruction.set_code(Code::Mov_r64_rm64);
        instruction.set_op0_kind(OpKind::Register);
        instruction.set_op0_register(register(scratch, Width::W64)?);
        instruction.set_op1_kind(OpKind::Memory);
    }
    let destination = instruction.op0_register();
    load(code, instruction)?;
    let sum = MemoryOperand::with_base_index(register(anchor, Width::W64)?, destination);
    put(code, &Instruction::with2(Code::Lea_r64_m, destination, sum).ok()?)?;
    if flow == Flow::IndirectJump {
        let mut jump = Instruction::with1(Code::Jmp_rm64, destination).ok()?;
        // `notrack`.
        jump.set_segment_prefix(instruction.segment_prefix());
        put(code, &jump)?;
    }
    Some(())
}

impl CallEmulation for super::X86 {
    /// An operand below the stack pointer would be overwritten before it is read. A call that extends a split stack
    /// has a byte more, to which it must return.
    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        let (call, _) = decode(bytes);
        let is_below_stack = call.memory_base() == X86::RSP && (call.memory_displacement64() as i64) < 0;
        matches!(call.code(), Code::Call_rel32_64 | Code::Call_rm64) && !is_below_stack && call.len() == bytes.len()
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        code.put(&[0x48, 0x89, 0x44, 0x24, 0xf0]); // mov [rsp - 16], rax
        rip_relative(code, &[0x48, 0x8d, 0x05], back, &[]); // lea rax, [rip + back]
        code.put(&[0x50, 0x48, 0x8b, 0x44, 0x24, 0xf8]); // push rax; mov rax, [rsp - 8]
    }

    fn emulate_indirect(&self, code: &mut Assembler, call: &[u8], slot: Option<Target>, back: Target) -> Option<()> {
        let mut jump = Some(decode(call).0).filter(|_| self.can_emulate_call(call))?;
        jump.set_code(Code::Jmp_rm64);
        if jump.memory_base() == X86::RSP {
            jump.set_memory_displacement64(jump.memory_displacement64() + 8);
            jump.set_memory_displ_size(8);
        }
        self.leave_return_address(code, back);
        let displacement = put(code, &jump)?;
        if jump.memory_base() == X86::RIP {
            code.field(displacement?, relative(0), slot?);
        }
        Some(())
    }
}
