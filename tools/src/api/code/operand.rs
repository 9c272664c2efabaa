//! What operations work on.

use regraft_ir as ir;

use super::Register;
use super::mirror::{Plain, mirror};

mirror! {
    /// How many bits an operation works on. A result of 32 bits clears the upper half of its register, and a narrower
    /// one keeps the rest.
    #[derive(PartialOrd, Ord)]
    pub enum Width = Width {
        /// One byte.
        W8,
        /// Two bytes.
        W16,
        /// Four bytes.
        W32,
        /// Eight bytes.
        W64,
    }

    /// A way to move bits.
    pub enum Shift = Shift {
        /// Upward.
        Left,
        /// Downward, with zeros above.
        Right,
        /// Downward, with copies of the sign above.
        ArithmeticRight,
        /// Downward, and round to the top.
        RotateRight,
    }

    /// What an address starts from.
    pub enum Base = Base {
        /// Zero.
        None,
        /// A register's value.
        Register(register: Register),
        /// The address of the instruction's [target](crate::Instruction::target).
        Target,
        /// The running thread's own storage.
        Thread,
    }

    /// A value or a place. A [`Register`], an `i64` and a [`Memory`] convert with `into`.
    pub enum Operand = Operand {
        /// A register.
        Register(register: Register),
        /// A constant, sign-extended from the operation's width.
        Immediate(value: i64),
        /// Memory.
        Memory(memory: Memory),
        /// A register, widened and then shifted left.
        Extended(index: Index),
        /// A register, shifted by so many bits.
        Shifted(register: Register, shift: Shift, bits: u8),
    }
}

impl Width {
    /// How many bytes that is.
    pub const fn bytes(self) -> u64 {
        1 << (self as u64)
    }
}

/// How the low part of a value is widened. `Zero(Width::W64)` leaves it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extension {
    /// From this width, with zeros.
    Zero(Width),
    /// From this width, with copies of its sign.
    Sign(Width),
}

/// A register, widened and then shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Index {
    /// The register.
    pub register: Register,
    /// How it is widened.
    pub extension: Extension,
    /// By how many bits it is shifted.
    pub shift: u8,
}

/// The address `base + index + displacement`, or as an [`Operand`] the memory there.
///
/// ```
/// use regraft::code::{Base, Memory, Register};
///
/// let (table, index) = (Register::general(7), Register::general(6));
/// let entry = Memory::at(table, 0).indexed(index, 3);
/// assert_eq!((entry.base, entry.index.unwrap().register), (Base::Register(table), index));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Memory {
    /// What it starts from.
    pub base: Base,
    /// A register that is added.
    pub index: Option<Index>,
    /// A constant that is added.
    pub displacement: i64,
}

impl Memory {
    /// `base + displacement`.
    pub const fn at(base: Register, displacement: i64) -> Self {
        Self { base: Base::Register(base), index: None, displacement }
    }

    /// The same, with `register << shift` as its index.
    #[must_use]
    pub const fn indexed(self, register: Register, shift: u8) -> Self {
        Self { index: Some(Index { register, extension: Extension::Zero(Width::W64), shift }), ..self }
    }

    pub(crate) const TARGET: Self = Self { base: Base::Target, index: None, displacement: 0 };

    pub(crate) fn from_ir(ir::Memory { base, index, displacement }: ir::Memory) -> Self {
        Self { base: Base::from_ir(base), index: index.map(Index::from_ir), displacement }
    }

    pub(super) fn to_ir(self) -> ir::Memory {
        ir::Memory { base: self.base.to_ir(), index: self.index.map(Index::to_ir), displacement: self.displacement }
    }
}

converts!(From<Register> for Operand, |register| Self::Register(register));
converts!(From<i64> for Operand, |value| Self::Immediate(value));
converts!(From<Memory> for Operand, |memory| Self::Memory(memory));

impl Extension {
    pub(super) fn from_ir(ir::Extension { from, signed }: ir::Extension) -> Self {
        if signed { Self::Sign(Width::from_ir(from)) } else { Self::Zero(Width::from_ir(from)) }
    }

    pub(super) fn to_ir(self) -> ir::Extension {
        match self {
            Self::Zero(from) => ir::Extension::zero(from.to_ir()),
            Self::Sign(from) => ir::Extension::sign(from.to_ir()),
        }
    }
}

impl Index {
    fn from_ir(ir::Index { register, extension, shift }: ir::Index) -> Self {
        Self { register: Register::from_ir(register), extension: Extension::from_ir(extension), shift }
    }

    fn to_ir(self) -> ir::Index {
        ir::Index { register: self.register.to_ir(), extension: self.extension.to_ir(), shift: self.shift }
    }
}
