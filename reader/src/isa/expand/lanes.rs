//! Vectors, as lists of 64-bit parts or of narrower lanes. The lowest comes first.

use regraft_ir::BinaryOperator::{And, Multiply, Or, Subtract};
use regraft_ir::{BinaryOperator, Condition, Extension, Operand, Register, Width};

use super::{LEFT, RIGHT, SIGNED_RIGHT, Steps};

impl Steps {
    /// Each lane has other bits above it.
    pub fn split(&mut self, lane: Width, parts: &[Register]) -> Vec<Register> {
        let places = parts.iter().flat_map(|&part| (0..64).step_by(lane.bits() as usize).map(move |bit| (part, bit)));
        places.map(|(part, bit)| if bit == 0 { part } else { self.wide(RIGHT, part, bit) }).collect()
    }

    pub fn split_and_extend(&mut self, extension: Extension, parts: &[Register]) -> Vec<Register> {
        let lanes = self.split(extension.from, parts);
        lanes.into_iter().map(|lane| self.extend(extension, lane)).collect()
    }

    pub fn join(&mut self, lane: Width, lanes: &[Register]) -> Vec<Register> {
        let part = |lanes: &[Register]| {
            let part = self.value(lane, lanes[0]);
            for (&next, place) in lanes[1..].iter().zip(1..) {
                let next = self.value(lane, next);
                self.update(next, LEFT, i64::from(place * lane.bits()));
                self.update(part, Or, next);
            }
            part
        };
        lanes.chunks(8 / lane.bytes() as usize).map(part).collect()
    }

    /// Applies `combine` to each pair of lanes.
    pub fn lanewise(
        &mut self,
        lane: Width,
        [left, right]: [&[Register]; 2],
        mut combine: impl FnMut(&mut Self, Register, Register) -> Register,
    ) -> Vec<Register> {
        let pairs = std::iter::zip(self.split(lane, left), self.split(lane, right));
        let results: Vec<_> = pairs.map(|(left, right)| combine(self, left, right)).collect();
        self.join(lane, &results)
    }

    /// All ones if two lanes compare so, and else zeros.
    pub fn mask_if(&mut self, lane: Width, left: Register, condition: Condition, right: Register) -> Register {
        // Widening with the sign keeps the unsigned order too.
        let [left, right] = [left, right].map(|value| self.extend(Extension::sign(lane), value));
        let holds = self.holds(Width::W64, left, condition, right);
        self.wide(Subtract, 0, holds)
    }

    /// A count that is too large shifts every bit out.
    pub fn shift_lanes(&mut self, shift: BinaryOperator, lane: Width, parts: &[Register], count: u32) -> Vec<Register> {
        let signed = shift == SIGNED_RIGHT;
        let lanes = self.split_and_extend(Extension { from: lane, signed }, parts);
        let (operator, right) = if count < 64 || signed { (shift, count.min(63).into()) } else { (And, 0_i64) };
        lanes.iter().for_each(|&lane| self.update(lane, operator, right));
        self.join(lane, &lanes)
    }

    /// A part with the same value in each lane.
    pub fn repeat(&mut self, lane: Width, value: impl Into<Operand>) -> Register {
        let value = self.value(lane, value);
        if lane == Width::W64 { value } else { self.wide(Multiply, value, (u64::MAX / lane.mask()) as i64) }
    }

    /// The 64 bits that start `byte` bytes into some parts, with zeros after them.
    pub fn window(&mut self, parts: &[Register], byte: usize) -> Register {
        let part = |index: usize| parts.get(index).map_or(Operand::Immediate(0), |&part| part.into());
        let bits = (byte % 8 * 8) as i64;
        let low = self.wide(RIGHT, part(byte / 8), bits);
        if bits != 0 {
            let high = self.wide(LEFT, part(byte / 8 + 1), 64 - bits);
            self.update(low, Or, high);
        }
        low
    }
}
