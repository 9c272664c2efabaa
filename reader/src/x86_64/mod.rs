//! x86-64, decoded by iced.

mod accesses;
mod effects;
mod expand;
mod operation;

use iced_x86::{Code, DecoderOptions, FlowControl, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind, Register};
use regraft_ir::{Access, Address, Effects, Flow, Operation};

use crate::decode::{Class, Decoded, Decoder};

pub struct X86Decoder<'a> {
    start: Address,
    decoder: iced_x86::Decoder<'a>,
    instruction: Instruction,
}

impl<'a> X86Decoder<'a> {
    pub fn new(start: Address, bytes: &'a [u8]) -> Self {
        Self {
            start,
            decoder: iced_x86::Decoder::new(64, bytes, DecoderOptions::NONE),
            instruction: Instruction::default(),
        }
    }

    #[inline]
    fn instruction(&mut self, address: Address) -> Option<&Instruction> {
        self.decoder.set_position((address - self.start) as usize).ok()?;
        self.decoder.set_ip(address.0);
        self.decoder.decode_out(&mut self.instruction);
        (!self.instruction.is_invalid()).then_some(&self.instruction)
    }
}

impl Decoder for X86Decoder<'_> {
    fn decode(&mut self, address: Address) -> Option<Decoded> {
        self.instruction(address).map(summarize)
    }

    fn decode_with_effects(&mut self, address: Address) -> Option<(Decoded, &'static Effects)> {
        self.instruction(address).map(|instruction| (summarize(instruction), effects::of(instruction)))
    }

    fn operation(&mut self, address: Address) -> Operation {
        self.instruction(address).and_then(operation::of).unwrap_or(Operation::Native)
    }

    fn expansion(&mut self, address: Address) -> Option<Vec<regraft_ir::Step>> {
        self.instruction(address).and_then(expand::of)
    }

    fn accesses(&mut self, address: Address) -> Option<Vec<Access>> {
        self.instruction(address).and_then(accesses::of)
    }

    fn disassemble(&mut self, address: Address) -> String {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_space_after_operand_separator(true);
        let mut text = String::new();
        formatter.format(self.instruction(address).unwrap_or(&Instruction::default()), &mut text);
        text
    }
}

#[inline]
fn summarize(instruction: &Instruction) -> Decoded {
    let flow = flow(instruction);
    let reference = match flow {
        Flow::Jump | Flow::Branch | Flow::Call => Some(instruction.near_branch_target()),
        _ => (instruction.memory_base() == Register::RIP).then(|| instruction.memory_displacement64()),
    };
    let class = class(instruction);
    let reference = reference.map(Address);
    Decoded { length: instruction.len() as u8, flow, class, reference, constant: constant(instruction) }
}

#[inline]
fn flow(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        FlowControl::Next if instruction.code() == Code::Hlt => Flow::Trap,
        FlowControl::Next => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::ConditionalBranch => Flow::Branch,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return => Flow::Return,
        FlowControl::Call if instruction.is_call_near() => Flow::Call,
        FlowControl::Call => Flow::SystemCall,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Interrupt if instruction.code() == Code::Int_imm8 && instruction.immediate8() == 0x80 => {
            Flow::SystemCall
        }
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
        FlowControl::XbeginXabortXend if instruction.mnemonic() == Mnemonic::Xbegin => Flow::Branch,
        FlowControl::XbeginXabortXend => Flow::Next,
    }
}

#[inline]
fn class(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    match instruction.memory_base() {
        Register::EIP => return Class::Unmovable,
        Register::RIP if instruction.mnemonic() == Lea => return Class::TakesAddress,
        _ => {}
    }
    match instruction.mnemonic() {
        Nop => Class::Filler,
        Int3 => Class::TrapFiller,
        Endbr64 => Class::BranchTarget,
        Rdgsbase | Wrgsbase | Wrfsbase | Lgs | Syscall => Class::ManagesThreads,
        _ if instruction.segment_prefix() == Register::GS => Class::ManagesThreads,
        Mov | Pop if instruction.op0_register() == Register::GS => Class::ManagesThreads,
        Call | Jmp if instruction.is_call_far_indirect() || instruction.is_jmp_far_indirect() => Class::Unlikely,
        Xbegin if instruction.code() == Code::Xbegin_rel16 => Class::Unmovable,
        // Zero bytes.
        Add if instruction.code() == Code::Add_rm8_r8
            && (instruction.memory_base(), instruction.op1_register(), instruction.len())
                == (Register::RAX, Register::AL, 2) =>
        {
            Class::Unlikely
        }
        Ret if instruction.op_count() != 0 => Class::Unlikely,
        In | Out | Insb | Insw | Insd | Outsb | Outsw | Outsd | Cli | Sti | Int1 | Retf | Iret | Iretd | Iretq
        | Enter | Xlatb | Femms | Sysenter | Sysret | Sysexit | Clts | Invd | Wbinvd | Wrmsr | Rdmsr | Sldt | Str
        | Lldt | Ltr | Verr | Verw | Lar | Lsl | Sgdt | Sidt | Lgdt | Lidt => Class::Unlikely,
        _ => Class::Ordinary,
    }
}

/// An immediate wide enough to be an address, or else an absolute displacement.
#[inline]
fn constant(instruction: &Instruction) -> Option<Address> {
    let last = instruction.op_count().checked_sub(1)?;
    match instruction.op_kind(last) {
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(Address(instruction.immediate(last)))
        }
        _ if instruction.memory_displ_size() >= 4 && instruction.memory_base() != Register::RIP => {
            Some(Address(instruction.memory_displacement64()))
        }
        _ => None,
    }
}
