//! Remembers what iced said of an instruction, for all others that differ from it only in their numbers.
//!
//! An instruction's *head* is its bytes before the displacement and the immediate. Millions of instructions have a few
//! thousand heads, and looking one up is quicker than decoding it. Finding a head's end here is only a guess:
//! nothing is remembered unless iced agrees that all other bytes are numbers on which no answer depends.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU64, Ordering};

use iced_x86::{ConstantOffsets, EncodingKind, Instruction, Mnemonic, OpKind};
use regraft_ir::{Address, Flow, SharedEffects};

use super::lengths::{Parts, Window, bytes_at};
use crate::isa::{Class, Decoded};

/// A head has at most 48 bits. Scrambled, 16 choose its slot, and the slot keeps the other 32 above its [`Shape`].
static SLOTS: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];

#[derive(Clone, Copy)]
pub struct Head {
    scrambled: u64,
    length: usize,
    /// Mostly right. The processor goes on to the next instruction with it while it waits for this one's slot.
    likely_whole: usize,
}

impl Head {
    /// Allows for one prefix before REX.
    #[inline(always)]
    pub fn of(window: &Window) -> Self {
        let word = u64::from_le_bytes(bytes_at(window, 0));
        let has_prefix = (window[0] == 0x66) | (window[0] & 0xfe == 0xf2);
        let parts = Parts::of(select_unpredictable(has_prefix, word >> 8, word));
        // A shift's count, after a register, is taken into the head, since it decides which flags change.
        let has_more = select_unpredictable(parts.modrm < 0xc0, parts.modrm & 7 == 4, parts.number & !1 == 0xc0);
        let modrm_size = usize::from(parts.opcode.has_modrm) << u8::from(has_more);
        let length = usize::from(has_prefix) + parts.opcode_size + modrm_size;
        let likely_whole = usize::from(has_prefix) + parts.length();
        // An odd factor maps no two heads to the same low 48 bits.
        let scrambled = (word & ((1 << (8 * length)) - 1)).wrapping_mul(0x9e37_79b9_7f4b);
        Self { scrambled, length, likely_whole }
    }

    #[inline]
    fn slot(self) -> &'static AtomicU64 {
        &SLOTS[usize::from((self.scrambled >> 32) as u16)]
    }

    #[inline]
    pub fn shape(self) -> Option<Shape> {
        let slot = self.slot().load(Ordering::Acquire);
        ((slot >> 32) as u32 == self.scrambled as u32 && slot != 0).then_some(Shape(slot as u32))
    }

    pub fn remember(
        self,
        instruction: &Instruction,
        numbers: &ConstantOffsets,
        decoded: &Decoded,
        effects: Option<SharedEffects>,
    ) {
        if self.decides(instruction, numbers) {
            let shape = Shape::new(instruction, decoded, effects);
            self.slot().store(self.scrambled << 32 | u64::from(shape.0), Ordering::Release);
        }
    }

    /// Whether every instruction with this head has the same shape, with its numbers where [`Shape`] reads them.
    fn decides(self, instruction: &Instruction, numbers: &ConstantOffsets) -> bool {
        use Mnemonic::{Enter, Int, Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd, Xbegin};
        if self.length == instruction.len() && !numbers.has_displacement() && numbers.immediate_size() <= 1 {
            return true;
        }
        let immediate_matters = matches!(
            instruction.mnemonic(),
            Enter | Int | Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd | Xbegin
        );
        instruction.encoding() == EncodingKind::Legacy
            && self.length + numbers.displacement_size() + numbers.immediate_size() == instruction.len()
            && !(immediate_matters && numbers.has_immediate())
            && matches!(numbers.displacement_size(), 0 | 1 | 4)
    }
}

/// Where an address is found.
#[derive(Clone, Copy)]
enum Number {
    None,
    LastByte,
    LastSigned,
    LastUnsigned,
    LastEight,
    Displacement,
}

const CLASSES: [Class; 9] = {
    use Class::*;
    [Ordinary, Filler, TrapFiller, BranchTarget, TakesAddress, TakesPage, Unlikely, Unmovable, ManagesThreads]
};

/// From the lowest bit up: the length, the flow and the class in 4 each, a [`Number`] in 3 for the reference and for
/// the constant, and one more than the number of the effects, or 0.
#[derive(Clone, Copy)]
pub struct Shape(u32);

const EFFECTS_SHIFT: u32 = 18;

impl Shape {
    fn new(instruction: &Instruction, decoded: &Decoded, effects: Option<SharedEffects>) -> Self {
        let reference = match (decoded.reference, decoded.flow) {
            (None, _) => Number::None,
            (_, Flow::Jump | Flow::Branch) if is_short(instruction) => Number::LastByte,
            (_, Flow::Jump | Flow::Branch | Flow::Call) => Number::LastSigned,
            _ => Number::Displacement,
        };
        let constant =
            decoded.constant.map_or(Number::None, |_| match instruction.op_kind(instruction.op_count() - 1) {
                OpKind::Immediate32 => Number::LastUnsigned,
                OpKind::Immediate32to64 => Number::LastSigned,
                OpKind::Immediate64 => Number::LastEight,
                _ => Number::Displacement,
            });
        let effects = effects.map(|effects| effects.number() + 1).filter(|number| number >> (32 - EFFECTS_SHIFT) == 0);
        Self(
            u32::from(decoded.length)
                | (decoded.flow as u32) << 4
                | (decoded.class as u32) << 8
                | (reference as u32) << 12
                | (constant as u32) << 15
                | effects.unwrap_or(0) << EFFECTS_SHIFT,
        )
    }

