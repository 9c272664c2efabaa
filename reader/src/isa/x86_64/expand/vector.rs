//! SSE and AVX: moves, logic, and the shuffles and sums with which compilers handle neighbouring fields at once.
//!
//! The upper half of `ymmN` is kept in vector register 16 + N, which only AVX-512 could name.

use iced_x86::{EncodingKind, OpKind};
use regraft_ir::BinaryOperator::{Add, And, Multiply, Or, Subtract, Xor};
use regraft_ir::Width::{W8, W16, W32, W64};
use regraft_ir::{BinaryOperator, Condition, Extension, Operand, Register, Width};

use super::Expander;
use crate::isa::expand::{LEFT, RIGHT, SIGNED_RIGHT, Steps, beyond};

fn quarters(number: u8) -> [Register; 4] {
    let half = |number| [Register::vector(number), Register::upper_half(number)];
    let ([first, second], [third, fourth]) = (half(number), half(16 + number));
    [first, second, third, fourth]
}

/// The lanes that the last letter of an integer instruction's name stands for.
fn lane_of(name: &str) -> Option<Width> {
    let place = "bwdq".find(name.chars().next_back()?)?;
    Some([W8, W16, W32, W64][place])
}

impl Expander<'_> {
    pub(super) fn vector(&mut self) -> Option<()> {
        let name = format!("{:?}", self.instruction.mnemonic()).to_lowercase();
        let name = match self.instruction.encoding() {
            // The x87's names start so.
            EncodingKind::Legacy if !name.starts_with('f') => &name,
            EncodingKind::VEX => name.strip_prefix('v')?,
            _ => return None,
        };
        let result = match name {
            "movaps" | "movapd" | "movups" | "movupd" | "movdqa" | "movdqu" | "lddqu" => self.parts(1)?,
            "movss" => return self.move_scalar(W32),
            "movsd" => return self.move_scalar(W64),
            "movd" => return self.move_low(W32),
            "movq" => return self.move_low(W64),
            "movlps" | "movlpd" => return self.move_half(0),
            "movhps" | "movhpd" => return self.move_half(1),
            "pextrb" | "pextrw" | "pextrd" | "pextrq" => return self.extract(lane_of(name)?),
            "pmovmskb" => return self.gather_signs(W8),
            "movmskps" => return self.gather_signs(W32),
            "movmskpd" => return self.gather_signs(W64),
            "movddup" if self.instruction.op0_register().is_xmm() => vec![self.parts(1)?[0]; 2],
            "broadcastss" => self.broadcast(W32)?,
            "broadcastsd" => self.broadcast(W64)?,
            "pbroadcastb" | "pbroadcastw" | "pbroadcastd" | "pbroadcastq" => self.broadcast(lane_of(name)?)?,
            "pand" | "andps" | "andpd" => self.each_lane(And, W64)?,
            "por" | "orps" | "orpd" => self.each_lane(Or, W64)?,
            "pxor" | "xorps" | "xorpd" => self.each_lane(Xor, W64)?,
            "pandn" | "andnps" | "andnpd" => self.lanewise(W64, |steps, mask, value| steps.blend(mask, 0, value))?,
            "paddb" | "paddw" | "paddd" | "paddq" => self.each_lane(Add, lane_of(name)?)?,
            "psubb" | "psubw" | "psubd" | "psubq" => self.each_lane(Subtract, lane_of(name)?)?,
            "pmullw" | "pmulld" => self.each_lane(Multiply, lane_of(name)?)?,
            "pminub" => self.extreme_bytes(Condition::Below)?,
            "pmaxub" => self.extreme_bytes(Condition::Above)?,
            "pmuludq" => self.lanewise(W64, |steps, left, right| {
                let (left, right) = (steps.value(W32, left), steps.value(W32, right));
                steps.wide(Multiply, left, right)
            })?,
            "pcmpeqb" | "pcmpeqw" | "pcmpeqd" | "pcmpeqq" => self.compare_lanes(Condition::Equal, lane_of(name)?)?,
            "pcmpgtb" | "pcmpgtw" | "pcmpgtd" | "pcmpgtq" => self.compare_lanes(Condition::Greater, lane_of(name)?)?,
            "psllw" | "pslld" | "psllq" => self.shift_lanes(LEFT, lane_of(name)?)?,
            "psrlw" | "psrld" | "psrlq" => self.shift_lanes(RIGHT, lane_of(name)?)?,
            "psraw" | "psrad" => self.shift_lanes(SIGNED_RIGHT, lane_of(name)?)?,
            _ if ["p", "mov", "unpck", "shuf"].iter().any(|start| name.starts_with(start)) => self.shuffle(name)?,
            _ => return self.float(name),
        };
        self.set_vector(&result)
    }

    /// A copy of an operand. One of less than 64 bits is widened with zeros.
    pub(super) fn parts(&mut self, position: u32) -> Option<Vec<Register>> {
        let register = self.instruction.op_register(position);
        if register.is_vector_register() {
            let parts = quarters(register.number() as u8);
            return Some(parts.get(..register.size() / 8)?.iter().map(|&part| self.steps.value(W64, part)).collect());
        }
        match (self.operands.get(position)?, self.operands.width(position)) {
            (Operand::Memory(memory), None) => {
                let offsets = (0..self.instruction.memory_size().size() as u64).step_by(8);
                Some(offsets.map(|offset| self.steps.value(W64, beyond(memory, offset))).collect())
            }
            (operand, width) => Some(vec![self.steps.value(width?, operand)]),
        }
    }

    /// The position of the last operand that is not a constant.
    fn last_source(&self) -> u32 {
        let last = self.instruction.op_count() - 1;
        last - u32::from(self.instruction.op_kind(last) == OpKind::Immediate8)
    }

    pub(super) fn sources(&mut self) -> Option<[Vec<Register>; 2]> {
        let last = self.last_source();
        Some([self.parts(last.checked_sub(1)?)?, self.parts(last)?])
    }

    pub(super) fn set_vector(&mut self, parts: &[Register]) -> Option<()> {
        if self.instruction.op0_kind() == OpKind::Memory {
            let memory = self.operands.memory()?;
            parts.iter().zip(0..).for_each(|(&part, place)| self.steps.copy(W64, beyond(memory, 8 * place), part));
            return Some(());
        }
        let count = if self.instruction.encoding() == EncodingKind::VEX { 4 } else { 2 };
        for (place, &to) in quarters(self.instruction.op0_register().number() as u8)[..count].iter().enumerate() {
            self.steps.copy(W64, to, parts.get(place).map_or(0.into(), |&part| Operand::from(part)));
        }
        Some(())
    }

    pub(super) fn clear_upper_vectors(&mut self) {
        (0..16).flat_map(|number| quarters(number).into_iter().skip(2)).for_each(|part| self.steps.copy(W64, part, 0));
    }

    fn move_scalar(&mut self, width: Width) -> Option<()> {
        if self.instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
            return self.move_low(width);
        }
        let [rest, from] = self.sources()?;
        self.set_scalar(width, from[0], &rest)
    }

    fn move_low(&mut self, width: Width) -> Option<()> {
        let from = self.parts(1)?[0];
        let value = self.steps.value(width, from);
        if self.instruction.op0_register().is_vector_register() {
            return self.set_vector(&[value]);
        }
        self.steps.copy(width, self.operands.get(0)?, value);
        Some(())
    }

    fn move_half(&mut self, half: usize) -> Option<()> {
        if self.instruction.op0_kind() == OpKind::Memory {
            let from = self.parts(1)?;
            return self.set_vector(&from[half..=half]);
        }
        let [mut parts, from] = self.sources()?;
        parts[half] = from[0];
        self.set_vector(&parts)
    }

    fn extract(&mut self, lane: Width) -> Option<()> {
        let (from, (to, width)) = (self.parts(1)?, self.destination()?);
        let lanes = self.steps.split(lane, &from);
        let value = self.steps.value(lane, lanes[usize::from(self.instruction.immediate8()) % lanes.len()]);
        self.steps.copy(width, to, value);
        Some(())
    }

    fn gather_signs(&mut self, lane: Width) -> Option<()> {
        let (from, signs) = (self.parts(1)?, self.steps.value(W64, 0));
        for value in self.steps.split(lane, &from).into_iter().rev() {
            let sign = self.steps.bit_field(value, lane.bits() - 1, 1, false);
            self.steps.update(signs, LEFT, 1);
            self.steps.update(signs, Or, sign);
        }
        self.steps.copy(W32, self.operands.get(0)?, signs);
        Some(())
    }

    fn broadcast(&mut self, lane: Width) -> Option<Vec<Register>> {
        let from = self.parts(1)?[0];
        Some(vec![self.steps.repeat(lane, from); self.instruction.op0_register().size() / 8])
    }

    /// Whether both sources are one register. Then the result of many instructions does not depend on it.
    fn has_equal_sources(&self) -> bool {
        let [left, right] = [1, 0].map(|back| self.instruction.op_register(self.last_source() - back));
        left == right
    }

    fn constant(&mut self, value: i64) -> Vec<Register> {
        vec![self.steps.value(W64, value); self.instruction.op0_register().size() / 8]
    }

    fn lanewise(
        &mut self,
        lane: Width,
        combine: impl FnMut(&mut Steps, Register, Register) -> Register,
    ) -> Option<Vec<Register>> {
        let [left, right] = self.sources()?;
        Some(self.steps.lanewise(lane, [&left, &right], combine))
    }

    fn each_lane(&mut self, operator: BinaryOperator, lane: Width) -> Option<Vec<Register>> {
        if matches!(operator, Xor | Subtract) && self.has_equal_sources() {
            return Some(self.constant(0));
        }
        self.lanewise(lane, |steps, left, right| steps.wide(operator, left, right))
    }

    fn compare_lanes(&mut self, condition: Condition, lane: Width) -> Option<Vec<Register>> {
        if self.has_equal_sources() {
            return Some(self.constant(-i64::from(condition == Condition::Equal)));
        }
        self.lanewise(lane, |steps, left, right| steps.mask_if(lane, left, condition, right))
    }

    fn shift_lanes(&mut self, shift: BinaryOperator, lane: Width) -> Option<Vec<Register>> {
        let last = self.last_source();
        if last + 1 < self.instruction.op_count() {
            let from = self.parts(last)?;
            return Some(self.steps.shift_lanes(shift, lane, &from, self.instruction.immediate8().into()));
        }
        let ([from, count], signed) = (self.sources()?, shift == SIGNED_RIGHT);
        let kept = self.steps.holds(W64, count[0], Condition::Below, 64);
        let count = self.steps.choose(kept, count[0], 63);
        let lanes = self.steps.split_and_extend(Extension { from: lane, signed }, &from);
        for &value in &lanes {
            self.steps.update(value, shift, count);
            if !signed {
                self.steps.update(value, Multiply, kept);
            }
        }
        Some(self.steps.join(lane, &lanes))
    }

    /// The smaller or the larger of each pair of unsigned bytes.
    fn extreme_bytes(&mut self, keeps: Condition) -> Option<Vec<Register>> {
        self.lanewise(W8, |steps, left, right| {
            steps.briefly(|steps| {
                let mask = steps.mask_if(W8, left, keeps, right);
                let chosen = steps.blend(mask, left, right);
                steps.copy(W64, left, chosen);
            });
            left
        })
    }

    /// Only of 128 bits, since AVX shuffles each half on its own.
    fn shuffle(&mut self, name: &str) -> Option<Vec<Register>> {
        let control = usize::from(self.instruction.immediate8());
        let field = |place: usize| control >> (2 * place) & 3;
        if !self.instruction.op0_register().is_xmm() {
            return None;
        }
        if matches!(name, "pslldq" | "psrldq") {
            let (from, zero) = (self.parts(self.last_source())?, self.steps.value(W64, 0));
            let start = if name == "psrldq" { 16 + control.min(16) } else { 16 - control.min(16) };
            let padded = [zero, zero, from[0], from[1]];
            return Some([start, start + 8].map(|byte| self.steps.window(&padded, byte)).into());
        }
        let [left, right] = self.sources()?;
        if let Some(widths) = name.strip_prefix("pmovzx").or(name.strip_prefix("pmovsx")) {
            let (from, to) = (lane_of(&widths[..1])?, lane_of(widths)?);
            let lanes = self.steps.split_and_extend(Extension { from, signed: name.contains("sx") }, &right[..1]);
            return Some(self.steps.join(to, &lanes[..16 / to.bytes() as usize]));
        }
        let interleaved = |lane: Width, is_high: bool| {
            let count = 16 / lane.bytes() as usize;
            let first = if is_high { count / 2 } else { 0 };
            (lane, (first..first + count / 2).flat_map(|place| [place, count + place]).collect())
        };
        // Places among the lanes of the first source, followed by those of the second.
        let (lane, places): (Width, Vec<usize>) = match name {
            "punpcklbw" | "punpckhbw" => interleaved(W8, name == "punpckhbw"),
            "punpcklwd" | "punpckhwd" => interleaved(W16, name == "punpckhwd"),
            "punpckldq" | "unpcklps" => interleaved(W32, false),
            "punpckhdq" | "unpckhps" => interleaved(W32, true),
            "punpcklqdq" | "unpcklpd" | "movlhps" => interleaved(W64, false),
            "punpckhqdq" | "unpckhpd" => interleaved(W64, true),
            "movhlps" => (W64, vec![3, 1]),
            "movsldup" => (W32, vec![4, 4, 6, 6]),
            "movshdup" => (W32, vec![5, 5, 7, 7]),
            "shufpd" => (W64, vec![control & 1, 2 + (control >> 1 & 1)]),
            "shufps" => (W32, (0..4).map(|place| field(place) + place / 2 * 4).collect()),
            "pshufd" => (W32, (0..4).map(|place| 4 + field(place)).collect()),
            "pshuflw" => (W16, (0..4).map(|place| 8 + field(place)).chain(12..16).collect()),
            "pshufhw" => (W16, (8..12).chain((0..4).map(|place| 12 + field(place))).collect()),
            "pinsrb" | "pinsrw" | "pinsrd" | "pinsrq" => {
                let count = 16 / lane_of(name)?.bytes() as usize;
                (lane_of(name)?, (0..count).map(|place| if place == control % count { count } else { place }).collect())
            }
            _ => return None,
        };
        let lanes = self.steps.split(lane, &[left, right].concat());
        let chosen: Option<Vec<_>> = places.into_iter().map(|place| lanes.get(place).copied()).collect();
        Some(self.steps.join(lane, &chosen?))
    }
}
