//! The neutral meaning of common x86-64 instructions. `None` means that there is no exact one.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register as X86};
use regraft_ir::{
    Base, BinaryOperator, Comparison, Condition, Extension, Flags, Index, Memory, Operand, Operation, Register, Shift,
    Test, UnaryOperator, Width,
};

use super::effects::neutral;

const RAX: Register = Register::general(0);

pub fn of(instruction: &Instruction) -> Option<Operation> {
    use Mnemonic as M;
    if instruction.has_lock_prefix() {
        return None;
    }
    let operands = Operands(instruction);
    let condition = condition(instruction.condition_code());
    let sign_extend_accumulator =
        |width, from| Operation::Extend { width, to: RAX, from: RAX.into(), extension: Extension::sign(from) };
    Some(match instruction.mnemonic() {
        M::Nop => Operation::Nothing,
        M::Endbr64 => Operation::BranchTarget,
        M::Mov => Operation::Move { width: operands.width(0)?, to: operands.get(0)?, from: operands.get(1)? },
        M::Movzx => operands.extend(false)?,
        M::Movsx | M::Movsxd => operands.extend(true)?,
        M::Cbw => sign_extend_accumulator(Width::W16, Width::W8),
        M::Cwde => sign_extend_accumulator(Width::W32, Width::W16),
        M::Cdqe => sign_extend_accumulator(Width::W64, Width::W32),
        M::Lea if !instruction.has_segment_prefix() => {
            Operation::AddressOf { width: operands.width(0)?, to: operands.register(0)?, of: operands.memory()? }
        }
        M::Add => operands.binary(BinaryOperator::Add)?,
        M::Adc => operands.binary(BinaryOperator::AddWithCarry)?,
        M::Sub => operands.binary(BinaryOperator::Subtract)?,
        M::Sbb => operands.binary(BinaryOperator::SubtractWithBorrow)?,
        M::And => operands.binary(BinaryOperator::And)?,
        M::Or => operands.binary(BinaryOperator::Or)?,
        M::Xor => operands.binary(BinaryOperator::Xor)?,
        M::Imul if instruction.op_count() > 1 => operands.binary(BinaryOperator::Multiply)?,
        M::Shl | M::Sal | M::Shlx => operands.binary(BinaryOperator::Shift(Shift::Left))?,
        M::Shr | M::Shrx => operands.binary(BinaryOperator::Shift(Shift::Right))?,
        M::Sar | M::Sarx => operands.binary(BinaryOperator::Shift(Shift::ArithmeticRight))?,
        M::Ror | M::Rorx => operands.binary(BinaryOperator::Shift(Shift::RotateRight))?,
        M::Inc => operands.step(BinaryOperator::Add)?,
        M::Dec => operands.step(BinaryOperator::Subtract)?,
        M::Neg => operands.unary(UnaryOperator::Negate, Flags::Set)?,
        M::Not => operands.unary(UnaryOperator::Not, Flags::Keep)?,
        M::Bswap => operands.unary(UnaryOperator::ReverseBytes, Flags::Keep)?,
        M::Cmp => operands.compare(Comparison::Subtract)?,
        M::Test => operands.compare(Comparison::And)?,
        M::Push if instruction.stack_pointer_increment() == -8 => Operation::Push(operands.get(0)?),
        M::Pop if instruction.stack_pointer_increment() == 8 => Operation::Pop(operands.get(0)?),
        M::Xchg if instruction.code() == Code::Xchg_rm64_r64 && instruction.op0_kind() == OpKind::Memory => {
            Operation::Exchange { register: operands.register(1)?, memory: operands.memory()? }
        }
        M::Jmp if instruction.is_jmp_short_or_near() => Operation::Jump,
        M::Jmp if instruction.is_jmp_near_indirect() => Operation::IndirectJump(operands.get(0)?),
        M::Call if instruction.is_call_near() => Operation::Call,
        M::Call if instruction.is_call_near_indirect() => Operation::IndirectCall(operands.get(0)?),
        M::Ret if instruction.op_count() == 0 => Operation::Return,
        M::Syscall => Operation::SystemCall,
        M::Ud2 => Operation::Trap,
        M::Jrcxz => Operation::Branch(Test::Zero { register: neutral(X86::RCX), width: Width::W64, is_zero: true }),
        _ if instruction.is_jcc_short_or_near() => Operation::Branch(Test::Flags(condition?)),
        _ if (Code::Seto_rm8..=Code::Setg_rm8).contains(&instruction.code()) => {
            let (condition, to) = (condition?, operands.get(0)?);
            Operation::Select { condition, width: Width::W8, to, then: 1.into(), otherwise: 0.into() }
        }
        _ if (Code::Cmovo_r16_rm16..=Code::Cmovg_r64_rm64).contains(&instruction.code()) => {
            let (to, then) = (operands.get(0)?, operands.get(1)?);
            Operation::Select { condition: condition?, width: operands.width(0)?, to, then, otherwise: to }
        }
        _ => return None,
    })
}