    #[inline]
    pub fn effects(self) -> Option<SharedEffects> {
        (self.0 >> EFFECTS_SHIFT).checked_sub(1).map(SharedEffects::with_number)
    }

    #[inline]
    pub fn decode(self, head: Head, window: &Window, address: Address) -> Decoded {
        let field = |shift: u32, bits: u32| (self.0 >> shift & ((1 << bits) - 1)) as usize;
        let length = if field(0, 4) == head.likely_whole { head.likely_whole } else { unexpected(field(0, 4)) };
        let (flow, class) = (Flow::with_number(field(4, 4) as u32), CLASSES[field(8, 4)]);
        let mut decoded = Decoded { length: length as u8, flow, class, reference: None, constant: None };
        if field(12, 6) == 0 {
            return decoded;
        }
        let last = |size: usize| length.wrapping_sub(size) & 15;
        let last_four = i32::from_le_bytes(bytes_at(window, last(4)));
        // By `Number`. Reading them all is quicker than choosing.
        let numbers: [i64; 8] = [
            0,
            (window[last(1)] as i8).into(),
            last_four.into(),
            (last_four as u32).into(),
            i64::from_le_bytes(bytes_at(window, last(8))),
            i32::from_le_bytes(bytes_at(window, head.length & 15)).into(),
            0,
            0,
        ];
        let number = |which: usize| (which != Number::None as usize).then_some(numbers[which]);
        decoded.reference = number(field(12, 3)).map(|distance| (address + length as u64).offset(distance));
        decoded.constant = number(field(15, 3)).map(|value| Address(value as u64));
        decoded
    }
}

/// Keeps the compiler from replacing the branch on a length with a wait for it.
#[cold]
#[inline(never)]
fn unexpected(length: usize) -> usize {
    std::hint::black_box(length)
}

fn is_short(branch: &Instruction) -> bool {
    branch.is_jmp_short() || branch.is_jcc_short() || branch.is_jcx_short() || branch.is_loop() || branch.is_loopcc()
}

#[cfg(test)]
mod tests {
    use super::super::X86Decoder;
    use crate::isa::Decoder;
    use regraft_ir::Address;

    /// Decodes at every `step`, and says how often that needed no help from iced.
    fn compare_with_iced(bytes: &[u8], step: usize) -> usize {
        let start = Address(0x40_0000);
        let (mut decoder, mut remembered) = (X86Decoder::new(start, bytes), 0);
        for offset in (0..bytes.len()).step_by(step) {
            let address = start + offset as u64;
            remembered += usize::from(decoder.remembered(address).is_some());
            let expected =
                decoder.instruction(address).map(|it| (super::super::summarize(it), super::super::effects::of(it)));
            assert_eq!(decoder.decode(address), expected.map(|(decoded, _)| decoded));
            assert_eq!(
                decoder.decode_with_effects(address),
                expected,
                "{:02x?}",
                &bytes[offset..bytes.len().min(offset + 15)]
            );
        }
        remembered
    }

    #[test]
    fn remembered_shapes_agree_with_iced_at_every_byte_of_a_program() {
        let bytes = std::fs::read("/usr/bin/bash").unwrap();
        assert!(compare_with_iced(&bytes, 1) > bytes.len() / 2);
    }

    #[test]
    fn remembered_shapes_agree_with_iced_for_every_opcode_with_any_numbers() {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), Vec::new());
        for prefix in [
            &[][..],
            &[0x66],
            &[0xf3],
            &[0x48],
            &[0x66, 0x41],
            &[0x67],
            &[0x65],
            &[0x0f],
            &[0x66, 0x0f],
            &[0xf2, 0x4c, 0x0f],
        ] {
            for opcode in 0..=255 {
                for modrm in (0..8).flat_map(|digit| [0x00, 0x04, 0x05, 0x44, 0x80, 0xc1].map(|mode| mode | digit << 3))
                {
                    let sib = random.choice([0x25, 0x24, 0xc5]).unwrap();
                    for filler in [None, None, Some(0), Some(0x80)] {
                        let head = prefix.iter().copied().chain([opcode, modrm]).chain((modrm & 7 == 4).then_some(sib));
                        bytes.extend(head.chain(std::iter::repeat_with(|| filler.unwrap_or(random.u8(..)))).take(16));
                    }
                }
            }
        }
        assert!(compare_with_iced(&bytes, 16) > bytes.len() / 16 / 4);
    }
}
