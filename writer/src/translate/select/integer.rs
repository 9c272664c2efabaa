//! Integer arithmetic. A result of less than 32 bits has unknown bits above it.

use regalloc2::{Operand as Slot, RegClass};
use regraft_ir::BinaryOperator::{self, Add, And, Divide, Multiply, MultiplyHigh, Or, Subtract, Xor};
use regraft_ir::{Extension, Flags, Index, Memory, Operand, Operation, Register, Shift, UnaryOperator, Width};

use super::{Constant, Held, Selector, Value};
use crate::translate::registers::physical;

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RDX: Register = Register::general(2);

pub const LEFT: BinaryOperator = BinaryOperator::Shift(Shift::Left);
pub const RIGHT: BinaryOperator = BinaryOperator::Shift(Shift::Right);

fn fold(operator: BinaryOperator, width: Width, left: i64, right: i64) -> Option<i64> {
    let count = right as u32 % width.bits();
    let result = match operator {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        And => left & right,
        Or => left | right,
        Xor => left ^ right,
        LEFT => left << count,
        RIGHT => ((left as u64 & width.mask()) >> count) as i64,
        BinaryOperator::Shift(Shift::ArithmeticRight) => left >> count,
        _ => return None,
    };
    Some(result & width.mask() as i64)
}

impl Selector {
    pub(super) fn extend(&mut self, extension: Extension, value: Value) -> Value {
        let Extension { from: width, signed } = extension;
        let is_done = |value| matches!(value, Held(held) if self.sizes.get(&held).is_some_and(|&size| size < width || (size == width && !signed)));
        let narrowed = self.narrowed(value, width);
        if let Constant(constant) = narrowed {
            return Constant(extension.apply(constant as u64) as i64);
        }
        if let Some(done) = [value, narrowed].into_iter().find(|&value| width == Width::W64 || is_done(value)) {
            return done;
        }
        let from = self.general(width, narrowed);
        let result = self.define(RegClass::Int, |form, to| {
            let width = if signed { Width::W64 } else { Width::W32 };
            Operation::Extend { width, from: form.read(from).into(), to: form.write(to), extension }
        });
        self.narrower.insert(result, (width, narrowed));
        self.sized(if signed { Width::W64 } else { width }, result)
    }

    pub(super) fn zero_extend(&mut self, width: Width, value: Value) -> Value {
        self.extend(Extension::zero(width), value)
    }

    /// `old` with its low part replaced.
    pub(super) fn deposit(&mut self, width: Width, old: Value, part: Value) -> Value {
        let (high, low) =
            (self.binary(And, Width::W64, old, Constant(!width.mask() as i64)), self.zero_extend(width, part));
        let whole = self.binary(Or, Width::W64, high, low);
        if let (Held(held), false) = (whole, whole == low || whole == high) {
            self.narrower.insert(held, (width, part));
        }
        whole
    }

    pub(super) fn binary(&mut self, operator: BinaryOperator, width: Width, left: Value, right: Value) -> Value {
        let (mut left, mut right) = (self.narrowed(left, width), self.narrowed(right, width));
        let width = width.max(Width::W32);
        if matches!((operator, left), (Add | Multiply | And | Or | Xor, Constant(_))) {
            (left, right) = (right, left);
        }
        match (operator, left, right) {
            (_, Constant(left), Constant(right)) if let Some(result) = fold(operator, width, left, right) => {
                Constant(result)
            }
            (BinaryOperator::Shift(_), _, Constant(count)) if (count as u32).is_multiple_of(width.bits()) => {
                self.zero_extend(width, left)
            }
            (Add | Subtract | Or | Xor, _, Constant(0)) | (And, _, Constant(-1)) => self.zero_extend(width, left),
            (And | Or, ..) if left == right => self.zero_extend(width, left),
            (Subtract | Xor, ..) if left == right => Constant(0),
            (And | Multiply, _, Constant(0)) => Constant(0),
            (And, _, Constant(0xff)) => self.zero_extend(Width::W8, left),
            (And, _, Constant(0xffff)) => self.zero_extend(Width::W16, left),
            (And, _, Constant(0xffff_ffff)) => self.zero_extend(Width::W32, left),
            (Subtract, _, Constant(constant)) => self.binary(Add, width, left, Constant(constant.wrapping_neg())),
            (MultiplyHigh { .. } | Divide { .. }, ..) if self.is_x86() => self.widening(operator, width, left, right),
            _ => self.encode_binary(operator, width, left, right),
        }
    }

