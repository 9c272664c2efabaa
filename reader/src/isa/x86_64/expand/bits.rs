//! Shifts, and instructions that test, count or mask bits.

use iced_x86::Mnemonic as M;
use regraft_ir::BinaryOperator::{And, Or, Subtract, Xor};
use regraft_ir::Condition::{AboveOrEqual, Equal, NotEqual};
use regraft_ir::{BinaryOperator, Extension, Flags, Operand, Operation, Register, Shift, UnaryOperator, Width};

use super::Expander;
use crate::isa::expand::{LEFT, RIGHT, SIGNED_RIGHT, Steps};

/// The bits of a shift's count that matter.
fn count_mask(width: Width) -> i64 {
    if width == Width::W64 { 63 } else { 31 }
}

/// A shift by a register keeps the flags if its count is 0, so no compiler reads them afterwards.
fn forget_flags(steps: &mut Steps) {
    let (to, zero) = (steps.temporary().into(), Operand::Immediate(0));
    let flags = Flags::Clobber;
    steps.push(Operation::Binary { operator: Or, width: Width::W32, to, left: zero, right: zero, flags });
}

fn rotate_right(steps: &mut Steps, width: Width, value: Register, count: Register) -> Register {
    let repeated = if width < Width::W32 { steps.repeat(width, value) } else { value };
    steps.compute(BinaryOperator::Shift(Shift::RotateRight), width, repeated, count)
}

