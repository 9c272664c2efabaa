//! Advanced SIMD: moves, logic, and what compilers use for scalars and for neighbouring fields.

use regraft_ir::BinaryOperator::{Add, And, Multiply, Or, Subtract, Xor};
use regraft_ir::Width::{W8, W32, W64};
use regraft_ir::{Condition, Extension, FloatOperator, Operand, Register, Width};

use super::Field::{self, D, M, N};
use super::float::small_constant;
use super::{Expander, width_of};
use crate::isa::expand::{LEFT, RIGHT, SIGNED_RIGHT};

impl Expander<'_> {
    pub(super) fn vector(&mut self) -> Option<()> {
        let word = self.word;
        let result = match () {
            () if word.is(0x8fe0_8400, 0x0e00_0400) => return self.copy_lanes(),
            () if word.is(0x9ff8_0c00, 0x0f00_0400) => self.constant()?,
            () if word.is(0x8f80_0400, 0x0f00_0400) => self.shift_by_constant()?,
            () if word.is(0x8f20_0400, 0x0e20_0400) => self.two_vectors()?,
            () if word.is(0x8f3e_0c00, 0x0e20_0800) => self.one_vector()?,
            () if word.is(0x8f3e_0c00, 0x0e30_0800) => self.reduce()?,
            () if word.is(0x9f20_0c00, 0x0e20_0000) => self.widening()?,
            () if word.is(0xbfe0_8c00, 0x0e00_0000) => self.look_up(),
            () if word.is(0xbf20_8c00, 0x0e00_0800) => self.permute()?,
            () if word.is(0xbfe0_8400, 0x2e00_0000) => {
                let both = [self.parts(N), self.parts(M)].concat();
                let start = word.bits(14, 11) as usize;
                (0..both.len() / 2).map(|part| self.steps.window(&both, start + 8 * part)).collect()
            }
            () => return None,
        };
        self.set_vector(word.number(D), &result);
        Some(())
    }

    fn is_scalar(&self) -> bool {
        self.word.bit(28)
    }

    fn part_count(&self) -> usize {
        1 + usize::from(self.word.bit(30) && !self.is_scalar())
    }

    fn parts(&self, field: Field) -> Vec<Register> {
        self.halves(field)[..self.part_count()].to_vec()
    }

    pub(super) fn lane(&mut self, field: Field, lane: Width, place: u32) -> Register {
        let (half, bit) = (self.halves(field)[(place * lane.bits() / 64) as usize], place * lane.bits() % 64);
        self.steps.wide(RIGHT, half, i64::from(bit))
    }

    pub(super) fn set_lane(&mut self, lane: Width, place: u32, value: Register) {
        let (half, bit) = (self.halves(D)[(place * lane.bits() / 64) as usize], place * lane.bits() % 64);
        let shifted = self.steps.wide(LEFT, value, i64::from(bit));
        let merged = if lane == W64 { value } else { self.steps.blend((lane.mask() << bit) as i64, shifted, half) };
        self.steps.copy(W64, half, merged);
    }

    /// Applies `combine` to the lanes of both sources, or for a scalar to the lowest ones.
    fn map(
        &mut self,
        lane: Width,
        mut combine: impl FnMut(&mut Self, Register, Register) -> Register,
    ) -> Vec<Register> {
        let [left, right] = [N, M].map(|field| self.steps.split(lane, &self.parts(field)));
        let count = if self.is_scalar() { 1 } else { left.len() };
        let lanes: Vec<_> = (0..count).map(|place| combine(self, left[place], right[place])).collect();
        self.steps.join(lane, &lanes)
    }

    /// `dup`, `ins`, `umov` and `smov`.
    fn copy_lanes(&mut self) -> Option<()> {
        let word = self.word;
        let size = word.bits(20, 16).trailing_zeros().min(4);
        let (lane, place) = (width_of(size)?, word.bits(20, 16) >> (size + 1));
        let value = match (word.bit(29), word.bits(14, 11)) {
            (true, from) => self.lane(N, lane, from >> size),
            (false, 1 | 3) => self.steps.value(lane, self.source(N)),
            (false, _) => self.lane(N, lane, place),
        };
        match (word.bit(29), word.bits(14, 11)) {
            (true, _) | (false, 3) => self.set_lane(lane, place, value),
            (false, 0 | 1) => {
                let part =
                    if self.is_scalar() { self.steps.value(lane, value) } else { self.steps.repeat(lane, value) };
                self.set_vector(word.number(D), &vec![part; self.part_count()]);
            }
            (false, kind @ (5 | 7)) => {
                let value = self.steps.extend(Extension { from: lane, signed: kind == 5 }, value);
                self.set(D, if word.bit(30) { W64 } else { W32 }, value);
            }
            _ => return None,
        }
        Some(())
    }

    /// `movi`, `mvni`, `fmov`, and `orr` and `bic` with a constant.
    fn constant(&mut self) -> Option<Vec<Register>> {
        let word = self.word;
        let (mode, inverts) = (word.bits(15, 12), word.bit(29));
        let byte = u64::from(word.bits(18, 16) << 5 | word.bits(9, 5));
        let (lane, value) = match mode {
            0..8 => (W32, byte << (mode / 2 * 8)),
            8..12 => (Width::W16, byte << (mode / 2 % 2 * 8)),
            12 | 13 => (W32, ((byte + 1) << (8 * (mode - 11))) - 1),
            14 if inverts => (W64, (0..8).map(|bit| ((byte >> bit & 1) * 0xff) << (8 * bit)).sum()),
            14 => (W8, byte),
            _ if inverts => (W64, small_constant(byte as u32, W64) as u64),
            _ => (W32, small_constant(byte as u32, W32) as u64),
        };
        let value = (value * (u64::MAX / lane.mask())) as i64;
        let value = if inverts && mode < 14 { !value } else { value };
        let operator = (mode < 12 && mode & 1 == 1).then_some(if inverts { And } else { Or });
        let part = |part| match operator {
            Some(operator) => self.steps.wide(operator, part, value),
            None => self.steps.value(W64, value),
        };
        Some(super::halves(word.number(D)).into_iter().take(1 + usize::from(word.bit(30))).map(part).collect())
    }

    fn shift_by_constant(&mut self) -> Option<Vec<Register>> {
        let word = self.word;
        let (lane, signed) = (width_of(word.bits(22, 19).checked_ilog2()?)?, !word.bit(29));
        let (left, right) = (word.bits(22, 16) - lane.bits(), 2 * lane.bits() - word.bits(22, 16));
        let (from, integer) = (self.parts(N), Extension { from: lane, signed });
        Some(match word.bits(15, 11) {
            opcode @ (0 | 2) => {
                let shifted = self.steps.shift_lanes(if signed { SIGNED_RIGHT } else { RIGHT }, lane, &from, right);
                let old = self.parts(D);
                let accumulate = |steps: &mut crate::isa::expand::Steps, old, new| steps.wide(Add, old, new);
                if opcode == 0 { shifted } else { self.steps.lanewise(lane, [&old, &shifted], accumulate) }
            }
            10 if signed => self.steps.shift_lanes(LEFT, lane, &from, left),
            20 => {
                let lanes = self.steps.split_and_extend(integer, &from[from.len() - 1..]);
                lanes.iter().for_each(|&lane| self.steps.update(lane, LEFT, i64::from(left)));
                self.steps.join(width_of(lane as u32 + 1)?, &lanes)
            }
            28 if lane >= W32 => {
                self.map(lane, |this, from, _| this.integer_to_float(lane, integer, right as i32, from))
            }
            31 if lane >= W32 => {
                self.map(lane, |this, from, _| this.float_to_integer(lane, integer, (3, right as i32), from))
            }
            _ => return None,
        })
    }

    fn two_vectors(&mut self) -> Option<Vec<Register>> {
        let word = self.word;
        let (size, is_second) = (word.bits(23, 22), word.bit(29));
        let (lane, float) = (width_of(size)?, if word.bit(22) { W64 } else { W32 });
        let integer = |this: &mut Self, operator| this.map(lane, |this, a, b| this.steps.wide(operator, a, b));
        let compare =
            |this: &mut Self, condition| this.map(lane, |this, a, b| this.steps.mask_if(lane, a, condition, b));
        let real = |this: &mut Self, operator| this.map(float, |this, a, b| this.steps.float(operator, float, &[a, b]));
        Some(match (word.bits(15, 11), is_second, word.bit(23)) {
            (3, ..) => {
                let operands = self.parts(D).into_iter().zip(self.parts(N)).zip(self.parts(M));
                let steps = &mut *self.steps;
                let part = |((d, n), m): ((Register, Register), Register)| match (is_second, size) {
                    (false, 0) => steps.wide(And, n, m),
                    (false, 1) => steps.blend(m, 0, n),
                    (false, 2) if n == m => n,
                    (false, 2) => steps.wide(Or, n, m),
                    (false, _) => steps.blend(m, n, -1),
                    (true, 0) => steps.wide(Xor, n, m),
                    (true, 1) => steps.blend(d, n, m),
                    (true, 2) => steps.blend(m, n, d),
                    (true, _) => steps.blend(m, d, n),
                };
                operands.map(part).collect()
            }
            (6, ..) => compare(self, if is_second { Condition::Above } else { Condition::Greater }),
            (7, ..) => compare(self, if is_second { Condition::AboveOrEqual } else { Condition::GreaterOrEqual }),
            (16, ..) => integer(self, if is_second { Subtract } else { Add }),
            (17, true, _) => compare(self, Condition::Equal),
            (18, ..) => {
                let (products, old) = (integer(self, Multiply), self.parts(D));
                let operator = if is_second { Subtract } else { Add };
                self.steps.lanewise(lane, [&old, &products], |steps, old, product| steps.wide(operator, old, product))
            }
            (19, false, _) => integer(self, Multiply),
            (26, false, false) => real(self, FloatOperator::Add),
            (26, false, true) => real(self, FloatOperator::Subtract),
            (26, true, true) => self.map(float, |this, a, b| {
                let difference = this.steps.float(FloatOperator::Subtract, float, &[a, b]);
                this.absolute(float, difference)
            }),
            (27, true, false) => real(self, FloatOperator::Multiply),
            (31, true, false) => real(self, FloatOperator::Divide),
            _ => return None,
        })
    }

    fn one_vector(&mut self) -> Option<Vec<Register>> {
        let word = self.word;
        let (size, is_second) = (word.bits(23, 22), word.bit(29));
        let (lane, float) = (width_of(size)?, if word.bit(22) { W64 } else { W32 });
        let integer = Extension { from: float, signed: !is_second };
        Some(match (word.bits(16, 12), is_second, word.bit(23)) {
            (0, false, _) => {
                let mut lanes = self.steps.split(lane, &self.parts(N));
                lanes.chunks_mut(8 >> size).for_each(<[_]>::reverse);
                self.steps.join(lane, &lanes)
            }
            (5, false, _) => self.map(W64, |this, from, _| this.steps.ones_in_bytes(from)),
            (5, true, _) if size == 0 => self.map(W64, |this, from, _| this.steps.wide(Xor, from, -1)),
            (11, true, _) => self.map(lane, |this, from, _| this.steps.wide(Subtract, 0, from)),
            (15, _, true) if is_second => self.map(float, |this, from, _| this.negate_if(true, float, from)),
            (15, _, true) => self.map(float, |this, from, _| this.absolute(float, from)),
            (18, false, _) if !self.is_scalar() => {
                let lanes = self.steps.split(width_of(size + 1)?, &self.halves(N));
                let narrowed = self.steps.join(lane, &lanes);
                if word.bit(30) { vec![self.halves(D)[0], narrowed[0]] } else { narrowed }
            }
            (27, _, true) => self.map(float, |this, from, _| this.float_to_integer(float, integer, (3, 0), from)),
            (29, _, false) => self.map(float, |this, from, _| this.integer_to_float(float, integer, 0, from)),
            _ => return None,
        })
    }

    /// `addv`, `saddlv`, `uaddlv`, and the scalar `addp`.
    fn reduce(&mut self) -> Option<Vec<Register>> {
        let word = self.word;
        let size = word.bits(23, 22);
        let width = match word.bits(16, 12) {
            27 => width_of(size)?,
            3 => width_of(size + 1)?,
            _ => return None,
        };
        let from = &self.halves(N)[..=usize::from(word.bit(30))];
        let lanes = self.steps.split_and_extend(Extension { from: width_of(size)?, signed: !word.bit(29) }, from);
        lanes[1..].iter().for_each(|&lane| self.steps.update(lanes[0], Add, lane));
        Some(vec![self.steps.value(width, lanes[0])])
    }

    /// Sums and products whose lanes are twice as wide as those of a source.
    fn widening(&mut self) -> Option<Vec<Register>> {
        let (word, size) = (self.word, self.word.bits(23, 22));
        let (narrow, wide) = (Extension { from: width_of(size)?, signed: !word.bit(29) }, width_of(size + 1)?);
        let half = usize::from(word.bit(30));
        let [left, right] = [N, M].map(|field| self.steps.split_and_extend(narrow, &self.halves(field)[half..=half]));
        let [whole, old] = [N, D].map(|field| self.steps.split(wide, &self.halves(field)));
        let (operator, left, accumulation) = match word.bits(15, 12) {
            opcode @ 0..4 => {
                (if opcode < 2 { Add } else { Subtract }, if opcode & 1 == 0 { left } else { whole }, None)
            }
            8 => (Multiply, left, Some(Add)),
            10 => (Multiply, left, Some(Subtract)),
            12 => (Multiply, left, None),
            _ => return None,
        };
        let lane = |place: usize| {
            let value = self.steps.wide(operator, left[place], right[place]);
            accumulation.map_or(value, |accumulation| self.steps.wide(accumulation, old[place], value))
        };
        let lanes: Vec<_> = (0..right.len()).map(lane).collect();
        Some(self.steps.join(wide, &lanes))
    }

    /// `tbl` and `tbx`.
    fn look_up(&mut self) -> Vec<Register> {
        let word = self.word;
        let numbers = (0..=word.bits(14, 13) as u8).map(|step| (word.number(N) + step) % 32);
        let table: Vec<_> = numbers.flat_map(super::halves).collect();
        let (indexes, old) = (self.parts(M), self.parts(D));
        let steps = &mut *self.steps;
        let part = |(indexes, old)| {
            let result = steps.value(W64, if word.bit(12) { Operand::Register(old) } else { 0.into() });
            for bit in (0..64).step_by(8) {
                steps.briefly(|steps| {
                    let index = steps.bit_field(indexes, bit, 8, false);
                    let (which, distance) = (steps.wide(RIGHT, index, 3), steps.wide(LEFT, index, 3));
                    let chosen = table.iter().zip(0..).skip(1).fold(table[0], |chosen, (&part, place)| {
                        let is_here = steps.holds(W32, which, Condition::Equal, place);
                        steps.choose(is_here, part, chosen)
                    });
                    let byte = steps.wide(RIGHT, chosen, distance);
                    steps.update(byte, LEFT, i64::from(bit));
                    let mask = steps.holds(W32, which, Condition::Below, table.len() as i64);
                    steps.update(mask, Multiply, 0xff << bit);
                    let merged = steps.blend(mask, byte, result);
                    steps.copy(W64, result, merged);
                });
            }
            result
        };
        std::iter::zip(indexes, old).map(part).collect()
    }

    /// `uzp`, `trn` and `zip`.
    fn permute(&mut self) -> Option<Vec<Register>> {
        let (lane, second) = (width_of(self.word.bits(23, 22))?, usize::from(self.word.bit(14)));
        let both = self.steps.split(lane, &[self.parts(N), self.parts(M)].concat());
        let count = both.len() / 2;
        let source = |place: usize| match self.word.bits(13, 12) {
            1 => Some(both[2 * place + second]),
            2 => Some(both[place % 2 * count + place / 2 * 2 + second]),
            3 => Some(both[place % 2 * count + place / 2 + second * count / 2]),
            _ => None,
        };
        let lanes: Option<Vec<_>> = (0..count).map(source).collect();
        Some(self.steps.join(lane, &lanes?))
    }
}
