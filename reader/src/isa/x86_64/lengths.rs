//! The lengths of the commonest instructions, from two small tables.
//!
//! Finding code looks at every instruction of a component, and of three in four it needs only the length.

use std::hint::select_unpredictable;

use regraft_ir::{Address, Flow, Span};

use crate::isa::{Class, Decoded};

/// The bytes from an instruction's start on, with room to read a number at any place in it.
pub type Window = [u8; 24];

#[derive(Clone, Copy)]
pub struct Opcode {
    pub has_modrm: bool,
    /// The usual size of its immediate.
    pub immediate: u8,
    /// The forms that are [plain](plain_length): a bit for each `reg` field with memory, then for each without.
    plain: u16,
}

/// Those of one byte, then those after `0f`.
static OPCODES: [Opcode; 512] = {
    let (mut opcodes, mut number) = ([Opcode { has_modrm: false, immediate: 0, plain: 0 }; 512], 0);
    while number < 512 {
        let (has_modrm, immediate) = match number {
            0x00..0x40 => (number & 4 == 0, [0, 0, 0, 0, 1, 4, 0, 0][number & 7]),
            0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xeb => (false, 1),
            0x68 | 0xa9 | 0xb8..=0xbf | 0xe8 | 0xe9 | 0x180..=0x18f => (false, 4),
            0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 | 0xf6 | 0x170..=0x173 | 0x1ba | 0x1c2 | 0x1c4..=0x1c6 => (true, 1),
            0x69 | 0x81 | 0xc7 | 0xf7 => (true, 4),
            0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff => (true, 0),
            0x40..0x100 | 0x105 | 0x10b | 0x1c8..=0x1cf => (false, 0),
            _ => (true, 0),
        };
        let plain = match number {
            // Opcode 0 is left out, since it suggests data.
            0x01..0x40 if number & 7 < 6 => 0xffff,
            0x50..=0x5f | 0x63 | 0x68..=0x6b | 0x80 | 0x81 | 0x83..=0x8b | 0x98 | 0x99 | 0xa8 | 0xa9 => 0xffff,
            0xb0..=0xbf | 0xc0 | 0xc1 | 0xd0..=0xd3 => 0xffff,
            0x110 | 0x111 | 0x128 | 0x129 | 0x140..=0x14f | 0x190..=0x19f | 0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf => {
                0xffff
            }
            0x8d => 0x00ff,
            0xc6 | 0xc7 | 0xf6 | 0xf7 => 0x0101,
            _ => 0,
        };
        opcodes[number] = Opcode { has_modrm, immediate, plain };
        number += 1;
    }
    opcodes
};

/// By ModRM: its own size with the SIB byte and the displacement, unless the SIB byte asks for that.
static OPERAND_SIZES: [u8; 256] = {
    let (mut sizes, mut modrm) = ([0; 256], 0);
    while modrm < 256 {
        let displacement = if modrm & 0xc7 == 5 { 4 } else { [0, 1, 4, 0][modrm >> 6] };
        sizes[modrm] = 1 + (modrm < 0xc0 && modrm & 7 == 4) as u8 + displacement;
        modrm += 1;
    }
    sizes
};

/// A guess at an instruction's parts from REX on. It takes no branches, which no processor could predict.
pub struct Parts {
    pub number: usize,
    pub opcode: Opcode,
    /// With REX and `0f`.
    pub opcode_size: usize,
    pub modrm: u8,
    operand_size: usize,
}

impl Parts {
    #[inline(always)]
    pub fn of(word: u64) -> Self {
        let has_rex = word & 0xf0 == 0x40;
        let word = select_unpredictable(has_rex, word >> 8, word);
        let has_escape = word as u8 == 0x0f;
        let [number, modrm, sib, ..] = select_unpredictable(has_escape, word >> 8, word).to_le_bytes();
        let number = usize::from(has_escape) << 8 | usize::from(number);
        let (opcode, has_no_base) = (OPCODES[number], (modrm & 0xc7 == 4) & (sib & 7 == 5));
        let operand_size = OPERAND_SIZES[usize::from(modrm)] + 4 * u8::from(has_no_base);
        Self {
            number,
            opcode,
            opcode_size: 1 + usize::from(has_rex) + usize::from(has_escape),
            modrm,
            operand_size: select_unpredictable(opcode.has_modrm, operand_size, 0).into(),
        }
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.opcode_size + self.operand_size + usize::from(self.opcode.immediate)
    }
}