    /// The constant, if the instruction can hold it.
    pub(super) fn immediate(&self, operator: BinaryOperator, width: Width, value: Value) -> Option<i64> {
        let Constant(constant) = value else { return None };
        let fits = match operator {
            BinaryOperator::Shift(_) => return Some((constant as u32 % width.bits()).into()),
            _ if self.is_x86() => i32::try_from(constant).is_ok(),
            Add | Subtract => constant.unsigned_abs() < 0x1000,
            And | Or | Xor => crate::isa::aarch64::is_bit_mask(constant as u64, width),
            _ => false,
        };
        fits.then_some(constant)
    }

    fn encode_binary(&mut self, operator: BinaryOperator, width: Width, left: Value, right: Value) -> Value {
        let (is_x86, left) = (self.is_x86(), self.general(width, left));
        let right = self.immediate(operator, width, right).ok_or_else(|| self.general(width, right));
        let result = self.define(RegClass::Int, |form, to| {
            let left = form.read(left);
            let right: Operand = match right {
                Ok(constant) => constant.into(),
                Err(count) if is_x86 && matches!(operator, BinaryOperator::Shift(_)) => {
                    form.add(Slot::reg_fixed_use(count, physical(RCX))).into()
                }
                Err(right) => form.read(right).into(),
            };
            let is_free = !is_x86 || operator == Add || matches!((operator, right), (Multiply, Operand::Immediate(_)));
            let to = if is_free { form.write(to) } else { form.replace(left, to) }.into();
            let flags = if operator == Add { Flags::Keep } else { Flags::Clobber };
            Operation::Binary { operator, width, to, left: left.into(), right, flags }
        });
        self.sized(width, result)
    }

    /// `base + (index << shift)`, which x86-64 has one instruction for if the shift is small.
    pub(super) fn scaled_sum(&mut self, width: Width, base: Value, index: Value, shift: u8) -> Value {
        if !self.is_x86() || !(1..=3).contains(&shift) || matches!(base, Constant(_)) || matches!(index, Constant(_)) {
            let scaled = self.binary(LEFT, width, index, Constant(shift.into()));
            return self.binary(Add, width, base, scaled);
        }
        let (width, base, index) = (width.max(Width::W32), self.general(width, base), self.general(width, index));
        let result = self.define(RegClass::Int, |form, to| {
            let index = Some(Index { register: form.read(index), extension: Extension::NONE, shift });
            Operation::AddressOf { width, of: Memory { index, ..Memory::at(form.read(base), 0) }, to: form.write(to) }
        });
        self.sized(width, result)
    }

    /// What x86-64 does in `rdx` and `rax`.
    fn widening(&mut self, operator: BinaryOperator, width: Width, left: Value, right: Value) -> Value {
        let (left, right, unused) = (self.general(width, left), self.general(width, right), self.fresh(RegClass::Int));
        let (wanted, other) = if matches!(operator, Divide { .. }) { (RAX, RDX) } else { (RDX, RAX) };
        let result = self.define(RegClass::Int, |form, to| {
            form.add(Slot::reg_fixed_def(unused, physical(other)));
            let (left, right) =
                (form.add(Slot::reg_fixed_use(left, physical(RAX))), form.add(Slot::reg_use_at_end(right)));
            let to = form.add(Slot::reg_fixed_def(to, physical(wanted))).into();
            Operation::Binary { operator, width, to, left: left.into(), right: right.into(), flags: Flags::Clobber }
        });
        self.sized(width, result)
    }

    pub(super) fn unary(&mut self, operator: UnaryOperator, width: Width, from: Value) -> Value {
        let (from, width) = (self.narrowed(from, width), width.max(Width::W32));
        match (operator, from) {
            (UnaryOperator::Negate, Constant(_)) => return self.binary(Subtract, width, Constant(0), from),
            (UnaryOperator::Not, Constant(_)) => return self.binary(Xor, width, from, Constant(-1)),
            _ => {}
        }
        let (is_x86, from) = (self.is_x86(), self.general(width, from));
        let result = self.define(RegClass::Int, |form, to| {
            let from = form.read(from);
            let to = if is_x86 { form.replace(from, to) } else { form.write(to) }.into();
            Operation::Unary { operator, width, to, from: from.into(), flags: Flags::Clobber }
        });
        self.sized(width, result)
    }
}
