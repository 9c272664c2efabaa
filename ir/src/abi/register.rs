//! Registers and flags, numbered the same way for every instruction set.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

/// A whole register or a single flag. General and vector registers have the numbers of their machine encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(u8);

const VECTORS: u8 = 32;
const MASKS: u8 = 64;
const FLAGS: u8 = 80;
const UPPER_HALVES: u8 = 96;
const TEMPORARIES: u8 = 128;

impl Register {
    pub const CARRY: Self = Self(FLAGS);
    pub const ZERO: Self = Self(FLAGS + 1);
    pub const SIGN: Self = Self(FLAGS + 2);
    pub const OVERFLOW: Self = Self(FLAGS + 3);
    pub const PARITY: Self = Self(FLAGS + 4);
    pub const HALF_CARRY: Self = Self(FLAGS + 5);
    /// All remaining state as one: x87, control and status registers, segment bases, the direction flag.
    pub const OTHER: Self = Self(FLAGS + 6);
    /// Live from an exclusive load to its store, and through the steps of one copy. Nothing added may touch memory
    /// there, or the store may fail for ever. It is not in [`RegisterSet::ALL`].
    pub const MONITOR: Self = Self(FLAGS + 7);

    pub const FIRST_TEMPORARY: Self = Self(TEMPORARIES);

    pub const fn general(number: u8) -> Self {
        assert!(number < 32);
        Self(number)
    }

    pub const fn vector(number: u8) -> Self {
        assert!(number < 32);
        Self(VECTORS + number)
    }

    /// An AVX-512 mask or an SVE predicate.
    pub const fn mask(number: u8) -> Self {
        assert!(number < 16);
        Self(MASKS + number)
    }

    /// The second 64 bits of a vector register. Only expansions name it.
    pub const fn upper_half(number: u8) -> Self {
        assert!(number < 32);
        Self(UPPER_HALVES + number)
    }

    /// Holds a value within one expansion. No set can hold it.
    pub fn temporary(number: u8) -> Option<Self> {
        TEMPORARIES.checked_add(number).map(Self)
    }

    /// Its place among the registers of all classes.
    pub const fn index(self) -> u8 {
        self.0
    }

    pub const fn from_index(index: u8) -> Self {
        Self(index)
    }

    /// The number within the register's own class.
    pub const fn number(self) -> u8 {
        match self.0 {
            ..VECTORS => self.0,
            VECTORS..MASKS => self.0 - VECTORS,
            MASKS..FLAGS => self.0 - MASKS,
            FLAGS..UPPER_HALVES => self.0 - FLAGS,
            UPPER_HALVES..TEMPORARIES => self.0 - UPPER_HALVES,
            TEMPORARIES.. => self.0 - TEMPORARIES,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegisterSet(u128);

impl RegisterSet {
    pub const NONE: Self = Self(0);
    pub const GENERAL: Self = Self::range(0, VECTORS);
    pub const VECTORS: Self = Self::range(VECTORS, MASKS);
    pub const MASKS: Self = Self::range(MASKS, FLAGS);
    pub const FLAGS: Self = Self::range(FLAGS, Register::OTHER.0);
    pub const UPPER_HALVES: Self = Self(u128::MAX << UPPER_HALVES);
    pub const ALL: Self = Self::range(0, Register::OTHER.0 + 1);

    const fn range(first: u8, end: u8) -> Self {
        Self((1 << end) - (1 << first))
    }

    pub const fn of(registers: &[Register]) -> Self {
        let (mut bits, mut index) = (0, 0);
        while index < registers.len() {
            bits |= 1 << registers[index].0;
            index += 1;
        }
        Self(bits)
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn with(self, register: Register) -> Self {
        Self(self.0 | 1 << register.0)
    }

    #[inline]
    pub const fn contains(self, register: Register) -> bool {
        self.0 >> register.0 & 1 != 0
    }

    #[inline]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Register> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| Register(rest.trailing_zeros() as u8));
            rest &= rest.wrapping_sub(1);
            lowest
        })
    }
}

impl From<Register> for RegisterSet {
    #[inline]
    fn from(register: Register) -> Self {
        Self(1 << register.0)
    }
}

macro_rules! set_operator {
    ($operator:ident $method:ident $assign:ident $assign_method:ident |$a:ident, $b:ident| $bits:expr) => {
        impl<T: Into<RegisterSet>> $operator<T> for RegisterSet {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self.0, other.into().0);
                Self($bits)
            }
        }

        impl<T: Into<RegisterSet>> $assign<T> for RegisterSet {
            #[inline]
            fn $assign_method(&mut self, other: T) {
                *self = self.$method(other);
            }
        }
    };
}

set_operator!(BitOr bitor BitOrAssign bitor_assign |a, b| a | b);
set_operator!(BitAnd bitand BitAndAssign bitand_assign |a, b| a & b);
set_operator!(Sub sub SubAssign sub_assign |a, b| a & !b);

impl fmt::Debug for RegisterSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|register| register.0)).finish()
    }
}
