//! Loads and stores that write back, come in pairs, use vector registers, or are ordered or atomic.

use regraft_ir::BinaryOperator::{Add, Or, Xor};
use regraft_ir::{Condition, Extension, Fence, Index, Memory, Operand, Operation, Register, Width};

use super::Field::{self, A, D, M, N};
use super::{Expander, halves, width_of};
use crate::isa::expand::beyond;

/// What a load or a store moves between memory and each of its registers.
#[derive(Clone, Copy)]
enum Item {
    /// How it is widened, and to what width.
    General(Extension, Width),
    /// `1 << size` bytes.
    Vector(u32),
}

impl Item {
    fn size(self) -> u32 {
        match self {
            Self::General(extension, _) => extension.from as u32,
            Self::Vector(size) => size,
        }
    }
}

impl Expander<'_> {
    pub(super) fn memory(&mut self) -> Option<()> {
        let word = self.word;
        match () {
            () if word.is(0x3f00_0000, 0x0800_0000) => self.ordered(),
            () if word.is(0x3f20_0c00, 0x3820_0000) => self.atomic(),
            () if word.is(0x3a00_0000, 0x2800_0000) => self.pair(),
            () if word.is(0x3a00_0000, 0x3800_0000) => self.single(),
            () if word.is(0xbf20_0000, 0x0c00_0000) => self.whole_vectors(),
            () if word.is(0xbf20_2000, 0x0d00_0000) => self.one_lane(),
            () if word.is(0x3f00_0000, 0x1c00_0000) => {
                self.transfer(true, Item::Vector(2 + word.bits(31, 30)), &[word.number(D)], Memory::TARGET)
            }
            () => None,
        }
    }

    fn base(&self) -> Register {
        Register::general(self.word.number(N))
    }

    fn transfer(&mut self, is_load: bool, item: Item, numbers: &[u8], memory: Memory) -> Option<()> {
        let places = numbers.iter().zip(0..).map(|(&number, place)| (number, beyond(memory, place << item.size())));
        let part = width_of(item.size().min(3))?;
        let mut loaded = Vec::new();
        for (number, memory) in places {
            let registers: Vec<Operand> = match item {
                Item::General(..) if number == 31 => vec![0.into()],
                Item::General(..) => vec![Register::general(number).into()],
                Item::Vector(size) => halves(number).into_iter().take(1 + size as usize / 4).map(Into::into).collect(),
            };
            let parts = registers.into_iter().zip([memory, beyond(memory, 8)]);
            if is_load {
                let extension = if let Item::General(extension, _) = item { extension } else { Extension::zero(part) };
                loaded.push((number, parts.map(|(_, from)| self.steps.extend(extension, from)).collect::<Vec<_>>()));
            } else {
                parts.for_each(|(from, to)| self.steps.copy(part, to, from));
            }
        }
        // Only now, since the first register may be the base.
        for (number, parts) in loaded {
            match item {
                Item::General(..) if number == 31 => {}
                Item::General(_, width) => self.steps.copy(width, Register::general(number), parts[0]),
                Item::Vector(_) => self.set_vector(number, &parts),
            }
        }
        Some(())
    }

    /// `mode` is 1 to move the base after the access, and 3 to move it before.
    fn indexed(&mut self, is_load: bool, item: Item, numbers: &[u8], offset: i64, mode: u32) -> Option<()> {
        if mode == 3 {
            self.steps.update(self.base(), Add, offset);
        }
        self.transfer(is_load, item, numbers, Memory::at(self.base(), if mode & 1 == 0 { offset } else { 0 }))?;
        if mode == 1 {
            self.steps.update(self.base(), Add, offset);
        }
        Some(())
    }

    fn single(&mut self) -> Option<()> {
        let word = self.word;
        let (size, opcode) = (word.bits(31, 30), word.bits(23, 22));
        let from = width_of(size)?;
        let (is_load, item) = match opcode {
            _ if word.bit(26) => (word.bit(22), Item::Vector(size + 2 * (opcode & 2))),
            0 | 1 => (opcode == 1, Item::General(Extension::zero(from), Width::W64)),
            // A prefetch.
            _ if size == 3 => return (!word.bit(21) || word.bit(24) || word.bits(11, 10) == 2).then_some(()),
            _ => (true, Item::General(Extension::sign(from), if opcode == 2 { Width::W64 } else { Width::W32 })),
        };
        let numbers = [word.number(D)];
        match (word.bit(24), word.bit(21), word.bits(11, 10)) {
            (true, ..) => self.indexed(is_load, item, &numbers, i64::from(word.bits(21, 10)) << item.size(), 0),
            (false, false, mode @ (0 | 1 | 3)) => self.indexed(is_load, item, &numbers, word.signed_bits(20, 12), mode),
            (false, true, 2) => {
                let extension = Extension { from: width_of(word.bits(14, 13))?, signed: word.bit(15) };
                let shift = if word.bit(12) { item.size() as u8 } else { 0 };
                let register = self.steps.value(Width::W64, self.source(M));
                let index = Some(Index { register, extension, shift });
                self.transfer(is_load, item, &numbers, Memory { index, ..Memory::at(self.base(), 0) })
            }
            _ => None,
        }
    }

    fn pair(&mut self) -> Option<()> {
        let word = self.word;
        let item = match word.bits(31, 30) {
            size if word.bit(26) => Item::Vector(2 + size),
            0 => Item::General(Extension::zero(Width::W32), Width::W64),
            1 if word.bit(22) => Item::General(Extension::sign(Width::W32), Width::W64),
            2 => Item::General(Extension::NONE, Width::W64),
            _ => return None,
        };
        let offset = word.signed_bits(21, 15) << item.size();
        self.indexed(word.bit(22), item, &[word.number(D), word.number(A)], offset, word.bits(24, 23))
    }

    /// `ld1` and `st1` of one to four registers.
    fn whole_vectors(&mut self) -> Option<()> {
        let word = self.word;
        let count = [0b0111, 0b1010, 0b0110, 0b0010].iter().position(|&opcode| opcode == word.bits(15, 12))? as u8 + 1;
        let numbers: Vec<u8> = (0..count).map(|step| (word.number(D) + step) % 32).collect();
        let item = Item::Vector(3 + word.bits(30, 30));
        self.transfer(word.bit(22), item, &numbers, Memory::at(self.base(), 0))?;
        self.step_past(i64::from(count) << item.size());
        Some(())
    }

    /// `ld1` and `st1` of one lane, and `ld1r`.
    fn one_lane(&mut self) -> Option<()> {
        let (word, memory, size) = (self.word, Memory::at(self.base(), 0), self.word.lane_size());
        let (lane, place) = (width_of(size)?, (word.bits(30, 30) << 3 | word.bits(12, 10)) >> size);
        if word.bits(15, 14) == 3 {
            let part = self.steps.repeat(lane, memory);
            self.set_vector(word.number(D), &[part; 2][..=word.bits(30, 30) as usize]);
        } else if word.bit(22) {
            let value = self.steps.value(lane, memory);
            self.set_lane(lane, place, value);
        } else {
            let value = self.lane(D, lane, place);
            self.steps.copy(lane, memory, value);
        }
        self.step_past(lane.bytes() as i64);
        Some(())
    }

    fn step_past(&mut self, bytes: i64) {
        if self.word.bit(23) {
            let step = if self.word.number(M) == 31 { bytes.into() } else { self.source(M) };
            self.steps.update(self.base(), Add, step);
        }
    }

    fn value_of(&mut self, field: Field, width: Width) -> Register {
        self.steps.value(width, self.source(field))
    }

    /// An exclusive store succeeds if memory still holds what the exclusive load saw, which the monitor remembers.
    fn ordered(&mut self) -> Option<()> {
        let word = self.word;
        let (width, memory) = (width_of(word.bits(31, 30))?, Memory::at(self.base(), 0));
        match (word.bit(23), word.bit(21), word.bit(22)) {
            (false, true, _) => return None,
            (true, true, _) => {
                let (expected, new) = (self.value_of(M, width), self.value_of(D, width));
                let old = self.steps.compare_exchange(width, memory, expected, new);
                self.set(M, width, old);
            }
            (is_plain, false, true) => {
                let value = self.steps.value(width, memory);
                self.steps.push(Operation::Fence(Fence::Loads));
                self.set(D, width, value);
                if !is_plain {
                    self.steps.copy(Width::W64, Register::MONITOR, value);
                }
            }
            (true, false, false) => {
                self.steps.push(Operation::Fence(Fence::Loads));
                self.steps.push(Operation::Fence(Fence::Stores));
                self.steps.copy(width, memory, self.source(D));
                self.steps.push(Operation::Fence(Fence::All));
            }
            (false, false, false) => {
                let new = self.value_of(D, width);
                let old = self.steps.compare_exchange(width, memory, Register::MONITOR, new);
                let failed = self.steps.holds(Width::W64, old, Condition::NotEqual, Register::MONITOR);
                self.set(M, Width::W32, failed);
            }
        }
        Some(())
    }

    /// `ldadd` and its kin, `swp` and `ldapr`.
    fn atomic(&mut self) -> Option<()> {
        let (width, memory) = (width_of(self.word.bits(31, 30))?, Memory::at(self.base(), 0));
        let (opcode, operand) = (self.word.bits(15, 12), self.value_of(M, width));
        let old = if opcode == 0b1100 {
            let value = self.steps.value(width, memory);
            self.steps.push(Operation::Fence(Fence::Loads));
            value
        } else {
            self.steps.atomically(width, memory, |steps, old| {
                Some(match opcode {
                    0 => steps.wide(Add, old, operand),
                    1 => steps.blend(operand, 0, old),
                    2 => steps.wide(Xor, old, operand),
                    3 => steps.wide(Or, old, operand),
                    4..8 => {
                        let keeps = [Condition::Greater, Condition::Less, Condition::Above, Condition::Below];
                        let mask = steps.mask_if(width, old, keeps[opcode as usize - 4], operand);
                        steps.blend(mask, old, operand)
                    }
                    8 => operand,
                    _ => return None,
                })
            })?
        };
        self.set(D, width, old);
        Some(())
    }
}
