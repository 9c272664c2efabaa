//! Counting and moving bits. Each operand has zeros above its width.

use regraft_ir::BinaryOperator::{Add, And, Multiply, Or, Subtract, Xor};
use regraft_ir::{Condition, Flags, Operand, Operation, Register, UnaryOperator, Width};

use super::{LEFT, RIGHT, SIGNED_RIGHT, Steps};

/// Every other run of 1, 2 and 4 bits.
const STRIPES: [(i64, i64); 3] = [(1, 0x5555_5555_5555_5555), (2, 0x3333_3333_3333_3333), (4, 0x0f0f_0f0f_0f0f_0f0f)];

impl Steps {
    pub fn unary(&mut self, operator: UnaryOperator, width: Width, from: impl Into<Operand>) -> Register {
        let to = self.temporary();
        self.push(Operation::Unary { operator, width, to: to.into(), from: from.into(), flags: Flags::Keep });
        to
    }

    /// `length` bits from `lowest` up, widened.
    pub fn bit_field(&mut self, from: impl Into<Operand>, lowest: u32, length: u32, signed: bool) -> Register {
        let at_top = self.wide(LEFT, from, i64::from(64 - lowest - length));
        self.wide(if signed { SIGNED_RIGHT } else { RIGHT }, at_top, i64::from(64 - length))
    }

    pub fn leading_zeros(&mut self, width: Width, from: Register) -> Register {
        let never_zero = self.wide(Or, from, 1);
        let highest = self.unary(UnaryOperator::HighestBit, Width::W64, never_zero);
        let above = self.wide(Xor, highest, i64::from(width.bits() - 1));
        let is_zero = self.holds(Width::W64, from, Condition::Equal, 0);
        self.wide(Add, above, is_zero)
    }

    pub fn trailing_zeros(&mut self, width: Width, from: Register) -> Register {
        let negated = self.wide(Subtract, 0, from);
        let lowest = self.wide(And, negated, from);
        let below = self.compute(Subtract, width, lowest, 1);
        let rest = self.leading_zeros(width, below);
        self.wide(Subtract, i64::from(width.bits()), rest)
    }

    /// Each byte becomes the number of its bits that are set.
    pub fn ones_in_bytes(&mut self, from: Register) -> Register {
        STRIPES.into_iter().fold(from, |counts, (run, mask)| {
            let (low, shifted) = (self.wide(And, counts, mask), self.wide(RIGHT, counts, run));
            let high = self.wide(And, shifted, mask);
            self.wide(Add, low, high)
        })
    }

    pub fn ones(&mut self, from: Register) -> Register {
        let counts = self.ones_in_bytes(from);
        let sums = self.wide(Multiply, counts, 0x0101_0101_0101_0101);
        self.wide(RIGHT, sums, 56)
    }

    /// Exchanges the runs of bits that `mask` has with those just above them.
    pub fn swap_runs(&mut self, from: Register, run: i64, mask: i64) -> Register {
        let (down, up) = (self.wide(RIGHT, from, run), self.wide(LEFT, from, run));
        self.blend(mask, down, up)
    }

    pub fn reverse_bits(&mut self, width: Width, from: Register) -> Register {
        let bytes = self.unary(UnaryOperator::ReverseBytes, width, from);
        STRIPES.into_iter().fold(bytes, |bits, (run, mask)| self.swap_runs(bits, run, mask))
    }
}
