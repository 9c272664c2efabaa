//! What operations work on.

use regraft_ir as ir;

use super::Register;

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
}

impl Width {
    /// How many bytes that is.
    pub const fn bytes(self) -> u64 {
        self.to_ir().bytes()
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

/// What an address starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Base {
    /// Zero.
    None,
    /// A register's value.
    Register(Register),
    /// The address of the instruction's [target](crate::Instruction::target).
    Target,
    /// The running thread's own storage.
    Thread,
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
}

/// A value or a place. A [`Register`], an `i64` and a [`Memory`] convert with `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// A register.
    Register(Register),
    /// A constant, sign-extended from the operation's width.
    Immediate(i64),
    /// Memory.
    Memory(Memory),
    /// A register, widened and then shifted left.
    Extended(Index),
    /// A register, shifted by so many bits.
    Shifted(Register, Shift, u8),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Self {
        Self::Immediate(value)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Self::Memory(memory)
    }
}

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

impl Memory {
    pub(crate) const TARGET: Self = Self { base: Base::Target, index: None, displacement: 0 };

    pub(crate) fn from_ir(ir::Memory { base, index, displacement }: ir::Memory) -> Self {
        let base = match base {
            ir::Base::None => Base::None,
            ir::Base::Register(register) => Base::Register(Register::from_ir(register)),
            ir::Base::Target => Base::Target,
            ir::Base::Thread => Base::Thread,
        };
        Self { base, index: index.map(Index::from_ir), displacement }
    }

    pub(super) fn to_ir(self) -> ir::Memory {
        let base = match self.base {
            Base::None => ir::Base::None,
            Base::Register(register) => ir::Base::Register(register.to_ir()),
            Base::Target => ir::Base::Target,
            Base::Thread => ir::Base::Thread,
        };
        ir::Memory { base, index: self.index.map(Index::to_ir), displacement: self.displacement }
    }
}

impl Operand {
    pub(crate) fn from_ir(operand: ir::Operand) -> Self {
        match operand {
            ir::Operand::Register(register) => Self::Register(Register::from_ir(register)),
            ir::Operand::Immediate(value) => Self::Immediate(value),
            ir::Operand::Memory(memory) => Self::Memory(Memory::from_ir(memory)),
            ir::Operand::Extended(index) => Self::Extended(Index::from_ir(index)),
            ir::Operand::Shifted(register, shift, bits) => {
                Self::Shifted(Register::from_ir(register), Shift::from_ir(shift), bits)
            }
        }
    }

    pub(crate) fn to_ir(self) -> ir::Operand {
        match self {
            Self::Register(register) => ir::Operand::Register(register.to_ir()),
            Self::Immediate(value) => ir::Operand::Immediate(value),
            Self::Memory(memory) => ir::Operand::Memory(memory.to_ir()),
            Self::Extended(index) => ir::Operand::Extended(index.to_ir()),
            Self::Shifted(register, shift, bits) => ir::Operand::Shifted(register.to_ir(), shift.to_ir(), bits),
        }
    }
}
