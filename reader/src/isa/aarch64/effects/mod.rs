//! What a word reads and writes, with a file for each top-level group of the encoding.
//!
//! Base instructions are exact. For the others `reads` and `writes` may be too large, but `overwrites` never is.
//! A group answers `None` for a word that it does not know, which then touches everything.

mod cache;
mod control;
mod integer;
mod memory;
mod scalable;
mod simd;

use regraft_ir::{Architecture, Effects, Operation, Register, RegisterSet};

pub use self::cache::interned;
use super::word::{Field, Group, STACK_POINTER, Word, condition};

pub fn of(word: Word) -> Effects {
    let none = Builder { word, effects: Effects::NONE };
    let known = match word.group() {
        Group::Immediate => integer::with_immediate(word, none),
        Group::Register => integer::with_registers(word, none),
        Group::Control => control::effects(word, none),
        Group::Memory => memory::effects(word, none),
        Group::Simd => simd::effects(word, none),
        Group::Sve => Some(scalable::vector(word, none)),
        Group::Sme => Some(scalable::matrix(word, none)),
        Group::Undefined => Some(none.like(&Operation::Trap)),
        Group::Unallocated => None,
    };
    known.map_or(Effects::UNKNOWN, |builder| builder.effects)
}

/// Registers, named outright or by the fields of a word.
trait Registers: Copy {
    fn of(self, word: Word) -> RegisterSet;
}

/// A general register, where 31 is the zero register.
#[derive(Clone, Copy)]
struct X(Field);

/// A general register, where 31 is the stack pointer.
#[derive(Clone, Copy)]
struct Sp(Field);

#[derive(Clone, Copy)]
struct V(Field);

/// A run of vector registers, which wraps after the last.
#[derive(Clone, Copy)]
struct Vectors(Field, u32);

/// The flags that the condition code at this bit position asks about.
#[derive(Clone, Copy)]
struct ConditionAt(u32);

impl Registers for X {
    fn of(self, word: Word) -> RegisterSet {
        Sp(self.0).of(word) - STACK_POINTER
    }
}

impl Registers for Sp {
    fn of(self, word: Word) -> RegisterSet {
        Register::general(word.number(self.0)).into()
    }
}

impl Registers for V {
    fn of(self, word: Word) -> RegisterSet {
        Register::vector(word.number(self.0)).into()
    }
}

impl Registers for Vectors {
    fn of(self, word: Word) -> RegisterSet {
        let first = word.number(self.0);
        (0..self.1 as u8).fold(RegisterSet::NONE, |run, index| run | Register::vector((first + index) % 32))
    }
}

impl Registers for ConditionAt {
    fn of(self, word: Word) -> RegisterSet {
        condition(word.bits(self.0 + 3, self.0)).map_or(RegisterSet::NONE, |condition| condition.flags())
    }
}

impl Registers for Register {
    fn of(self, _: Word) -> RegisterSet {
        self.into()
    }
}

impl Registers for RegisterSet {
    fn of(self, _: Word) -> RegisterSet {
        self
    }
}

#[derive(Clone, Copy)]
struct Builder {
    word: Word,
    effects: Effects,
}

impl Builder {
    fn like(self, operation: &Operation) -> Self {
        Self { effects: Effects::of(operation, Architecture::Aarch64), ..self }
    }

    fn read(mut self, registers: impl Registers) -> Self {
        self.effects.reads |= registers.of(self.word);
        self
    }

    /// They may change, in whole or in part.
    fn write(mut self, registers: impl Registers) -> Self {
        self.effects.writes |= registers.of(self.word);
        self
    }

    fn overwrite(mut self, registers: impl Registers) -> Self {
        self.effects.overwrites |= registers.of(self.word);
        self.write(registers)
    }

    /// They are read, and may change.
    fn update(self, registers: impl Registers) -> Self {
        self.read(registers).write(registers)
    }

    fn set_flags(self) -> Self {
        self.overwrite(RegisterSet::FLAGS)
    }

    fn load(mut self) -> Self {
        self.effects.reads_memory = true;
        self
    }

    fn store(mut self) -> Self {
        self.effects.writes_memory = true;
        self
    }

    fn when(self, holds: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if holds { add(self) } else { self }
    }
}
