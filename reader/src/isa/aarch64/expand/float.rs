//! Scalar floating point, of single and double precision.

use regraft_ir::BinaryOperator::{And, Or, Xor};
use regraft_ir::FloatOperator::{self, Add, Divide, Multiply, MultiplyAdd, Resize, Round, SquareRoot, Subtract};
use regraft_ir::{Extension, Operation, Register, Relations, Rounding, Width};

use super::Field::{self, A, D, M, N};
use super::{Expander, condition};
use crate::isa::expand::sign_bit;

/// The bits of a number that both precisions hold exactly.
fn bits_of(number: f64, width: Width) -> i64 {
    if width == Width::W64 { number.to_bits() as i64 } else { (number as f32).to_bits().into() }
}

/// The number that an instruction states in eight bits.
pub(super) fn small_constant(byte: u32, width: Width) -> i64 {
    let exponent = (byte >> 4 & 7 ^ 4) as i32 - 3;
    let magnitude = f64::from(16 + (byte & 15)) / 16.0 * 2_f64.powi(exponent);
    bits_of(if byte & 0x80 == 0 { magnitude } else { -magnitude }, width)
}

impl Expander<'_> {
    fn scalar(&self, field: Field) -> Register {
        self.halves(field)[0]
    }

    pub(super) fn float(&mut self) -> Option<()> {
        let word = self.word;
        if word.is(0xfffe_fc00, 0x9eae_0000) {
            match word.bit(16) {
                true => self.steps.copy(Width::W64, self.halves(D)[1], self.source(N)),
                false => self.set(D, Width::W64, self.halves(N)[1]),
            }
            return Some(());
        }
        let width = *[Width::W32, Width::W64].get(word.bits(23, 22) as usize)?;
        let (left, right) = (self.scalar(N), self.scalar(M));
        let result = match word.bits(15, 10).trailing_zeros() {
            _ if word.bit(24) => {
                let (left, addend) = (self.negate_if(word.bit(21) != word.bit(15), width, left), self.scalar(A));
                let addend = self.negate_if(word.bit(21), width, addend);
                self.steps.float(MultiplyAdd, width, &[left, right, addend])
            }
            _ if !word.bit(21) || word.bits(15, 10) == 0 => return self.convert(width),
            0 if word.bit(11) => self.steps.select(condition(word.bits(15, 12))?, width, left, right),
            0 => return self.compare_if(Operation::FloatCompare { width, left, right }),
            1 => self.two_sources(word.bits(15, 12), width, left, right)?,
            2 => self.steps.value(width, small_constant(word.bits(20, 13), width)),
            3 => {
                let right = if word.bit(3) { self.steps.value(width, 0) } else { right };
                self.steps.push(Operation::FloatCompare { width, left, right });
                return Some(());
            }
            4 => self.one_source(width, left)?,
            _ => return None,
        };
        self.set_vector(word.number(D), &[result]);
        Some(())
    }

    pub(super) fn negate_if(&mut self, negates: bool, width: Width, value: Register) -> Register {
        if negates { self.steps.compute(Xor, width, value, sign_bit(width)) } else { value }
    }

    pub(super) fn absolute(&mut self, width: Width, value: Register) -> Register {
        self.steps.compute(And, width, value, !sign_bit(width))
    }

    fn one_source(&mut self, width: Width, from: Register) -> Option<Register> {
        Some(match (self.word.bits(20, 15), width) {
            (0, _) => self.steps.value(width, from),
            (1, _) => self.absolute(width, from),
            (2, _) => self.negate_if(true, width, from),
            (3, _) => self.steps.float(SquareRoot, width, &[from]),
            (4, Width::W64) => self.steps.float(Resize, Width::W32, &[from]),
            (5, Width::W32) => self.steps.float(Resize, Width::W64, &[from]),
            (opcode @ 8..=12, _) => self.round(opcode - 8, width, from),
            (14 | 15, _) => self.round(0, width, from),
            _ => return None,
        })
    }

    /// Mode 4 takes ties away from zero.
    fn round(&mut self, mode: u32, width: Width, from: Register) -> Register {
        let modes = [Rounding::Nearest, Rounding::Up, Rounding::Down, Rounding::TowardZero];
        if let Some(&rounding) = modes.get(mode as usize) {
            return self.steps.float(Round(rounding), width, &[from]);
        }
        // The number just below a half takes only a tie or more across the next whole number.
        let sign = self.steps.compute(And, width, from, sign_bit(width));
        let nudge = self.steps.compute(Or, width, sign, bits_of(0.5, width) - 1);
        let nudged = self.steps.float(Add, width, &[from, nudge]);
        self.steps.float(Round(Rounding::TowardZero), width, &[nudged])
    }

    fn two_sources(&mut self, opcode: u32, width: Width, left: Register, right: Register) -> Option<Register> {
        Some(match opcode {
            0..4 => self.steps.float([Multiply, Divide, Add, Subtract][opcode as usize], width, &[left, right]),
            4..8 => self.extreme(opcode & 1 == 0, opcode & 2 != 0, width, [left, right]),
            8 => {
                let product = self.steps.float(Multiply, width, &[left, right]);
                self.negate_if(true, width, product)
            }
            _ => return None,
        })
    }

    /// `fmax`, `fmin`, and their forms that prefer a number to a quiet NaN. Zeros are ordered by their signs.
    fn extreme(&mut self, is_larger: bool, prefers_numbers: bool, width: Width, operands: [Register; 2]) -> Register {
        let steps = &mut *self.steps;
        let [mut left, mut right] = operands.map(|operand| steps.value(width, operand));
        if prefers_numbers {
            let quiet = if width == Width::W64 { 0x7ff8 << 48 } else { 0x7fc0_0000 };
            [left, right] = [[left, right], [right, left]].map(|[value, other]| {
                let top = steps.wide(And, value, quiet);
                let is_quiet = steps.holds(width, top, regraft_ir::Condition::Equal, quiet);
                steps.choose(is_quiet, other, value)
            });
        }
        let mut result = steps.compute(if is_larger { And } else { Or }, width, left, right);
        let (wins, not_a_number) =
            (if is_larger { Relations::GREATER } else { Relations::LESS }, steps.float(Add, width, &[left, right]));
        for (relation, value) in [(wins, left), (wins.swapped(), right), (Relations::UNORDERED, not_a_number)] {
            let holds = steps.relates(width, left, relation, right);
            result = steps.choose(holds, value, result);
        }
        result
    }

    /// Between a general and a vector register.
    fn convert(&mut self, width: Width) -> Option<()> {
        let word = self.word;
        let integer = Extension { from: self.width(), signed: !word.bit(16) };
        let fraction_bits = if word.bit(21) { 0 } else { 64 - word.bits(15, 10) as i32 };
        match (word.bits(18, 17), word.bits(20, 19)) {
            (1, 0) => {
                let from = self.steps.value(integer.from, self.source(N));
                let result = self.integer_to_float(width, integer, fraction_bits, from);
                self.set_vector(word.number(D), &[result]);
            }
            (3, 0) if word.bit(16) => {
                let value = self.steps.value(width, self.source(N));
                self.set_vector(word.number(D), &[value]);
            }
            (3, 0) => self.set(D, width, self.scalar(N)),
            (0, mode) | (mode @ 2, 0) => {
                let mode = if word.bit(18) { 2 * mode } else { mode };
                let result = self.float_to_integer(width, integer, (mode, fraction_bits), self.scalar(N));
                self.set(D, integer.from, result);
            }
            _ => return None,
        }
        Some(())
    }

    fn scale(&mut self, width: Width, value: Register, exponent: i32) -> Register {
        if exponent == 0 {
            return value;
        }
        let factor = self.steps.value(width, bits_of(2_f64.powi(exponent), width));
        self.steps.float(Multiply, width, &[value, factor])
    }

    pub(super) fn integer_to_float(
        &mut self,
        width: Width,
        integer: Extension,
        fraction_bits: i32,
        from: Register,
    ) -> Register {
        let whole = self.steps.float(FloatOperator::FromInteger(integer), width, &[from]);
        self.scale(width, whole, -fraction_bits)
    }

    pub(super) fn float_to_integer(
        &mut self,
        width: Width,
        integer: Extension,
        (mode, fraction_bits): (u32, i32),
        from: Register,
    ) -> Register {
        let scaled = self.scale(width, from, fraction_bits);
        let whole = if mode == 3 { scaled } else { self.round(mode, width, scaled) };
        self.steps.float(FloatOperator::ToInteger { integer, saturates: true }, width, &[whole])
    }
}
