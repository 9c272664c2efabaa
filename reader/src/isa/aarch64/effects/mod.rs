//! What a word reads and writes, with a file for each top-level group of the encoding.
//!
//! Base instructions are exact. For the others `reads` and `writes` may be too large, but `overwrites` never is.
//! A group answers `None` for a word that it does not know, which then touches everything.

mod control;
mod integer;
mod memory;
mod scalable;
mod simd;

use std::cell::Cell;

use regraft_ir::{Architecture, Effects, Operation, Register, RegisterSet, SharedEffects};

use self::Named::{ConditionAt, Sp, V, Vectors, X};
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

const SLOT_BITS: u32 = 13;

type Slot = Cell<Option<(u32, SharedEffects)>>;

thread_local!(static RECENT: Box<[Slot]> = vec![Cell::new(None); 1 << SLOT_BITS].into());

/// By a word's top byte, the bits of the commonest constants and distances, on which no effect depends.
static IGNORED: [u32; 256] = {
    let (mut ignored, mut top) = ([0; 256], 0);
    while top < 256 {
        ignored[top] = match top & 0x7f {
            // `b` and `bl`.
            0x14..=0x17 => 0x03ff_ffff,
            // `adr` and `adrp`, then conditional branches.
            0x10 | 0x30 | 0x50 | 0x70 | 0x34..=0x37 => 0x00ff_ffe0,
            0x54 if top == 0x54 => 0x00ff_ffe0,
            // `add`, `sub`, loads and stores, with twelve bits.
            0x11 | 0x31 | 0x51 | 0x71 | 0x39 | 0x3d | 0x79 | 0x7d => 0x003f_fc00,
            _ => 0,
        };
        top += 1;
    }
    ignored
};

/// Remembers the effects of recent words, since compilers repeat themselves and interning is slow.
#[inline]
pub fn interned(word: Word) -> SharedEffects {
    let key = word.0 & !IGNORED[word.bits(31, 24) as usize];
    RECENT.with(|recent| {
        let slot = &recent[(key.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize];
        match slot.get() {
            Some((known, effects)) if known == key => effects,
            _ => {
                let effects = of(Word(key)).intern();
                slot.set(Some((key, effects)));
                effects
            }
        }
    })
}
