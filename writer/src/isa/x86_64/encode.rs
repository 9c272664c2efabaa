//! Neutral operations as x86-64 instructions. `None` means that there is no exact encoding.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register as X86};
use regraft_ir::{
    Base, BinaryOperator, Comparison, Extension, Fence, Flags, Index, Memory, Operand, Operation, Register,
    RegisterSet, Shift, Target, UnaryOperator, Width,
};

use super::branch::condition_number;
use super::relative;
use super::scalar::is_vector;
use crate::assembler::Assembler;

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RSP: Register = Register::general(4);

/// An instruction's codes, by width.
type Codes = [Code; 4];

macro_rules! codes {
    ($($code:ident)*) => { [$(Code::$code),*] };
}

/// The codes of a two-operand instruction: with 8 bits from a register, from memory and from an immediate, and with 16
/// from a full and a short immediate. iced lists the wider forms of each but the third right after it.
type Family = [Code; 5];

const MOV: Family = codes![Mov_rm8_r8 Mov_r8_rm8 Mov_rm8_imm8 Mov_rm16_imm16 INVALID];
const TEST: Family = codes![Test_rm8_r8 INVALID Test_rm8_imm8 Test_rm16_imm16 INVALID];
const ADD: Family = codes![Add_rm8_r8 Add_r8_rm8 Add_rm8_imm8 Add_rm16_imm16 Add_rm16_imm8];
const ADC: Family = codes![Adc_rm8_r8 Adc_r8_rm8 Adc_rm8_imm8 Adc_rm16_imm16 Adc_rm16_imm8];
const SUB: Family = codes![Sub_rm8_r8 Sub_r8_rm8 Sub_rm8_imm8 Sub_rm16_imm16 Sub_rm16_imm8];
const SBB: Family = codes![Sbb_rm8_r8 Sbb_r8_rm8 Sbb_rm8_imm8 Sbb_rm16_imm16 Sbb_rm16_imm8];
const AND: Family = codes![And_rm8_r8 And_r8_rm8 And_rm8_imm8 And_rm16_imm16 And_rm16_imm8];
const OR: Family = codes![Or_rm8_r8 Or_r8_rm8 Or_rm8_imm8 Or_rm16_imm16 Or_rm16_imm8];
const XOR: Family = codes![Xor_rm8_r8 Xor_r8_rm8 Xor_rm8_imm8 Xor_rm16_imm16 Xor_rm16_imm8];
const CMP: Family = codes![Cmp_rm8_r8 Cmp_r8_rm8 Cmp_rm8_imm8 Cmp_rm16_imm16 Cmp_rm16_imm8];

pub fn register(register: Register, width: Width) -> Option<X86> {
    let number =
        Some(u32::from(register.number())).filter(|&number| RegisterSet::GENERAL.contains(register) && number < 16)?;
    Some(match width {
        // `ah` and its kin come between `bl` and `spl`.
        Width::W8 => X86::AL + number + if number < 4 { 0u32 } else { 4 },
        Width::W16 => X86::AX + number,
        Width::W32 => X86::EAX + number,
        Width::W64 => X86::RAX + number,
    })
}

/// Appends an instruction, and says how far before its end its displacement starts, if it has one.
pub fn put(code: &mut Assembler, instruction: &Instruction) -> Option<Option<usize>> {
    let mut encoder = Encoder::new(64);
    let length = encoder.encode(instruction, 0).ok()?;
    let offsets = encoder.get_constant_offsets();
    code.put(&encoder.take_buffer());
    Some(offsets.has_displacement().then(|| length - offsets.displacement_offset()))
}

/// An operand as an instruction takes it.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Sized(Operand, Width),
    Immediate(OpKind, i64),
}

use Part::Sized;

pub(super) struct Writer<'a> {
    pub code: &'a mut Assembler,
    pub target: Option<Target>,
}

