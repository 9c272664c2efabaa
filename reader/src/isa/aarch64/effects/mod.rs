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

use self::Named::{ConditionAt, Sp, V, Vectors, X};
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

#[derive(Clone, Copy)]
enum Named {
    /// A general register, where 31 is the zero register.
    X(Field),
    /// A general register, where 31 is the stack pointer.
    Sp(Field),
    V(Field),
    /// A run of vector registers, which wraps after the last.
    Vectors(Field, u32),
    /// The flags that the condition code at this bit position asks about.
    ConditionAt(u32),
}

impl Registers for Named {
    #[inline]
    fn of(self, word: Word) -> RegisterSet {
        match self {
            X(field) => RegisterSet::from(Register::general(word.number(field))) - STACK_POINTER,
            Sp(field) => Register::general(word.number(field)).into(),
            V(field) => Register::vector(word.number(field)).into(),
            Vectors(field, count) => {
                let run = (0..count as u8).map(|index| Register::vector((word.number(field) + index) % 32));
                run.fold(RegisterSet::NONE, |set, register| set | register)
            }
            ConditionAt(low) => condition(word.bits(low + 3, low)).map_or(RegisterSet::NONE, |it| it.flags()),
        }
    }
}

impl<T: Copy + Into<RegisterSet>> Registers for T {
    fn of(self, _: Word) -> RegisterSet {
        self.into()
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
