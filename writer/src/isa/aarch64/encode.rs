//! Encoding neutral operations. `None` means that one has no exact encoding.

use regraft_ir::{
    BinaryOperator, Comparison, Condition, Extension, Flags, Index, Memory, Operand, Operation, Register, RegisterSet,
    Shift, Target, UnaryOperator, Width,
};

use super::words::{self, ADD_IMMEDIATE, BR, LINK, ORR, POP, PUSH, STACK_POINTER, ZERO, fields, or_stack, or_zero};
use super::{memory, scalar, scratch};
use crate::assembler::Assembler;

/// Kinds of sum.
pub const ADD: u32 = 0;
const SUBTRACT: u32 = 1 << 30;
const SETS_FLAGS: u32 = 1 << 29;

/// Kinds of logical operation.
const AND: u32 = 0;
const OR: u32 = 1 << 29;
const XOR: u32 = 2 << 29;
const AND_SETTING_FLAGS: u32 = 3 << 29;

const CLZ: u32 = 0x5ac0_1000;
const RET: u32 = 0xd65f_03c0;
const SVC: u32 = 0xd400_0001;
const BRK: u32 = 0xd420_0000;

pub fn operation(code: &mut Assembler, operation: &Operation, target: Option<Target>) -> Option<()> {
    use Operand::{Immediate, Memory as At};
    match *operation {
        Operation::Nothing => code.end_with(words::NOP),
        Operation::BranchTarget => code.end_with(words::BTI_JC),
        Operation::Move { width, to, from } if (to.registers() | from.registers()).intersects(RegisterSet::VECTORS) => {
            scalar::move_float(code, width, to, from, target)
        }
        Operation::Float { operator, width, to, operands } => {
            code.end_with(scalar::float(operator, width, to, operands)?)
        }
        Operation::FloatCompare { width, left, right } => code.end_with(scalar::compare_floats(width, left, right)?),
        Operation::Fence(fence) => code.end_with(scalar::fence(fence)),
        Operation::CompareExchange { width, old, memory, expected, new } => {
            scalar::compare_exchange(code, width, memory, [old, expected, new])
        }
        Operation::Unary { operator: UnaryOperator::HighestBit, width, to, from, flags: Flags::Clobber } => {
            code.word(CLZ | words::size(width)? | fields(or_zero(to)?, or_zero(from)?, 0));
            logic(code, XOR, width, register(to), [to, i64::from(width.bits() - 1).into()])
        }
        Operation::Move { width, to: At(to), from } => memory::store(code, width, to, from, target),
        Operation::Move { width, to, from } => copy(code, width, register(to)?, from, target),
        Operation::Extend { width, to, from, extension } => match from {
            At(from) => memory::load(code, (width, extension), to, from, target),
            Immediate(value) => memory::constant(code, width, to, extension.apply(value as u64) as i64),
            _ => code.end_with(words::widen(
                width,
                or_zero(to)?,
                Index { register: register(from)?, extension, shift: 0 },
            )?),
        },
        Operation::AddressOf { width, to, of } => memory::address(code, width, to, of, target),
        Operation::Binary { operator, width, to, left, right, flags } => {
            binary(code, operator, width, register(to)?, [left, right], sets_flags(flags)?)
        }
        Operation::Unary { operator, width, to, from, flags } => {
            code.end_with(unary(operator, width, to, from, sets_flags(flags)?)?)
        }
        Operation::Compare { comparison, width, left, right } => match comparison {
            Comparison::Subtract => sum(code, SUBTRACT | SETS_FLAGS, width, None, [left, right]),
            Comparison::Add => sum(code, ADD | SETS_FLAGS, width, None, [left, right]),
            Comparison::And => logic(code, AND_SETTING_FLAGS, width, None, [left, right]),
        },
        Operation::Select { condition, width, to, then, otherwise } => {
            let either = select(condition, then, otherwise).or_else(|| select(condition.negated(), otherwise, then));
            code.end_with(either? | words::size(width)? | or_zero(register(to)?)?)
        }
        Operation::Push(from) => code.end_with(PUSH | or_zero(from)?),
        Operation::Pop(to) => code.end_with(POP | or_zero(register(to)?)?),
        Operation::Exchange { register, memory } => memory::exchange(code, register, memory, target),
        Operation::ThreadIdentity(to) => code.end_with(memory::READ_THREAD | or_zero(to)?),
        Operation::Link => memory::address(code, Width::W64, LINK, Memory::TARGET, target),
        Operation::IndirectJump(to) => code.end_with(BR | or_zero(to)? << 5),
        // The link register is about to be lost anyway.
        Operation::IndirectCall(At(slot)) => {
            memory::load(code, (Width::W64, Extension::NONE), LINK, slot, target)?;
            code.end_with(words::BLR | or_zero(LINK)? << 5)
        }
        Operation::IndirectCall(to) => code.end_with(words::BLR | or_zero(to)? << 5),
        Operation::Return => code.end_with(RET),
        Operation::SystemCall => code.end_with(SVC),
        Operation::Trap => code.end_with(BRK),
        Operation::Jump | Operation::Branch(_) | Operation::Call | Operation::Deposit { .. } => None,
        Operation::Increment(_) | Operation::Flag(_) | Operation::Probe(_) | Operation::Native => None,
    }
}

