//! The values, variables, places and conditions that a [`Builder`]'s code computes with.

use std::ops;

use regraft_ir::{BinaryOperator, Condition, Extension, Width};

use super::Builder;
use crate::codegen::code::Class;
use crate::codegen::select::{Constant, Fact, Held, LEFT, Location, RIGHT, Start, Value};

/// A value of 64 bits. It can be used wherever the code that computed it is sure to have run.
#[derive(Clone, Copy)]
pub struct Word<'b> {
    pub(super) builder: &'b Builder,
    pub(super) value: Value,
}

/// A word that can be changed. Each use reads its value at that point.
#[derive(Clone, Copy)]
pub struct Variable<'b> {
    pub(super) builder: &'b Builder,
    pub(super) index: usize,
}

/// A place in memory. Loads and stores are made in the order in which they are written.
#[derive(Clone, Copy)]
pub struct Place<'b> {
    pub(super) builder: &'b Builder,
    pub(super) location: Location,
}

/// The outcome of a comparison.
#[derive(Clone, Copy)]
pub struct Predicate(pub(super) Fact);

/// What can be used as a word: a number, a word, a variable's value or a place's address.
pub trait Input {
    #[doc(hidden)]
    fn value(&self) -> Value;
}

macro_rules! constants {
    ($($kind:ty)*) => {$(
        impl Input for $kind {
            fn value(&self) -> Value {
                Constant(i128::from(*self) as i64)
            }
        }
    )*};
}
constants!(u8 i32 u32 i64 u64);

impl Input for Word<'_> {
    fn value(&self) -> Value {
        self.value
    }
}

impl Input for Variable<'_> {
    fn value(&self) -> Value {
        let mut selector = self.builder.selector();
        let block = selector.block;
        Held(self.builder.variables.borrow_mut().get(&mut selector, block, self.index))
    }
}

impl Input for Place<'_> {
    fn value(&self) -> Value {
        self.builder.selector().address(Width::W64, self.location)
    }
}

impl ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.negated())
    }
}

macro_rules! operators {
    ($kind:ident: $($name:ident $method:ident $operator:expr;)*) => {$(
        impl<'b, T: Input> ops::$name<T> for $kind<'b> {
            type Output = Word<'b>;

            fn $method(self, other: T) -> Word<'b> {
                let (left, right) = (self.value(), other.value());
                self.builder.compute(|selector| selector.binary($operator, Width::W64, left, right))
            }
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $condition:ident;)*) => {$(
        pub fn $method(self, other: impl Input) -> Predicate {
            Predicate(Fact::compares(Width::W64, self.value(), Condition::$condition, other.value()))
        }
    )*};
}

/// What words and variables can both do. `>>` shifts in zeros. "Below" and "above" compare without signs.
macro_rules! arithmetic {
    ($($kind:ident)*) => {$(
        operators! { $kind:
            Add add BinaryOperator::Add;
            Sub sub BinaryOperator::Subtract;
            Mul mul BinaryOperator::Multiply;
            BitAnd bitand BinaryOperator::And;
            BitOr bitor BinaryOperator::Or;
            BitXor bitxor BinaryOperator::Xor;
            Shl shl LEFT;
            Shr shr RIGHT;
        }

        impl<'b> $kind<'b> {
            comparisons! {
                equals Equal;
                differs_from NotEqual;
                below Below;
                at_most BelowOrEqual;
                above Above;
                at_least AboveOrEqual;
                less_than Less;
                greater_than Greater;
            }

            /// The place at an offset from this address.
            pub fn at(self, offset: i64) -> Place<'b> {
                Place { builder: self.builder, location: Location::at(Start::Value(self.value()), offset) }
            }

            /// Without signs.
            pub fn min(self, other: impl Input) -> Word<'b> {
                let other = self.builder.word(other);
                self.builder.choose(self.above(other), other, self)
            }
        }
    )*};
}
arithmetic!(Word Variable);

impl<'b> Word<'b> {
    /// Widens its low part.
    pub fn extend(self, extension: Extension) -> Self {
        self.builder.compute(|selector| selector.extend(extension, self.value))
    }

    /// Subtracts the word at a place, in one instruction where there is one.
    pub fn minus_word_at(self, place: Place<'b>) -> Self {
        self.builder.compute(|selector| selector.subtract_word(self.value, place.location))
    }
}

impl<'b> Variable<'b> {
    pub fn get(self) -> Word<'b> {
        self.builder.word(self)
    }

    pub fn set(self, value: impl Input) {
        let value = value.value();
        self.builder.variables.borrow_mut().set(&mut self.builder.selector(), self.index, value);
    }

    pub fn advance(self, amount: impl Input) {
        self.set(self + amount);
    }
}

impl<'b> Place<'b> {
    pub fn at(self, offset: i64) -> Self {
        Self { location: self.location.offset(offset), ..self }
    }

    pub fn address(self) -> Word<'b> {
        self.builder.word(self)
    }

    pub fn load(self) -> Word<'b> {
        self.load_low(Width::W64)
    }

    /// Loads a narrower number, with zeros above it.
    pub fn load_low(self, width: Width) -> Word<'b> {
        self.builder.compute(|selector| selector.load(Extension::zero(width), Class::Int, self.location, true))
    }

    pub fn store(self, value: impl Input) {
        self.store_low(Width::W64, value);
    }

    pub fn store_low(self, width: Width, value: impl Input) {
        let value = value.value();
        self.builder.selector().store(width, self.location, value);
    }

    /// Atomic, and ordered with all other accesses. It gives what was there.
    pub fn exchange(self, new: impl Input) -> Word<'b> {
        let new = new.value();
        self.builder.compute(|selector| selector.exchange(self.location, new))
    }

    /// The same, but it stores only if `expected` is there.
    pub fn compare_exchange(self, width: Width, expected: impl Input, new: impl Input) -> Word<'b> {
        let (expected, new) = (expected.value(), new.value());
        self.builder.compute(|selector| selector.compare_exchange(width, self.location, expected, new))
    }

    /// Atomic, but not ordered with other accesses. It gives what was there.
    pub fn fetch_add(self, amount: impl Input) -> Word<'b> {
        self.builder.native(&self.builder.isa().fetch_add, &[&amount, &self])[0]
    }
}