impl Expander<'_> {
    pub(super) fn shift(&mut self) -> Option<()> {
        let (width, count, mnemonic) = (self.operands.width(0)?, self.operands.get(1)?, self.instruction.mnemonic());
        let top = width.bits() - 1;
        self.change(|steps, old| {
            let amount = steps.compute(And, Width::W32, count, count_mask(width));
            let signed = steps.extend(Extension::sign(width), old);
            let new = match mnemonic {
                M::Shr => steps.wide(RIGHT, old, amount),
                M::Sar => steps.wide(SIGNED_RIGHT, signed, amount),
                M::Ror => rotate_right(steps, width, old, amount),
                M::Rol => {
                    let opposite = steps.wide(Subtract, 0, amount);
                    rotate_right(steps, width, old, opposite)
                }
                _ => steps.compute(LEFT, width, old, amount),
            };
            let Operand::Immediate(count) = count else {
                forget_flags(steps);
                return Some(new);
            };
            let count @ 1.. = (count & count_mask(width)) as u32 else { return Some(new) };
            let (from, place) = match mnemonic {
                M::Shr => (old, count - 1),
                M::Sar => (signed, count - 1),
                M::Ror => (new, top),
                M::Rol => (new, 0),
                _ => (old, width.bits().saturating_sub(count)),
            };
            if !matches!(mnemonic, M::Rol | M::Ror) {
                steps.compare(width, new, 0);
            }
            set_shifted_flags(steps, width, [old, new], (from, place));
            Some(new)
        })?;
        Some(())
    }

    pub(super) fn double_shift(&mut self) -> Option<()> {
        let width = self.operands.width(0).filter(|&width| width >= Width::W32)?;
        let (other, count) = (self.operands.get(1)?, self.operands.get(2)?);
        let is_left = self.instruction.mnemonic() == M::Shld;
        let (out, into) = if is_left { (LEFT, RIGHT) } else { (RIGHT, LEFT) };
        self.change(|steps, old| {
            let (new, entering) = (steps.compute(out, width, old, count), steps.compute(into, width, other, 1));
            let rest = steps.compute(Xor, width, count, -1);
            let entering = steps.compute(into, width, entering, rest);
            steps.update(new, Or, entering);
            match count {
                Operand::Immediate(count) if count & count_mask(width) == 0 => {}
                Operand::Immediate(count) => {
                    let count = (count & count_mask(width)) as u32;
                    steps.compare(width, new, 0);
                    let place = if is_left { width.bits() - count } else { count - 1 };
                    set_shifted_flags(steps, width, [old, new], (old, place));
                }
                _ => forget_flags(steps),
            }
            Some(new)
        })?;
        Some(())
    }

    pub(super) fn test_bit(&mut self) -> Option<()> {
        let ((first, width), place) = (self.destination()?, self.operands.get(1)?);
        // A register may name a bit far from a memory operand.
        if matches!((first, place), (Operand::Memory(_), Operand::Register(_))) {
            return None;
        }
        let place = self.steps.compute(And, Width::W32, place, i64::from(width.bits() - 1));
        let bit = self.steps.wide(LEFT, 1, place);
        let old = match self.instruction.mnemonic() {
            M::Bt => self.steps.value(width, first),
            M::Bts => self.change(|steps, old| Some(steps.wide(Or, old, bit)))?,
            M::Btc => self.change(|steps, old| Some(steps.wide(Xor, old, bit)))?,
            _ => self.change(|steps, old| Some(steps.blend(bit, 0, old)))?,
        };
        let tested = self.steps.wide(And, old, bit);
        let is_set = self.steps.holds(Width::W64, tested, NotEqual, 0);
        self.steps.set_flag(Register::CARRY, is_set);
        Some(())
    }

    pub(super) fn count_bits(&mut self) -> Option<()> {
        let ((to, width), mnemonic) = (self.destination()?, self.instruction.mnemonic());
        let steps = &mut *self.steps;
        let from = steps.value(width, self.operands.get(1)?);
        let count = match mnemonic {
            M::Popcnt => steps.ones(from),
            _ if width < Width::W32 => return None,
            M::Lzcnt => steps.leading_zeros(width, from),
            M::Bsr => {
                let never_zero = steps.wide(Or, from, 1);
                steps.unary(UnaryOperator::HighestBit, Width::W64, never_zero)
            }
            _ => steps.trailing_zeros(width, from),
        };
        steps.compare(Width::W64, from, 0);
        match mnemonic {
            M::Bsf | M::Bsr => {
                let kept = steps.select(Equal, Width::W64, to, count);
                steps.copy(Width::W64, to, kept);
            }
            M::Popcnt => {
                steps.set_flag(Register::SIGN, 0);
                let is_zero = steps.select(Equal, Width::W32, 1, 0);
                steps.set_flag(Register::PARITY, 0);
                steps.set_flag(Register::ZERO, is_zero);
                steps.copy(width, to, count);
            }
            _ => {
                let is_zero = steps.select(Equal, Width::W32, 1, 0);
                steps.compare(width, count, 0);
                steps.set_flag(Register::CARRY, is_zero);
                steps.copy(width, to, count);
            }
        }
        Some(())
    }

    pub(super) fn mask_bits(&mut self) -> Option<()> {
        let ((to, width), steps) = (self.destination()?, &mut *self.steps);
        let from = steps.value(width, self.operands.get(1)?);
        let (less, is_zero) = (steps.wide(Subtract, from, 1), steps.holds(width, from, Equal, 0));
        let (result, carry) = match self.instruction.mnemonic() {
            M::Andn => (steps.compute(Xor, width, from, -1), None),
            M::Blsr => (steps.wide(And, from, less), Some(is_zero)),
            M::Blsmsk => (steps.wide(Xor, from, less), Some(is_zero)),
            M::Blsi => (steps.blend(less, 0, from), Some(steps.wide(Xor, is_zero, 1))),
            _ => {
                let kept = steps.value(Width::W8, self.operands.get(2)?);
                let keeps_all = steps.holds(width, kept, AboveOrEqual, i64::from(width.bits()));
                let above = steps.wide(LEFT, -1, kept);
                let masked = steps.blend(above, 0, from);
                (steps.choose(keeps_all, from, masked), Some(keeps_all))
            }
        };
        let result = if carry.is_some() { result } else { steps.compute(And, width, result, self.operands.get(2)?) };
        steps.compare(width, result, 0);
        steps.set_flag(Register::CARRY, carry.map_or(0.into(), Operand::from));
        steps.copy(width, to, result);
        Some(())
    }

    pub(super) fn move_reversed(&mut self) -> Option<()> {
        let (to, width) = self.destination()?;
        let from = self.steps.value(width, self.operands.get(1)?);
        let reversed = self.steps.unary(UnaryOperator::ReverseBytes, Width::W64, from);
        self.steps.update(reversed, RIGHT, i64::from(64 - width.bits()));
        self.steps.copy(width, to, reversed);
        Some(())
    }
}

/// The carry is a bit of some register. Overflow is a change of sign, which is defined only for a count of 1.
fn set_shifted_flags(steps: &mut Steps, width: Width, [old, new]: [Register; 2], (from, place): (Register, u32)) {
    let (carry, changed) = (steps.bit_field(from, place, 1, false), steps.wide(Xor, old, new));
    let overflow = steps.bit_field(changed, width.bits() - 1, 1, false);
    steps.set_flag(Register::CARRY, carry);
    steps.set_flag(Register::OVERFLOW, overflow);
}