/// The length of an instruction, if it is known to be plain: see [`Decoder::plain_run`](crate::isa::Decoder).
#[inline(always)]
pub fn plain_length(window: &Window, addresses: Span) -> Option<u8> {
    let parts = Parts::of(u64::from_le_bytes(bytes_at(window, 0)));
    let form = (parts.modrm >> 3 & 7) + 8 * u8::from(parts.modrm >= 0xc0);
    if parts.opcode.plain >> form & 1 == 0 {
        return None;
    }
    if (parts.operand_size >= 5) | (parts.opcode.immediate == 4) {
        let is_relative = parts.opcode.has_modrm & (parts.modrm & 0xc7 == 5);
        let has_eight_bytes = (parts.number & !7 == 0xb8) & (window[0] & 0xf8 == 0x48);
        let may_be_address = |end: usize| {
            let number = i32::from_le_bytes(bytes_at(window, end.wrapping_sub(4) & 15));
            addresses.contains(Address(number as u64)) | addresses.contains(Address((number as u32).into()))
        };
        let end = parts.opcode_size + parts.operand_size + if parts.opcode.immediate == 4 { 4 } else { 0 };
        if is_relative | has_eight_bytes | may_be_address(end) {
            return None;
        }
    }
    Some(parts.length() as u8)
}

/// A direct jump, branch or call without prefixes.
#[inline(always)]
pub fn direct_transfer(window: &Window, address: Address) -> Option<Decoded> {
    let long = |offset| i32::from_le_bytes(bytes_at(window, offset));
    let (flow, length, distance) = match window {
        [0x70..=0x7f, distance, ..] => (Flow::Branch, 2, (*distance as i8).into()),
        [0x0f, 0x80..=0x8f, ..] => (Flow::Branch, 6, long(2)),
        [0xe8, ..] => (Flow::Call, 5, long(1)),
        [0xe9, ..] => (Flow::Jump, 5, long(1)),
        [0xeb, distance, ..] => (Flow::Jump, 2, (*distance as i8).into()),
        _ => return None,
    };
    let reference = Some((address + length.into()).offset(distance.into()));
    Some(Decoded { length, flow, class: Class::Ordinary, reference, constant: None })
}

#[inline]
pub fn bytes_at<const N: usize>(window: &Window, offset: usize) -> [u8; N] {
    *window[offset..].first_chunk().expect("a window has room for a number at any place")
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    #[test]
    fn iced_agrees_with_every_form_that_is_taken_for_plain() {
        let addresses = Span::new(Address(0x4000_0000), Address(0xc000_0000));
        let (mut random, mut plain) = (fastrand::Rng::with_seed(1), 0);
        for start in [&[][..], &[0x40], &[0x47], &[0x48], &[0x4f], &[0x0f], &[0x41, 0x0f], &[0x4c, 0x0f]] {
            for [opcode, modrm] in (0..=u16::MAX).map(u16::to_le_bytes) {
                for base in [0, 5] {
                    let mut window = Window::default();
                    random.fill(&mut window);
                    window[..start.len()].copy_from_slice(start);
                    window[start.len()..][..3].copy_from_slice(&[opcode, modrm, random.u8(..) & !7 | base]);
                    let Some(length) = plain_length(&window, addresses) else { continue };
                    let instruction = Decoder::new(64, &window, DecoderOptions::NONE).decode();
                    let it = super::super::summarize(&instruction);
                    let is_address = it.constant.is_some_and(|constant| addresses.contains(constant));
                    assert_eq!(
                        (instruction.is_invalid(), it.length, it.flow, it.class, it.reference, is_address),
                        (false, length, Flow::Next, Class::Ordinary, None, false),
                        "{window:02x?}"
                    );
                    plain += 1;
                }
            }
        }
        assert!(plain > 250_000, "{plain}");
    }
}