fn register(operand: Operand) -> Option<Register> {
    if let Operand::Register(register) = operand { Some(register) } else { None }
}

fn sets_flags(flags: Flags) -> Option<bool> {
    (flags != Flags::SetExceptCarry).then_some(flags == Flags::Set)
}

fn copy(code: &mut Assembler, width: Width, to: Register, from: Operand, target: Option<Target>) -> Option<()> {
    const BFXIL: u32 = 0xb340_0000;
    let word = match from {
        _ if width < Width::W32 => BFXIL | (width.bits() - 1) << 10 | fields(or_zero(to)?, or_zero(from)?, 0),
        Operand::Memory(from) => return memory::load(code, (width, Extension::zero(width)), to, from, target),
        Operand::Immediate(value) => return memory::constant(code, width, to, value),
        Operand::Extended(index) => words::widen(width, or_zero(to)?, index)?,
        _ if (from.registers() | to).contains(STACK_POINTER) => {
            return sum(code, ADD, width, Some(to), [from, 0.into()]);
        }
        _ => ORR | words::size(width)? | words::shifted(from, width)? | fields(or_zero(to)?, ZERO, 0),
    };
    code.end_with(word)
}

/// Lets `finish` have a constant in a register: in `to` if that is free, and else in a saved one.
fn with_constant(
    code: &mut Assembler,
    (width, value): (Width, i64),
    to: Option<Register>,
    left: Operand,
    finish: impl FnOnce(&mut Assembler, Operand) -> Option<()>,
) -> Option<()> {
    let load_and_finish = |code: &mut Assembler, held: Register| {
        memory::constant(code, width, held, value)?;
        finish(code, held.into())
    };
    let operands = to.map_or(left.registers(), |to| left.registers() | to);
    match to.filter(|&to| !(left.registers() | STACK_POINTER).contains(to)) {
        Some(to) => load_and_finish(code, to),
        None if operands.contains(STACK_POINTER) => None,
        None => scratch::borrow(code, RegisterSet::ALL, operands, |code, [held], _| load_and_finish(code, held)),
    }
}

/// Without `to`, the result is dropped.
pub fn sum(code: &mut Assembler, kind: u32, width: Width, to: Option<Register>, from: [Operand; 2]) -> Option<()> {
    let [left, right] = from;
    let (size, sets_flags) = (words::size(width)?, kind & SETS_FLAGS != 0);
    let d = to.map_or(Some(ZERO), |to| if sets_flags { or_zero(to) } else { or_stack(to) })?;
    if let Operand::Immediate(value) = right
        && (value != 0 || or_stack(left).is_some())
    {
        let value = Extension::sign(width).apply(value as u64) as i64;
        let (opposite, amount) = (if value < 0 { SUBTRACT } else { 0 }, value.unsigned_abs());
        let step =
            |n, amount| Some(ADD_IMMEDIATE | size | (kind ^ opposite) | words::addend(amount)? | fields(d, n, 0));
        return match or_stack(left).map(|n| (step(n, amount), step(n, amount & !0xfff))) {
            Some((Some(whole), _)) => code.end_with(whole),
            Some((None, Some(upper))) if !sets_flags => {
                code.word(upper);
                code.end_with(step(d, amount & 0xfff)?)
            }
            _ => with_constant(code, (width, value), to, left, |code, right| sum(code, kind, width, to, [left, right])),
        };
    }
    let has_stack = to == Some(STACK_POINTER) || left == STACK_POINTER.into();
    let is_rotated = matches!(right, Operand::Shifted(_, Shift::RotateRight, _));
    let operands = match words::shifted(right, width).filter(|_| !has_stack && !is_rotated) {
        Some(shifted) => shifted | or_zero(left)? << 5,
        None => {
            let (register, extension, shift) = match right {
                Operand::Register(register) => (register, Extension::zero(width), 0),
                Operand::Shifted(register, Shift::Left, shift @ ..=4) => (register, Extension::zero(width), shift),
                Operand::Extended(Index { register, extension, shift: shift @ ..=4 }) => (register, extension, shift),
                _ => return None,
            };
            1 << 21 | words::extended(register, extension)? | u32::from(shift) << 10 | or_stack(left)? << 5
        }
    };
    code.end_with(0x0b00_0000 | size | kind | operands | d)
}

