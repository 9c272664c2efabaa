//! Neutral operations: what common instructions mean, in terms that fit every instruction set.
//!
//! A result of 32 bits clears the upper half of its register; one of 8 or 16 bits leaves the rest as it was.
//! An operation that names code or data does so through its instruction's [`Target`](crate::Target).

use crate::{CounterId, FloatOperator, ProbeId, Register, RegisterSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Width {
    W8,
    W16,
    W32,
    W64,
}

impl Width {
    pub const fn bytes(self) -> u64 {
        1 << self as u8
    }

    pub const fn bits(self) -> u32 {
        8 << self as u8
    }

    /// The largest unsigned value.
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub const fn from_bytes(bytes: usize) -> Option<Self> {
        match bytes {
            1 => Some(Self::W8),
            2 => Some(Self::W16),
            4 => Some(Self::W32),
            8 => Some(Self::W64),
            _ => None,
        }
    }
}

/// How the low part of a value is widened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extension {
    pub from: Width,
    pub signed: bool,
}

impl Extension {
    pub const NONE: Self = Self::zero(Width::W64);

    pub const fn zero(from: Width) -> Self {
        Self { from, signed: false }
    }

    pub const fn sign(from: Width) -> Self {
        Self { from, signed: true }
    }

    pub const fn apply(self, value: u64) -> u64 {
        let unused = 64 - self.from.bits();
        if self.signed { ((value << unused) as i64 >> unused) as u64 } else { value & self.from.mask() }
    }
}

/// A register, widened and then shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub register: Register,
    pub extension: Extension,
    pub shift: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    None,
    Register(Register),
    /// The address of the instruction's target.
    Target,
    /// The running thread's own storage.
    Thread,
}

/// The address `base + index + displacement`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Base,
    pub index: Option<Index>,
    pub displacement: i64,
}

impl Memory {
    pub const TARGET: Self = Self { base: Base::Target, index: None, displacement: 0 };

    pub const fn at(base: Register, displacement: i64) -> Self {
        Self { base: Base::Register(base), index: None, displacement }
    }

    /// The registers that form the address.
    pub fn registers(&self) -> RegisterSet {
        let base = if let Base::Register(base) = self.base { base.into() } else { RegisterSet::NONE };
        self.index.map_or(base, |index| base | index.register)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Left,
    Right,
    ArithmeticRight,
    RotateRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// Sign-extended from the operation's width.
    Immediate(i64),
    Memory(Memory),
    Extended(Index),
    Shifted(Register, Shift, u8),
}

impl Operand {
    /// The registers that are read to get the operand's value.
    pub fn registers(&self) -> RegisterSet {
        match *self {
            Self::Register(register) | Self::Shifted(register, ..) | Self::Extended(Index { register, .. }) => {
                register.into()
            }
            Self::Immediate(_) => RegisterSet::NONE,
            Self::Memory(memory) => memory.registers(),
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOperator {
    Add,
    AddWithCarry,
    Subtract,
    SubtractWithBorrow,
    /// The low half of the product.
    Multiply,
    /// The high half of a product of 64-bit numbers.
    MultiplyHigh {
        signed: bool,
    },
    /// Rounds toward zero. The divisor is not 0, and the quotient fits.
    Divide {
        signed: bool,
    },
    /// 1 if the condition would hold after subtracting, and else 0.
    Holds(Condition),
    And,
    Or,
    Xor,
    /// The amount is taken modulo 64 for 64-bit operations, and modulo 32 for the others.
    Shift(Shift),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOperator {
    Negate,
    Not,
    ReverseBytes,
    /// The place of the highest bit that is set. The operand is not 0.
    HighestBit,
}

/// What a fence keeps in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// Earlier loads, with all later accesses.
    Loads,
    /// Earlier stores, with later stores.
    Stores,
    All,
}

/// The operation whose flags a comparison sets, and whose result it drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Subtract,
    Add,
    And,
}

/// What an operation does to the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flags {
    Keep,
    /// They describe the result.
    Set,
    SetExceptCarry,
    /// Nobody looks, so the encoder chooses.
    Clobber,
}

/// A question about the flags, named for what it means after a subtraction. `Below` and `Above` are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Equal,
    NotEqual,
    Below,
    AboveOrEqual,
    BelowOrEqual,
    Above,
    Less,
    GreaterOrEqual,
    LessOrEqual,
    Greater,
    Negative,
    NotNegative,
    Overflow,
    NoOverflow,
    EvenParity,
    OddParity,
}

impl Condition {
    pub fn negated(self) -> Self {
        use Condition::*;
        // Each is declared next to its opposite.
        const FIRST: [Condition; 8] = [Equal, Below, BelowOrEqual, Less, LessOrEqual, Negative, Overflow, EvenParity];
        const SECOND: [Condition; 8] =
            [NotEqual, AboveOrEqual, Above, GreaterOrEqual, Greater, NotNegative, NoOverflow, OddParity];
        [SECOND, FIRST][self as usize % 2][self as usize / 2]
    }

