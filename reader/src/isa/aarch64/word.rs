//! The fields of an instruction word that several groups of instructions share.

use regraft_ir::{Condition, Register};

pub const LINK: Register = Register::general(30);
pub const STACK_POINTER: Register = Register::general(31);

/// A register field, as the position of its lowest bit.
#[derive(Clone, Copy)]
pub enum Field {
    /// The destination, or what a load or a store transfers.
    D = 0,
    /// The first source, or an address's base.
    N = 5,
    /// The third source, or the second register of a pair.
    A = 10,
    /// The second source, an address's index, or the other operand of an atomic access.
    M = 16,
}

/// The top level of the encoding.
#[derive(Clone, Copy)]
pub enum Group {
    /// `udf`.
    Undefined,
    Unallocated,
    Immediate,
    Register,
    Control,
    Memory,
    Simd,
    Sve,
    Sme,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u32);

impl Word {
    /// Bits `high` down to `low`, both included, as the architecture's manual writes them.
    #[inline]
    pub const fn bits(self, high: u32, low: u32) -> u32 {
        self.0 << (31 - high) >> (31 - high + low)
    }

    #[inline]
    pub const fn signed_bits(self, high: u32, low: u32) -> i64 {
        ((self.0 << (31 - high)) as i32 >> (31 - high + low)) as i64
    }

    #[inline]
    pub const fn bit(self, position: u32) -> bool {
        self.0 >> position & 1 != 0
    }

    #[inline]
    pub const fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    #[inline]
    pub const fn number(self, field: Field) -> u8 {
        (self.0 >> field as u32 & 31) as u8
    }

    #[inline]
    pub const fn group(self) -> Group {
        match self.bits(28, 25) {
            0b0000 if self.bit(31) => Group::Sme,
            0b0000 if self.bits(31, 16) == 0 => Group::Undefined,
            0b0000 | 0b0001 | 0b0011 => Group::Unallocated,
            0b0010 => Group::Sve,
            0b1000 | 0b1001 => Group::Immediate,
            0b1010 | 0b1011 => Group::Control,
            0b0101 | 0b1101 => Group::Register,
            0b0111 | 0b1111 => Group::Simd,
            _ => Group::Memory,
        }
    }

    /// How many registers `ld1` to `ld4` and `st1` to `st4` name.
    pub const fn structure_registers(self) -> Option<u32> {
        Some(match self.bits(15, 12) {
            _ if self.bit(24) => (self.bits(13, 13) << 1 | self.bits(21, 21)) + 1,
            0b0111 => 1,
            0b1000 | 0b1010 => 2,
            0b0100 | 0b0110 => 3,
            0b0000 | 0b0010 => 4,
            _ => return None,
        })
    }

    /// If those move one lane of each register, it has `1 << size` bytes.
    pub const fn lane_size(self) -> u32 {
        match self.bits(15, 14) {
            0b10 => 2 + self.bits(10, 10),
            0b11 => self.bits(11, 10),
            size => size,
        }
    }

    /// Whether this is an `mrs` or an `msr` of `register`.
    pub const fn names(self, register: SystemRegister) -> bool {
        self.is(0xffd0_0000, 0xd510_0000) && self.bits(20, 5) == register as u32
    }
}

#[derive(Clone, Copy)]
pub enum SystemRegister {
    /// `rndr`.
    Random = 0xd920,
    /// `rndrrs`.
    ReseededRandom = 0xd921,
    /// `nzcv`.
    Flags = 0xda10,
    /// `svcr`.
    Streaming = 0xda12,
    /// `tpidr_el0`.
    Thread = 0xde82,
}

/// The meaning of a condition code. The last two codes always hold, and have none.
pub fn condition(code: u32) -> Option<Condition> {
    use Condition::*;
    let even = [Equal, AboveOrEqual, Negative, Overflow, Above, GreaterOrEqual, Greater];
    let condition = *even.get(code as usize / 2)?;
    Some(if code & 1 == 0 { condition } else { condition.negated() })
}