fn logic(code: &mut Assembler, kind: u32, width: Width, to: Option<Register>, from: [Operand; 2]) -> Option<()> {
    let [left, right] = from;
    let start = kind | words::size(width)? | or_zero(left)? << 5;
    let word = match right {
        Operand::Immediate(value) if value != 0 => {
            let Some(mask) = words::bit_mask(value as u64, width) else {
                let finish = |code: &mut Assembler, right| logic(code, kind, width, to, [left, right]);
                return with_constant(code, (width, value), to, left, finish);
            };
            let d = to.map_or(Some(ZERO), |to| if kind == AND_SETTING_FLAGS { or_zero(to) } else { or_stack(to) })?;
            0x1200_0000 | start | mask | d
        }
        _ => 0x0a00_0000 | start | words::shifted(right, width)? | to.map_or(Some(ZERO), or_zero)?,
    };
    code.end_with(word)
}

fn binary(
    code: &mut Assembler,
    operator: BinaryOperator,
    width: Width,
    to: Register,
    [left, right]: [Operand; 2],
    sets_flags: bool,
) -> Option<()> {
    use BinaryOperator::*;
    let flags = if sets_flags { SETS_FLAGS } else { 0 };
    let opcode = match (operator, right) {
        (Add, _) => return sum(code, ADD | flags, width, Some(to), [left, right]),
        (Subtract, _) => return sum(code, SUBTRACT | flags, width, Some(to), [left, right]),
        (AddWithCarry, _) => 0x1a00_0000 | flags,
        (SubtractWithBorrow, _) => 0x5a00_0000 | flags,
        (And, _) if sets_flags => return logic(code, AND_SETTING_FLAGS, width, Some(to), [left, right]),
        _ if sets_flags => return None,
        (And, _) => return logic(code, AND, width, Some(to), [left, right]),
        (Or, _) => return logic(code, OR, width, Some(to), [left, right]),
        (Xor, _) => return logic(code, XOR, width, Some(to), [left, right]),
        (Multiply, _) => 0x1b00_7c00,
        (MultiplyHigh { signed }, _) if width == Width::W64 => 0x9b40_7c00 | u32::from(!signed) << 23,
        (Divide { signed }, _) => 0x1ac0_0800 | u32::from(signed) << 10,
        (MultiplyHigh { .. } | Holds(_), _) => return None,
        (Shift(shift), Operand::Immediate(amount)) => {
            return code.end_with(shift_by(shift, width, or_zero(left)?, amount as u32 % width.bits())? | or_zero(to)?);
        }
        (Shift(shift), _) => 0x1ac0_2000 | words::shift_kind(shift) << 10,
    };
    let finish = |code: &mut Assembler, right: Operand| {
        code.end_with(opcode | words::size(width)? | fields(or_zero(to)?, or_zero(left)?, or_zero(right)?))
    };
    match right {
        Operand::Immediate(value) if value != 0 => with_constant(code, (width, value), Some(to), left, finish),
        _ => finish(code, right),
    }
}

/// Without the destination.
fn shift_by(shift: Shift, width: Width, from: u32, amount: u32) -> Option<u32> {
    const EXTR: u32 = 0x1380_0000;
    let (size, bits) = (words::size(width)?, width.bits());
    let word = match shift {
        Shift::Left => words::bit_field(false, width, (bits - amount) % bits, bits - 1 - amount)?,
        Shift::Right => words::bit_field(false, width, amount, bits - 1)?,
        Shift::ArithmeticRight => words::bit_field(true, width, amount, bits - 1)?,
        Shift::RotateRight => EXTR | size | size >> 9 | from << 16 | amount << 10,
    };
    Some(word | from << 5)
}

fn unary(operator: UnaryOperator, width: Width, to: Operand, from: Operand, sets_flags: bool) -> Option<u32> {
    const NEG: u32 = 0x4b00_03e0;
    const MVN: u32 = 0x2a20_03e0;
    const REV: u32 = 0x5ac0_0800;
    let size = words::size(width)?;
    let word = match operator {
        UnaryOperator::Negate if matches!(from, Operand::Shifted(_, Shift::RotateRight, _)) => return None,
        UnaryOperator::Negate => NEG | if sets_flags { SETS_FLAGS } else { 0 } | words::shifted(from, width)?,
        _ if sets_flags => return None,
        UnaryOperator::Not => MVN | words::shifted(from, width)?,
        UnaryOperator::ReverseBytes => REV | size >> 21 | or_zero(from)? << 5,
        UnaryOperator::HighestBit => return None,
    };
    Some(word | size | or_zero(register(to)?)?)
}

/// Without the size and the destination.
fn select(condition: Condition, then: Operand, otherwise: Operand) -> Option<u32> {
    let (opcode, otherwise) = match otherwise {
        Operand::Immediate(1) => (0x1a80_0400, ZERO),
        Operand::Immediate(-1) => (0x5a80_0000, ZERO),
        other => (0x1a80_0000, or_zero(other)?),
    };
    Some(opcode | words::condition(condition)? << 12 | fields(0, or_zero(then)?, otherwise))
}