    /// The flags that decide the answer.
    pub fn flags(self) -> RegisterSet {
        use Condition::*;
        RegisterSet::of(match self {
            Equal | NotEqual => &[Register::ZERO],
            Below | AboveOrEqual => &[Register::CARRY],
            BelowOrEqual | Above => &[Register::CARRY, Register::ZERO],
            Less | GreaterOrEqual => &[Register::SIGN, Register::OVERFLOW],
            LessOrEqual | Greater => &[Register::SIGN, Register::OVERFLOW, Register::ZERO],
            Negative | NotNegative => &[Register::SIGN],
            Overflow | NoOverflow => &[Register::OVERFLOW],
            EvenParity | OddParity => &[Register::PARITY],
        })
    }
}

/// What a conditional branch asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Flags(Condition),
    Zero { register: Register, width: Width, is_zero: bool },
    Bit { register: Register, bit: u8, is_set: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Nothing,
    /// Marks a place where an indirect branch may land, and must stay first there.
    BranchTarget,
    /// A copy, a load or a store.
    Move {
        width: Width,
        to: Operand,
        from: Operand,
    },
    /// A copy or a load that widens.
    Extend {
        width: Width,
        to: Register,
        from: Operand,
        extension: Extension,
    },
    AddressOf {
        width: Width,
        to: Register,
        of: Memory,
    },
    Binary {
        operator: BinaryOperator,
        width: Width,
        to: Operand,
        left: Operand,
        right: Operand,
        flags: Flags,
    },
    Unary {
        operator: UnaryOperator,
        width: Width,
        to: Operand,
        from: Operand,
        flags: Flags,
    },
    Compare {
        comparison: Comparison,
        width: Width,
        left: Operand,
        right: Operand,
    },
    Select {
        condition: Condition,
        width: Width,
        to: Operand,
        then: Operand,
        otherwise: Operand,
    },
    /// Moves the stack pointer down by one slot (8 bytes on x86-64, 16 on AArch64) and stores there.
    Push(Operand),
    Pop(Operand),
    /// Atomically swaps a register with 64 bits of memory, ordered with all other accesses.
    Exchange {
        register: Register,
        memory: Memory,
    },
    /// Atomically replaces memory with `new` if it holds `expected`, ordered with all other accesses. `old` gets
    /// what it held, with zeros above. An encoder may change the flags.
    CompareExchange {
        width: Width,
        old: Register,
        memory: Memory,
        expected: Register,
        new: Register,
    },
    Fence(Fence),
    /// Replaces the low part of a register, and keeps the rest.
    Deposit {
        width: Width,
        to: Register,
        from: Register,
    },
    /// Operands beyond the operator's count are ignored.
    Float {
        operator: FloatOperator,
        width: Width,
        to: Register,
        operands: [Register; 3],
    },
    /// Sets the flags as [`Relations::of`](crate::Relations::of) describes.
    FloatCompare {
        width: Width,
        left: Register,
        right: Register,
    },
    /// A value that no two running threads of a process share.
    ThreadIdentity(Register),
    /// Leaves the address of the instruction's target where a call would leave its return address.
    /// It stands for a call whose only purpose is to learn its own address.
    Link,
    Jump,
    Branch(Test),
    Call,
    IndirectJump(Operand),
    IndirectCall(Operand),
    Return,
    SystemCall,
    /// Raises a signal.
    Trap,
    /// A probe that adds one to a counter, and changes nothing that the program can see.
    Increment(CounterId),
    /// A probe that stores 1 in the byte that lies this far past the first counter.
    Flag(u32),
    /// A probe that calls a procedure. It is made by [`Body::make_probe`](crate::Body::make_probe).
    Probe(ProbeId),
    /// Known only by its bytes and its effects.
    Native,
}

impl Operation {
    /// The memory operand that the operation reads or writes, apart from the stack's top.
    pub fn accessed_memory(&self) -> Option<Memory> {
        if let Self::Exchange { memory, .. } | Self::CompareExchange { memory, .. } = *self {
            return Some(memory);
        }
        let (mut copy, mut first) = (*self, None);
        copy.visit_memory(|operand| _ = first.get_or_insert(*operand));
        if let Some(Operand::Memory(memory)) = first { Some(memory) } else { None }
    }

    /// The register and the constant that it adds up, if it is such a sum. Subtracting adds the opposite.
    pub fn constant_sum(&self) -> Option<(Register, i64)> {
        match *self {
            Self::Binary { operator, left: Operand::Register(from), right: Operand::Immediate(right), .. } => {
                let sign = match operator {
                    BinaryOperator::Add => 1,
                    BinaryOperator::Subtract => -1,
                    _ => return None,
                };
                Some((from, right.wrapping_mul(sign)))
            }
            Self::AddressOf { of: Memory { base: Base::Register(from), index: None, displacement }, .. } => {
                Some((from, displacement))
            }
            _ => None,
        }
    }
}