impl Writer<'_> {
    pub fn operation(&mut self, operation: &Operation) -> Option<()> {
        use Operand::Immediate;
        use Width::{W8, W64};
        match *operation {
            Operation::Nothing => self.emit(Code::Nopd, &[]),
            Operation::BranchTarget => self.emit(Code::Endbr64, &[]),
            Operation::Move { width, to, from } if is_vector(to) || is_vector(from) => self.move_float(width, to, from),
            Operation::Float { operator, width, to, operands } => self.float(operator, width, to, operands),
            Operation::FloatCompare { width, left, right } => self.compare_floats(width, left, right),
            // Only a load may pass an earlier store.
            Operation::Fence(fence) => self.emit(if fence == Fence::All { Code::Mfence } else { Code::Nopd }, &[]),
            Operation::CompareExchange { width, old: RAX, memory, expected: RAX, new } => {
                self.code.put(&[super::LOCK]);
                let codes = codes![Cmpxchg_rm8_r8 Cmpxchg_rm16_r16 Cmpxchg_rm32_r32 Cmpxchg_rm64_r64];
                self.sized(codes, width, &[memory.into(), new.into()])?;
                self.extend(width.max(Width::W32), RAX, RAX.into(), Extension::zero(width))
            }
            Operation::Unary { operator: UnaryOperator::HighestBit, width, to, from, flags: Flags::Clobber } => {
                self.sized(codes![INVALID INVALID Bsr_r32_rm32 Bsr_r64_rm64], width, &[to, from])
            }
            Operation::Move { width, to, from } => self.copy(width, to, from),
            Operation::Extend { width, to, from, extension } => self.extend(width, to, from, extension),
            Operation::AddressOf { width, to, of } if of.base != Base::Thread => {
                self.sized(codes![INVALID Lea_r16_m Lea_r32_m Lea_r64_m], width, &[to.into(), of.into()])
            }
            Operation::Binary { operator, width, to, left, right, flags } => {
                self.binary(operator, width, [to, left, right], flags)
            }
            Operation::Unary { operator, width, to, from, flags } => {
                let codes = match (operator, flags) {
                    (UnaryOperator::Negate, Flags::Set | Flags::Clobber) => codes![Neg_rm8 Neg_rm16 Neg_rm32 Neg_rm64],
                    (UnaryOperator::Not, Flags::Keep | Flags::Clobber) => codes![Not_rm8 Not_rm16 Not_rm32 Not_rm64],
                    (UnaryOperator::ReverseBytes, Flags::Keep | Flags::Clobber) => {
                        codes![INVALID INVALID Bswap_r32 Bswap_r64]
                    }
                    _ => return None,
                };
                self.start_from(width, to, from)?;
                self.sized(codes, width, &[to])
            }
            Operation::Compare { comparison: Comparison::Subtract, width, left, right } => {
                self.family(&CMP, width, left, right)
            }
            Operation::Compare { comparison: Comparison::And, width, left, right } => {
                self.family(&TEST, width, left, right)
            }
            Operation::Select { condition, width: W8, to, then: Immediate(1), otherwise: Immediate(0) } => {
                self.emit(nth(Code::Seto_rm8, condition_number(condition).into())?, &[Sized(to, W8)])
            }
            Operation::Select { condition, width, to, then, otherwise } if width != W8 => {
                let (condition, then, otherwise) =
                    if to == then { (condition.negated(), otherwise, then) } else { (condition, then, otherwise) };
                self.start_beside(width, to, otherwise, then)?;
                let code =
                    nth(Code::Cmovo_r16_rm16, 3 * usize::from(condition_number(condition)) + width as usize - 1)?;
                self.emit(code, &[Sized(to, width), Sized(then, width)])
            }
            Operation::Push(Immediate(value)) => {
                let value = i32::try_from(value).ok()?;
                self.emit(Code::Pushq_imm32, &[Part::Immediate(OpKind::Immediate32to64, value.into())])
            }
            Operation::Push(from @ Operand::Register(_)) => self.emit(Code::Push_r64, &[Sized(from, W64)]),
            Operation::Push(from) => self.emit(Code::Push_rm64, &[Sized(from, W64)]),
            Operation::Pop(to @ Operand::Register(_)) => self.emit(Code::Pop_r64, &[Sized(to, W64)]),
            Operation::Pop(to) => self.emit(Code::Pop_rm64, &[Sized(to, W64)]),
            Operation::Exchange { register, memory } => {
                self.emit(Code::Xchg_rm64_r64, &[Sized(memory.into(), W64), Sized(register.into(), W64)])
            }
            // The ABI has a thread's control block start with its own address.
            Operation::ThreadIdentity(to) => {
                self.copy(W64, to.into(), Memory { base: Base::Thread, index: None, displacement: 0 }.into())
            }
            Operation::Link => {
                self.operation(&Operation::Push(RAX.into()))?;
                self.code.shift_stack(8);
                self.operation(&Operation::AddressOf { width: W64, to: RAX, of: Memory::TARGET })?;
                self.operation(&Operation::Exchange { register: RAX, memory: Memory::at(RSP, 0) })
            }
            Operation::IndirectJump(to) => self.emit(Code::Jmp_rm64, &[Sized(to, W64)]),
            Operation::IndirectCall(to) => self.emit(Code::Call_rm64, &[Sized(to, W64)]),
            Operation::Return => self.emit(Code::Retnq, &[]),
            Operation::SystemCall => self.emit(Code::Syscall, &[]),
            Operation::Trap => self.emit(Code::Ud2, &[]),
            _ => None,
        }
    }

    fn copy(&mut self, width: Width, to: Operand, from: Operand) -> Option<()> {
        match (to, from, width) {
            (Operand::Register(_), Operand::Immediate(value), Width::W32 | Width::W64)
                if width == Width::W32 || u32::try_from(value).is_ok() =>
            {
                self.emit(Code::Mov_r32_imm32, &[Sized(to, Width::W32), Part::Immediate(OpKind::Immediate32, value)])
            }
            (Operand::Register(_), Operand::Immediate(value), Width::W64) if i32::try_from(value).is_err() => {
                self.emit(Code::Mov_r64_imm64, &[Sized(to, width), Part::Immediate(OpKind::Immediate64, value)])
            }
            _ => self.family(&MOV, width, to, from),
        }
    }

    /// x86-64 instructions overwrite their first operand.
    fn start_from(&mut self, width: Width, to: Operand, first: Operand) -> Option<()> {
        if to == first { Some(()) } else { self.copy(width, to, first) }
    }

    /// Like `start_from`, while `second` is still needed.
    fn start_beside(&mut self, width: Width, to: Operand, first: Operand, second: Operand) -> Option<()> {
        let is_safe = to == first || matches!(to, Operand::Register(to) if !second.registers().contains(to));
        is_safe.then(|| self.start_from(width, to, first))?
    }

    fn extend(&mut self, width: Width, to: Register, from: Operand, extension: Extension) -> Option<()> {
        let codes = match (extension.from, extension.signed) {
            (Width::W8, false) => codes![INVALID Movzx_r16_rm8 Movzx_r32_rm8 Movzx_r64_rm8],
            (Width::W8, true) => codes![INVALID Movsx_r16_rm8 Movsx_r32_rm8 Movsx_r64_rm8],
            (Width::W16, false) => codes![INVALID Movzx_r16_rm16 Movzx_r32_rm16 Movzx_r64_rm16],
            (Width::W16, true) => codes![INVALID Movsx_r16_rm16 Movsx_r32_rm16 Movsx_r64_rm16],
            (Width::W32, true) => codes![INVALID INVALID Movsxd_r32_rm32 Movsxd_r64_rm32],
            (Width::W32 | Width::W64, _) => {
                return (width >= extension.from).then(|| self.copy(extension.from, to.into(), from))?;
            }
        };
        self.emit(codes[width as usize], &[Sized(to.into(), width), Sized(from, extension.from)])
    }

    fn binary(&mut self, operator: BinaryOperator, width: Width, operands: [Operand; 3], flags: Flags) -> Option<()> {
        use BinaryOperator::*;
        let [to, left, right] = operands;
        let commutes = matches!(operator, Add | AddWithCarry | Multiply | And | Or | Xor);
        let (left, right) = if commutes && to == right { (right, left) } else { (left, right) };
        match (flags, operator, to, left, right) {
            (Flags::Keep, Add, Operand::Register(to), Operand::Register(base), _) => {
                let of = match right {
                    Operand::Immediate(displacement) => Memory::at(base, displacement),
                    Operand::Register(register) => Memory {
                        index: Some(Index { register, extension: Extension::NONE, shift: 0 }),
                        ..Memory::at(base, 0)
                    },
                    _ => return None,
                };
                return self.operation(&Operation::AddressOf { width, to, of });
            }
            (Flags::SetExceptCarry, Add | Subtract, .., Operand::Immediate(1)) => {
                let codes = match operator {
                    Add => codes![Inc_rm8 Inc_rm16 Inc_rm32 Inc_rm64],
                    _ => codes![Dec_rm8 Dec_rm16 Dec_rm32 Dec_rm64],
                };
                self.start_from(width, to, left)?;
                return self.sized(codes, width, &[to]);
            }
            (Flags::Keep | Flags::SetExceptCarry, ..) => return None,
            (Flags::Clobber, MultiplyHigh { .. } | Divide { .. }, ..) => {
                return self.widening(operator, width, [to, left, right]);
            }
            (_, Multiply, .., Operand::Immediate(value)) => {
                let (code, immediate) =
                    immediate_form(codes![INVALID Imul_r16_rm16_imm16 Imul_r16_rm16_imm8], width, value)?;
                return self.emit(code, &[Sized(to, width), Sized(left, width), immediate]);
            }
            _ => {}
        }
        self.start_beside(width, to, left, right)?;
        let family = match operator {
            Add => &ADD,
            AddWithCarry => &ADC,
            Subtract => &SUB,
            SubtractWithBorrow => &SBB,
            And => &AND,
            Or => &OR,
            Xor => &XOR,
            Multiply => {
                return self.sized(codes![INVALID Imul_r16_rm16 Imul_r32_rm32 Imul_r64_rm64], width, &[to, right]);
            }
            Shift(shift) => return self.shift(shift, width, to, right),
            MultiplyHigh { .. } | Divide { .. } | Holds(_) => return None,
        };
        self.family(family, width, to, right)
    }

    fn shift(&mut self, shift: Shift, width: Width, to: Operand, amount: Operand) -> Option<()> {
        let (amount, is_constant) = match amount {
            Operand::Immediate(count) => (Part::Immediate(OpKind::Immediate8, count), true),
            Operand::Register(RCX) => (Sized(amount, Width::W8), false),
            _ => return None,
        };
        let codes = match (shift, is_constant) {
            (Shift::Left, true) => codes![Shl_rm8_imm8 Shl_rm16_imm8 Shl_rm32_imm8 Shl_rm64_imm8],
            (Shift::Left, false) => codes![Shl_rm8_CL Shl_rm16_CL Shl_rm32_CL Shl_rm64_CL],
            (Shift::Right, true) => codes![Shr_rm8_imm8 Shr_rm16_imm8 Shr_rm32_imm8 Shr_rm64_imm8],
            (Shift::Right, false) => codes![Shr_rm8_CL Shr_rm16_CL Shr_rm32_CL Shr_rm64_CL],
            (Shift::ArithmeticRight, true) => codes![Sar_rm8_imm8 Sar_rm16_imm8 Sar_rm32_imm8 Sar_rm64_imm8],
            (Shift::ArithmeticRight, false) => codes![Sar_rm8_CL Sar_rm16_CL Sar_rm32_CL Sar_rm64_CL],
            (Shift::RotateRight, true) => codes![Ror_rm8_imm8 Ror_rm16_imm8 Ror_rm32_imm8 Ror_rm64_imm8],
            (Shift::RotateRight, false) => codes![Ror_rm8_CL Ror_rm16_CL Ror_rm32_CL Ror_rm64_CL],
        };
        self.emit(codes[width as usize], &[Sized(to, width), amount])
    }

    fn family(&mut self, family: &Family, width: Width, first: Operand, second: Operand) -> Option<()> {
        let [store, load, immediates @ ..] = *family;
        let (code, second) = match second {
            Operand::Immediate(value) => immediate_form(immediates, width, value)?,
            Operand::Memory(_) => (nth(load, width as usize)?, Sized(second, width)),
            _ => (nth(store, width as usize)?, Sized(second, width)),
        };
        self.emit(code, &[Sized(first, width), second])
    }

    /// An instruction whose operands all have one width.
    fn sized<const N: usize>(&mut self, codes: Codes, width: Width, operands: &[Operand; N]) -> Option<()> {
        self.emit(codes[width as usize], &operands.map(|operand| Sized(operand, width)))
    }

    pub(super) fn emit(&mut self, code: Code, parts: &[Part]) -> Option<()> {
        let mut instruction = Instruction::default();
        instruction.set_code(Some(code).filter(|&code| code != Code::INVALID)?);
        let mut target = None;
        for (position, &part) in (0..).zip(parts) {
            match part {
                Sized(vector @ Operand::Register(neutral), _) if is_vector(vector) && neutral.number() < 16 => {
                    instruction.set_op_register(position, X86::XMM0 + u32::from(neutral.number()))
                }
                Sized(Operand::Register(neutral), width) => {
                    instruction.set_op_register(position, register(neutral, width)?)
                }
                Sized(Operand::Memory(memory), _) => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    target = self.set_memory(&mut instruction, memory)?;
                }
                Sized(..) => return None,
                Part::Immediate(kind, value) => {
                    instruction.set_op_kind(position, kind);
                    instruction.try_set_immediate_i64(position, value).ok()?;
                }
            }
        }
        let displacement = put(self.code, &instruction)?;
        if let Some((target, back)) = target.zip(displacement) {
            self.code.field(back, relative(back - 4), target);
        }
        Some(())
    }

    /// Gives the target that the operand refers to, if any.
    fn set_memory(&self, instruction: &mut Instruction, memory: Memory) -> Option<Option<Target>> {
        match memory.base {
            Base::Target => {
                instruction.set_memory_base(X86::RIP);
                instruction.set_memory_displ_size(8);
                return (memory == Memory::TARGET).then_some(self.target?).map(Some);
            }
            Base::Register(base) => instruction.set_memory_base(register(base, Width::W64)?),
            Base::Thread => instruction.set_segment_prefix(X86::FS),
            Base::None => {}
        }
        if let Some(index) = memory.index {
            let is_plain = index.extension == Extension::NONE && index.shift <= 3;
            instruction.set_memory_index(register(index.register, Width::W64).filter(|_| is_plain)?);
            instruction.set_memory_index_scale(1 << index.shift);
        }
        let has_base = matches!(memory.base, Base::Register(_));
        instruction.set_memory_displacement64(i64::from(i32::try_from(memory.displacement).ok()?) as u64);
        instruction.set_memory_displ_size(if has_base { (memory.displacement != 0).into() } else { 8 });
        Some(None)
    }
}

/// The code that is `steps` after another. iced lists the conditional instructions in the order of their conditions.
fn nth(first: Code, steps: usize) -> Option<Code> {
    Code::try_from(first as usize + steps).ok().filter(|_| first != Code::INVALID)
}

fn immediate_form([byte, full, short]: [Code; 3], width: Width, value: i64) -> Option<(Code, Part)> {
    use OpKind::*;
    // A value may be given as signed or as unsigned.
    let fits = Extension::sign(width).apply(value as u64) as i64 == value || value as u64 <= width.mask();
    let value = Some(Extension::sign(width).apply(value as u64) as i64)
        .filter(|&value| fits && i32::try_from(value).is_ok())?;
    let (code, kind) = match (width as usize).checked_sub(1) {
        None => (byte, Immediate8),
        Some(wider) if i8::try_from(value).is_ok() && short != Code::INVALID => {
            (nth(short, wider)?, [Immediate8to16, Immediate8to32, Immediate8to64][wider])
        }
        Some(wider) => (nth(full, wider)?, [Immediate16, Immediate32, Immediate32to64][wider]),
    };
    Some((code, Part::Immediate(kind, value)))
}