fn condition(code: ConditionCode) -> Option<Condition> {
    use Condition::*;
    // In the order of their encodings, each followed by its opposite.
    let even = [Overflow, Below, Equal, BelowOrEqual, Negative, EvenParity, Less, LessOrEqual];
    let number = (code as usize).checked_sub(ConditionCode::o as usize)?;
    Some(if number & 1 == 0 { even[number / 2] } else { even[number / 2].negated() })
}

pub fn memory(segment: X86, base: X86, (index, scale): (X86, u32), displacement: u64) -> Option<Memory> {
    let whole = |register: X86| register.is_gpr64().then(|| neutral(register));
    let base = match (segment, base) {
        (X86::FS, X86::None) => Base::Thread,
        (X86::FS | X86::GS, _) => return None,
        (_, X86::RIP) => return Some(Memory::TARGET),
        (_, X86::None) => Base::None,
        (_, base) => Base::Register(whole(base)?),
    };
    let index = match index {
        X86::None => None,
        _ => Some(Index { register: whole(index)?, extension: Extension::NONE, shift: scale.ilog2() as u8 }),
    };
    Some(Memory { base, index, displacement: displacement as i64 })
}

#[derive(Clone, Copy)]
pub struct Operands<'a>(pub &'a Instruction);

impl Operands<'_> {
    /// `ah` and its kin are not the low part of their register.
    pub fn register(self, position: u32) -> Option<Register> {
        let register = self.0.op_register(position);
        (register.is_gpr() && !(X86::AH..=X86::BH).contains(&register)).then(|| neutral(register))
    }

    pub fn memory(self) -> Option<Memory> {
        let it = self.0;
        let index = (it.memory_index(), it.memory_index_scale());
        memory(it.memory_segment(), it.memory_base(), index, it.memory_displacement64())
    }

    pub fn get(self, position: u32) -> Option<Operand> {
        match self.0.op_kind(position) {
            OpKind::Register => self.register(position).map(Operand::Register),
            OpKind::Memory => self.memory().map(Operand::Memory),
            _ => {
                let width = if position == 0 { Width::W64 } else { self.width(0)? };
                Some(Operand::Immediate(Extension::sign(width).apply(self.0.try_immediate(position).ok()?) as i64))
            }
        }
    }

    pub fn width(self, position: u32) -> Option<Width> {
        Width::from_bytes(match self.0.op_kind(position) {
            OpKind::Register => self.0.op_register(position).size(),
            _ => self.0.memory_size().size(),
        })
    }

    fn extend(self, signed: bool) -> Option<Operation> {
        let extension = Extension { from: self.width(1)?, signed };
        Some(Operation::Extend { width: self.width(0)?, to: self.register(0)?, from: self.get(1)?, extension })
    }

    fn binary(self, operator: BinaryOperator) -> Option<Operation> {
        let last = self.0.op_count() - 1;
        let flags = if self.0.rflags_modified() == 0 { Flags::Keep } else { Flags::Set };
        let (left, right) = (self.get(last - 1)?, self.get(last)?);
        Some(Operation::Binary { operator, width: self.width(0)?, to: self.get(0)?, left, right, flags })
    }

    fn step(self, operator: BinaryOperator) -> Option<Operation> {
        let (to, flags) = (self.get(0)?, Flags::SetExceptCarry);
        Some(Operation::Binary { operator, width: self.width(0)?, to, left: to, right: 1.into(), flags })
    }

    fn unary(self, operator: UnaryOperator, flags: Flags) -> Option<Operation> {
        let to = self.get(0)?;
        Some(Operation::Unary { operator, width: self.width(0)?, to, from: to, flags })
    }

    fn compare(self, comparison: Comparison) -> Option<Operation> {
        Some(Operation::Compare { comparison, width: self.width(0)?, left: self.get(0)?, right: self.get(1)? })
    }
}
