//! The neutral operators of scalar floating point: IEEE 754 numbers of 32 or 64 bits, rounded to nearest.

use crate::{Architecture, Condition, Extension};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Ties go to the even neighbour.
    Nearest,
    Down,
    Up,
    TowardZero,
}

/// The operation's width is that of its floating-point operands, or of its result where that is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `a * b + c`, rounded once.
    MultiplyAdd,
    SquareRoot,
    /// To a whole number.
    Round(Rounding),
    /// From the other width.
    Resize,
    FromInteger(Extension),
    /// Truncates. What does not fit gives the nearest integer (0 for a NaN) if it `saturates`, and else the lowest.
    ToInteger {
        integer: Extension,
        saturates: bool,
    },
    /// 1 if the first operand has one of these relations to the second, and else 0.
    Holds(Relations),
}

impl FloatOperator {
    pub fn operand_count(self) -> usize {
        match self {
            Self::MultiplyAdd => 3,
            Self::Add | Self::Subtract | Self::Multiply | Self::Divide | Self::Holds(_) => 2,
            Self::SquareRoot | Self::Round(_) | Self::Resize | Self::FromInteger(_) | Self::ToInteger { .. } => 1,
        }
    }
}

/// Some of the four ways in which one number may compare with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relations(u8);

impl Relations {
    pub const NONE: Self = Self(0);
    pub const LESS: Self = Self(1);
    pub const EQUAL: Self = Self(2);
    pub const GREATER: Self = Self(4);
    pub const UNORDERED: Self = Self(8);

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn negated(self) -> Self {
        Self(self.0 ^ 15)
    }

    /// The relations that hold once the operands have changed places.
    pub const fn swapped(self) -> Self {
        Self(self.0 & 10 | (self.0 & 1) << 2 | (self.0 & 4) >> 2)
    }

    /// What a condition means after [`Operation::FloatCompare`](crate::Operation::FloatCompare).
    pub fn of(condition: Condition, architecture: Architecture) -> Self {
        let flags = &architecture.table().float_flags;
        let [zero, below, sign, overflow, parity] =
            [flags.zero, flags.below, flags.sign, flags.overflow, flags.parity].map(|relations| relations.0);
        Self(match condition {
            Condition::Equal => zero,
            Condition::Below => below,
            Condition::BelowOrEqual => below | zero,
            Condition::Less => sign ^ overflow,
            Condition::LessOrEqual => (sign ^ overflow) | zero,
            Condition::Negative => sign,
            Condition::Overflow => overflow,
            Condition::EvenParity => parity,
            _ => return Self::of(condition.negated(), architecture).negated(),
        })
    }
}
