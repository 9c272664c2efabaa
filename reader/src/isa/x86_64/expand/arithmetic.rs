//! Multiplication and division, whose operands may be twice as wide as a register.

use iced_x86::Mnemonic;
use regraft_ir::BinaryOperator::{Add, And, Divide, Multiply, MultiplyHigh, Or, Subtract, Xor};
use regraft_ir::Condition::{AboveOrEqual, Equal, NotEqual};
use regraft_ir::{Extension, Register, Signal, Width};

use super::{Expander, RAX, RDX};
use crate::isa::expand::{LEFT, RIGHT, SIGNED_RIGHT, Steps, sign_bit};

impl Expander<'_> {
    pub(super) fn spread_sign(&mut self) {
        let width = match self.instruction.mnemonic() {
            Mnemonic::Cwd => Width::W16,
            Mnemonic::Cdq => Width::W32,
            _ => Width::W64,
        };
        let value = self.steps.extend(Extension::sign(width), RAX);
        let sign = self.steps.wide(SIGNED_RIGHT, value, 63);
        self.steps.copy(width, RDX, sign);
    }

    pub(super) fn multiply(&mut self) -> Option<()> {
        let (count, mnemonic) = (self.instruction.op_count(), self.instruction.mnemonic());
        let ((to, width), signed) = (self.destination()?, mnemonic == Mnemonic::Imul);
        let left = match mnemonic {
            Mnemonic::Mulx => RDX.into(),
            _ if count == 1 => RAX.into(),
            _ => self.operands.get(count - 2)?,
        };
        let (steps, extension) = (&mut *self.steps, Extension { from: width, signed });
        let (left, right) = (steps.extend(extension, left), steps.extend(extension, self.operands.get(count - 1)?));
        let low = steps.wide(Multiply, left, right);
        let (high, overflows) = if width == Width::W64 {
            let high = steps.wide(MultiplyHigh { signed }, left, right);
            let expected = if signed { steps.wide(SIGNED_RIGHT, low, 63) } else { steps.value(width, 0) };
            (high, steps.holds(Width::W64, high, NotEqual, expected))
        } else {
            let kept = steps.extend(extension, low);
            (steps.wide(RIGHT, low, i64::from(width.bits())), steps.holds(Width::W64, low, NotEqual, kept))
        };
        match (mnemonic, count) {
            (Mnemonic::Mulx, _) => {
                steps.copy(width, self.operands.get(1)?, low);
                steps.copy(width, to, high);
                return Some(());
            }
            (_, 1) => self.set_halves(width, low, high),
            _ => steps.copy(width, to, low),
        }
        self.steps.set_flag(Register::CARRY, overflows);
        self.steps.set_flag(Register::OVERFLOW, overflows);
        Some(())
    }

    fn set_halves(&mut self, width: Width, low: Register, high: Register) {
        if width == Width::W8 {
            let both = self.steps.join(width, &[low, high]);
            self.steps.copy(Width::W16, RAX, both[0]);
        } else {
            self.steps.copy(width, RAX, low);
            self.steps.copy(width, RDX, high);
        }
    }

    pub(super) fn divide(&mut self) -> Option<()> {
        let ((divisor, width), signed) = (self.destination()?, self.instruction.mnemonic() == Mnemonic::Idiv);
        let (steps, extension) = (&mut *self.steps, Extension { from: width, signed });
        let divisor = steps.extend(extension, divisor);
        let low = steps.value(width, RAX);
        if width < Width::W64 {
            let high = if width == Width::W8 { steps.wide(RIGHT, RAX, 8) } else { RDX };
            let high = steps.extend(extension, high);
            steps.update(high, LEFT, i64::from(width.bits()));
            steps.update(low, Or, high);
        }
        let [fault, long, done] = [(); 3].map(|()| steps.label());
        let quotient = steps.temporary();
        steps.skip_if_zero(divisor, fault);
        if width == Width::W64 {
            let usual = if signed { steps.wide(SIGNED_RIGHT, low, 63) } else { steps.value(width, 0) };
            let is_long = steps.holds(width, RDX, NotEqual, usual);
            steps.skip_unless_zero(is_long, long);
        }
        if signed {
            let is_lowest = steps.holds(Width::W64, low, Equal, i64::MIN);
            let negates = steps.holds(Width::W64, divisor, Equal, -1);
            let overflows = steps.wide(And, is_lowest, negates);
            steps.skip_unless_zero(overflows, fault);
        }
        let short = steps.wide(Divide { signed }, low, divisor);
        steps.copy(Width::W64, quotient, short);
        let kept = steps.extend(extension, short);
        if width == Width::W64 {
            steps.skip(None, done);
            steps.bind(long);
            let long = if signed { divide_signed } else { divide_long }(steps, [low, RDX], divisor, fault);
            steps.copy(Width::W64, quotient, long);
            steps.skip(None, done);
        } else {
            let fits = steps.holds(Width::W64, kept, Equal, short);
            steps.skip_unless_zero(fits, done);
        }
        steps.bind(fault);
        steps.fault(Signal::Arithmetic);
        steps.bind(done);
        let product = steps.wide(Multiply, quotient, divisor);
        let remainder = steps.wide(Subtract, low, product);
        self.set_halves(width, quotient, remainder);
        Some(())
    }
}

/// Divides 128 bits by 64, one bit at a time. Goes to `fault` if the quotient does not fit.
fn divide_long(steps: &mut Steps, [low, high]: [Register; 2], divisor: Register, fault: u8) -> Register {
    let overflows = steps.holds(Width::W64, high, AboveOrEqual, divisor);
    steps.skip_unless_zero(overflows, fault);
    let (quotient, rest, rounds) = (steps.value(Width::W64, low), steps.value(Width::W64, high), steps.temporary());
    steps.copy(Width::W64, rounds, 64);
    let again = steps.here();
    let (spilled, next) = (steps.wide(RIGHT, rest, 63), steps.wide(RIGHT, quotient, 63));
    steps.update(rest, LEFT, 1);
    steps.update(rest, Or, next);
    let goes = steps.holds(Width::W64, rest, AboveOrEqual, divisor);
    steps.update(goes, Or, spilled);
    let taken = steps.wide(Multiply, goes, divisor);
    steps.update(rest, Subtract, taken);
    steps.update(quotient, LEFT, 1);
    steps.update(quotient, Or, goes);
    steps.update(rounds, Subtract, 1);
    steps.skip_unless_zero(rounds, again);
    quotient
}

fn divide_signed(steps: &mut Steps, [low, high]: [Register; 2], divisor: Register, fault: u8) -> Register {
    let negate_if = |steps: &mut Steps, sign, value| {
        let flipped = steps.wide(Xor, value, sign);
        steps.wide(Subtract, flipped, sign)
    };
    let (sign, divisor_sign) = (steps.wide(SIGNED_RIGHT, high, 63), steps.wide(SIGNED_RIGHT, divisor, 63));
    let (carry, upper) = (steps.holds(Width::W64, low, Equal, 0), steps.wide(Xor, high, sign));
    steps.update(carry, And, sign);
    steps.update(upper, Add, carry);
    let (lower, size) = (negate_if(steps, sign, low), negate_if(steps, divisor_sign, divisor));
    let magnitude = divide_long(steps, [lower, upper], size, fault);
    steps.update(sign, Xor, divisor_sign);
    let limit = steps.wide(Subtract, sign_bit(Width::W64), sign);
    let overflows = steps.holds(Width::W64, magnitude, AboveOrEqual, limit);
    steps.skip_unless_zero(overflows, fault);
    negate_if(steps, sign, magnitude)
}
