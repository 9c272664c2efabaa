//! Integer instructions that take more than one operation.

use regraft_ir::BinaryOperator::{Add, And, Divide, Multiply, MultiplyHigh, Or, Subtract, Xor};
use regraft_ir::{Comparison, Condition, Extension, Flags, Operand, Operation, Register, Shift, UnaryOperator, Width};

use super::Field::{A, D, M, N};
use super::{Expander, condition};
use crate::isa::expand::{LEFT, RIGHT, SIGNED_RIGHT};

impl Expander<'_> {
    pub(super) fn integer(&mut self) -> Option<()> {
        let (word, width) = (self.word, self.width());
        let result = match () {
            () if word.is(0x7f80_0000, 0x7280_0000) => self.keep_around_constant(),
            () if word.is(0x1f80_0000, 0x1300_0000) => self.move_bit_field()?,
            () if word.is(0x7fa0_0000, 0x1380_0000) => self.extract(),
            () if word.is(0x1f20_0000, 0x0a20_0000) => self.logic_with_complement(),
            () if word.is(0x3fe0_0800, 0x1a80_0000) => self.select()?,
            () if word.is(0x7f00_0000, 0x1b00_0000) => self.multiply()?,
            () if word.is(0x7fe0_f800, 0x1ac0_0800) => self.divide(),
            () if word.is(0x7fff_e000, 0x5ac0_0000) => self.rearrange_bits()?,
            // `adc` and `sbc` that are done only for their flags.
            () if word.is(0x3fe0_fc1f, 0x3a00_001f) => return self.compare_with_carry(),
            () if word.is(0x3fe0_0410, 0x3a40_0000) => {
                let comparison = if word.bit(30) { Comparison::Subtract } else { Comparison::Add };
                let right = if word.bit(11) { i64::from(word.number(M)).into() } else { self.source(M) };
                return self.compare_if(Operation::Compare { comparison, width, left: self.source(N), right });
            }
            () => return None,
        };
        self.set(D, width, result);
        Some(())
    }

    /// `movk`.
    fn keep_around_constant(&mut self) -> Register {
        let place = 16 * self.word.bits(22, 21);
        let kept = self.steps.wide(And, self.source(D), !(0xffff_i64 << place));
        self.steps.wide(Or, kept, i64::from(self.word.bits(20, 5)) << place)
    }

    /// `sbfm`, `bfm` and `ubfm`.
    fn move_bit_field(&mut self) -> Option<Register> {
        let (word, bits) = (self.word, self.width().bits());
        let (rotation, top) = (word.bits(21, 16), word.bits(15, 10));
        if rotation >= bits || top >= bits {
            return None;
        }
        let (lowest, length, place) =
            if top >= rotation { (rotation, top - rotation + 1, 0) } else { (0, top + 1, bits - rotation) };
        let field = self.steps.bit_field(self.source(N), lowest, length, word.bits(30, 29) == 0);
        self.steps.update(field, LEFT, i64::from(place));
        let mask = (u64::MAX >> (64 - length) << place) as i64;
        Some(if word.bit(29) { self.steps.blend(mask, field, self.source(D)) } else { field })
    }

    fn extract(&mut self) -> Register {
        let (width, lowest) = (self.width(), i64::from(self.word.bits(15, 10)));
        let result = self.steps.compute(RIGHT, width, self.source(M), lowest);
        if lowest != 0 {
            let high = self.steps.compute(LEFT, width, self.source(N), i64::from(width.bits()) - lowest);
            self.steps.update(result, Or, high);
        }
        result
    }

    /// `bic`, `orn`, `eon` and `bics`.
    fn logic_with_complement(&mut self) -> Register {
        let (word, width) = (self.word, self.width());
        let shift = [Shift::Left, Shift::Right, Shift::ArithmeticRight, Shift::RotateRight][word.bits(23, 22) as usize];
        let shift = regraft_ir::BinaryOperator::Shift(shift);
        let shifted = self.steps.compute(shift, width, self.source(M), i64::from(word.bits(15, 10)));
        let right = self.steps.unary(UnaryOperator::Not, width, shifted);
        let (operator, flags) =
            [(And, Flags::Keep), (Or, Flags::Keep), (Xor, Flags::Keep), (And, Flags::Set)][word.bits(30, 29) as usize];
        let (to, left) = (right.into(), self.source(N));
        self.steps.push(Operation::Binary { operator, width, to, left, right: to, flags });
        right
    }

    /// `csinc`, `csinv` and `csneg`.
    fn select(&mut self) -> Option<Register> {
        let (word, width, other) = (self.word, self.width(), self.source(M));
        let otherwise = match (word.bit(30), word.bit(10)) {
            (false, increments) => self.steps.compute(Add, width, other, i64::from(increments)),
            (true, false) => self.steps.unary(UnaryOperator::Not, width, other),
            (true, true) => self.steps.unary(UnaryOperator::Negate, width, other),
        };
        Some(self.steps.select(condition(word.bits(15, 12))?, width, self.source(N), otherwise))
    }

    fn multiply(&mut self) -> Option<Register> {
        let (word, width, signed) = (self.word, self.width(), !self.word.bit(23));
        let [left, right] = match word.bits(22, 21) {
            0 => [N, M].map(|field| self.source(field)),
            1 => {
                [N, M].map(|field| self.steps.extend(Extension { from: Width::W32, signed }, self.source(field)).into())
            }
            2 => return Some(self.steps.wide(MultiplyHigh { signed }, self.source(N), self.source(M))),
            _ => return None,
        };
        let product = self.steps.compute(Multiply, width, left, right);
        Some(self.steps.compute(if word.bit(15) { Subtract } else { Add }, width, self.source(A), product))
    }

    /// Division by 0 gives 0, and the one quotient that overflows wraps around.
    fn divide(&mut self) -> Register {
        let (width, signed, left, right) = (self.width(), self.word.bit(10), self.source(N), self.source(M));
        let steps = &mut *self.steps;
        let (special, done) = (steps.label(), steps.label());
        let shifted = steps.compute(Add, width, right, i64::from(signed));
        let is_special = steps.holds(width, shifted, Condition::BelowOrEqual, i64::from(signed));
        steps.skip_unless_zero(is_special, special);
        let quotient = steps.compute(Divide { signed }, width, left, right);
        steps.skip(None, done);
        steps.bind(special);
        let product = steps.compute(Multiply, width, left, right);
        steps.copy(width, quotient, product);
        steps.bind(done);
        quotient
    }

    fn rearrange_bits(&mut self) -> Option<Register> {
        let (width, from) = (self.width(), self.source(N));
        let steps = &mut *self.steps;
        let from = steps.value(width, from);
        Some(match self.word.bits(12, 10) {
            0 => steps.reverse_bits(width, from),
            1 => steps.swap_runs(from, 8, 0x00ff_00ff_00ff_00ff),
            2 => {
                let reversed = steps.unary(UnaryOperator::ReverseBytes, Width::W64, from);
                steps.wide(regraft_ir::BinaryOperator::Shift(Shift::RotateRight), reversed, 32)
            }
            4 => steps.leading_zeros(width, from),
            5 => {
                let shifted = steps.compute(SIGNED_RIGHT, width, from, 1);
                let changes = steps.compute(Xor, width, from, shifted);
                let zeros = steps.leading_zeros(width, changes);
                steps.wide(Subtract, zeros, 1)
            }
            _ => return None,
        })
    }

    fn compare_with_carry(&mut self) -> Option<()> {
        use regraft_ir::BinaryOperator::{AddWithCarry, SubtractWithBorrow};
        let operator = if self.word.bit(30) { SubtractWithBorrow } else { AddWithCarry };
        let (to, left, right) = (Operand::from(self.steps.temporary()), self.source(N), self.source(M));
        self.steps.push(Operation::Binary { operator, width: self.width(), to, left, right, flags: Flags::Set });
        Some(())
    }
}
