//! x86-64, decoded by iced.

mod abi;
mod accesses;
mod effects;
mod expand;
mod lengths;
mod operation;
mod patterns;
mod shapes;

pub use abi::INSTRUCTION_SET;

use iced_x86::{Code, DecoderOptions, FlowControl, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind, Register};
use regraft_ir::{Access, Address, Flow, Operation, SharedEffects, Span};

use self::lengths::Window;
use self::shapes::{Head, Shape};
use super::{Class, Decoded, Decoder};

pub struct X86Decoder<'a> {
    start: Address,
    bytes: &'a [u8],
    /// Made when it is first needed: it is large, and most instructions have a known shape.
    iced: Option<Box<(iced_x86::Decoder<'a>, Instruction)>>,
}

impl<'a> X86Decoder<'a> {
    pub fn new(start: Address, bytes: &'a [u8]) -> Self {
        Self { start, bytes, iced: None }
    }

    fn instruction(&mut self, address: Address) -> Option<&Instruction> {
        let make = || Box::new((iced_x86::Decoder::new(64, self.bytes, DecoderOptions::NONE), Instruction::default()));
        let (decoder, instruction) = &mut **self.iced.get_or_insert_with(make);
        decoder.set_position((address - self.start) as usize).ok()?;
        decoder.set_ip(address.0);
        decoder.decode_out(instruction);
        (!instruction.is_invalid()).then_some(instruction)
    }

    #[inline]
    fn window(&self, address: Address) -> Option<&'a Window> {
        self.bytes.get((address - self.start) as usize..)?.first_chunk()
    }

    #[inline(always)]
    fn remembered(&self, address: Address) -> Option<(Decoded, Shape)> {
        let window = self.window(address)?;
        let head = Head::of(window);
        head.shape().map(|shape| (shape.decode(head, window, address), shape))
    }

    #[cold]
    fn learn(&mut self, address: Address, with_effects: bool) -> Option<(Decoded, Option<SharedEffects>)> {
        let instruction = self.instruction(address)?;
        let (decoded, effects) = (summarize(instruction), with_effects.then(|| effects::of(instruction)));
        if let Some((window, (decoder, instruction))) = self.window(address).zip(self.iced.as_deref()) {
            Head::of(window).remember(instruction, &decoder.get_constant_offsets(instruction), &decoded, effects);
        }
        Some((decoded, effects))
    }
}

impl Decoder for X86Decoder<'_> {
    fn decode(&mut self, address: Address) -> Option<Decoded> {
        let direct = self.window(address).and_then(|window| lengths::direct_transfer(window, address));
        match direct.or_else(|| self.remembered(address).map(|(decoded, _)| decoded)) {
            Some(decoded) => Some(decoded),
            None => self.learn(address, false).map(|(decoded, _)| decoded),
        }
    }

    fn plain_run(&mut self, address: Address, addresses: Span, lengths: &mut [u8]) -> usize {
        let mut rest = self.bytes.get((address - self.start) as usize..).unwrap_or_default();
        for (count, length) in lengths.iter_mut().enumerate() {
            let Some(found) = rest.first_chunk().and_then(|window| lengths::plain_length(window, addresses)) else {
                return count;
            };
            (*length, rest) = (found, &rest[found.into()..]);
        }
        lengths.len()
    }

    fn decode_with_effects(&mut self, address: Address) -> Option<(Decoded, SharedEffects)> {
        match self.remembered(address).and_then(|(decoded, shape)| Some((decoded, shape.effects()?))) {
            Some(known) => Some(known),
            None => self.learn(address, true).and_then(|(decoded, effects)| Some((decoded, effects?))),
        }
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
