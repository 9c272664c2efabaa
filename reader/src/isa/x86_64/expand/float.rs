//! Floating point in SSE and AVX registers.

use regraft_ir::FloatOperator::{self, Add, Divide, Multiply, MultiplyAdd, Resize, SquareRoot, Subtract};
use regraft_ir::{BinaryOperator, Extension, Operand, Operation, Register, Relations, Rounding, Width};

use super::Expander;
use crate::isa::expand::{Steps, sign_bit};

impl Expander<'_> {
    /// `name` is the mnemonic without AVX's `v`.
    pub(super) fn float(&mut self, name: &str) -> Option<()> {
        if let Some(conversion) = name.strip_prefix("cvt") {
            return self.convert(conversion);
        }
        let (stem, is_scalar, width) = match name.split_at_checked(name.len().checked_sub(2)?)? {
            (stem, "ss") => (stem, true, Width::W32),
            (stem, "sd") => (stem, true, Width::W64),
            (stem, "ps") => (stem, false, Width::W32),
            (stem, "pd") => (stem, false, Width::W64),
            _ => return None,
        };
        let [left, right] = self.sources()?;
        if matches!(stem, "comi" | "ucomi") {
            self.steps.push(Operation::FloatCompare { width, left: left[0], right: right[0] });
            return Some(());
        }
        if let (Some(fused), true) = (stem.strip_prefix('f'), is_scalar) {
            return self.fused(fused, width, [left[0], right[0]]);
        }
        let control = self.instruction.immediate8();
        let operator = Operator::named(stem, control)?;
        let apply = |steps: &mut Steps, left, right| operator.apply(steps, width, left, right);
        if is_scalar {
            let result = apply(self.steps, left[0], right[0]);
            return self.set_scalar(width, result, &left);
        }
        let left = if left.len() == right.len() { &left } else { &right };
        let result = self.steps.lanewise(width, [left, &right], apply);
        self.set_vector(&result)
    }

    /// Such as `nmadd213`, whose digits say which operands are multiplied and which is added.
    fn fused(&mut self, name: &str, width: Width, [second, third]: [Register; 2]) -> Option<()> {
        let first = self.parts(0)?;
        let (kind, order) = name.split_at_checked(name.len().checked_sub(3)?)?;
        let [mut a, b, mut c] = match order {
            "132" => [first[0], third, second],
            "213" => [second, first[0], third],
            "231" => [second, third, first[0]],
            _ => return None,
        };
        if kind.starts_with('n') {
            a = self.steps.compute(BinaryOperator::Xor, width, a, sign_bit(width));
        }
        if kind.ends_with("sub") {
            c = self.steps.compute(BinaryOperator::Xor, width, c, sign_bit(width));
        }
        let result = self.steps.float(MultiplyAdd, width, &[a, b, c]);
        self.set_scalar(width, result, &first)
    }

    fn convert(&mut self, name: &str) -> Option<()> {
        use Width::{W32, W64};
        let last = self.instruction.op_count() - 1;
        let (truncates, name) = name.strip_prefix('t').map_or((false, name), |rest| (true, rest));
        let (operator, width) = match name {
            "ss2sd" => (Resize, W64),
            "sd2ss" => (Resize, W32),
            "si2ss" => (FloatOperator::FromInteger(Extension::sign(self.operands.width(last)?)), W32),
            "si2sd" => (FloatOperator::FromInteger(Extension::sign(self.operands.width(last)?)), W64),
            "ss2si" | "sd2si" => {
                let ((to, size), width) = (self.destination()?, if name == "ss2si" { W32 } else { W64 });
                let mut from = self.parts(1)?[0];
                if !truncates {
                    from = self.steps.float(FloatOperator::Round(Rounding::Nearest), width, &[from]);
                }
                let operator = FloatOperator::ToInteger { integer: Extension::sign(size), saturates: false };
                let result = self.steps.float(operator, width, &[from]);
                self.steps.copy(size, to, result);
                return Some(());
            }
            "dq2ps" => return self.convert_lanes(FloatOperator::FromInteger(Extension::sign(W32)), W32),
            "dq2pd" => return self.convert_lanes(FloatOperator::FromInteger(Extension::sign(W32)), W64),
            "ps2pd" => return self.convert_lanes(Resize, W64),
            _ => return None,
        };
        let [rest, from] = self.sources()?;
        let result = self.steps.float(operator, width, &from[..1]);
        self.set_scalar(width, result, &rest)
    }

    /// From lanes of 32 bits.
    fn convert_lanes(&mut self, operator: FloatOperator, width: Width) -> Option<()> {
        let (from, count) = (self.parts(1)?, self.instruction.op0_register().size() / width.bytes() as usize);
        let lanes = self.steps.split(Width::W32, &from);
        let lanes: Vec<_> =
            lanes.get(..count)?.iter().map(|&lane| self.steps.float(operator, width, &[lane])).collect();
        let result = self.steps.join(width, &lanes);
        self.set_vector(&result)
    }

    /// The destination becomes `rest`, with its lowest lane replaced.
    pub(super) fn set_scalar(&mut self, width: Width, value: Register, rest: &[Register]) -> Option<()> {
        let low = if width == Width::W64 { value } else { self.steps.value(Width::W64, Operand::from(rest[0])) };
        if width < Width::W64 {
            self.steps.push(Operation::Deposit { width, to: low, from: value });
        }
        self.set_vector(&[low, *rest.get(1)?])
    }
}

#[derive(Clone, Copy)]
enum Operator {
    Unary(FloatOperator),
    Binary(FloatOperator),
    /// The first operand if it has this relation to the second, and else the second.
    Extreme(Relations),
    Mask(Relations),
}

impl Operator {
    fn named(stem: &str, control: u8) -> Option<Self> {
        const ROUNDINGS: [Rounding; 4] = [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero];
        const USES_CURRENT_MODE: u8 = 4;
        Some(match stem {
            "add" => Self::Binary(Add),
            "sub" => Self::Binary(Subtract),
            "mul" => Self::Binary(Multiply),
            "div" => Self::Binary(Divide),
            "sqrt" => Self::Unary(SquareRoot),
            "round" if control & USES_CURRENT_MODE != 0 => Self::Unary(FloatOperator::Round(Rounding::Nearest)),
            "round" => Self::Unary(FloatOperator::Round(ROUNDINGS[usize::from(control & 3)])),
            "min" => Self::Extreme(Relations::LESS),
            "max" => Self::Extreme(Relations::GREATER),
            "cmp" => Self::Mask(predicate(control)?),
            _ => return None,
        })
    }

    fn apply(self, steps: &mut Steps, width: Width, left: Register, right: Register) -> Register {
        match self {
            Self::Unary(operator) => steps.float(operator, width, &[right]),
            Self::Binary(operator) => steps.float(operator, width, &[left, right]),
            Self::Extreme(relation) => {
                let is_first = steps.relates(width, left, relation, right);
                steps.choose(is_first, left, right)
            }
            Self::Mask(relations) => {
                let holds = steps.relates(width, left, relations, right);
                steps.wide(BinaryOperator::Subtract, 0, holds)
            }
        }
    }
}

/// SSE's eight. AVX's further ones differ between its encodings.
fn predicate(control: u8) -> Option<Relations> {
    let plain = [Relations::EQUAL, Relations::LESS, Relations::LESS.or(Relations::EQUAL), Relations::UNORDERED];
    let relations = plain[usize::from(control & 3)];
    (control < 8).then(|| if control & 4 == 0 { relations } else { relations.negated() })
}
