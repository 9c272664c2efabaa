//! The memory that an AArch64 load or store touches.

use regraft_ir::{Access, Extension, Index, Memory, Register, Width};

use super::effects;
use super::word::Word;

pub fn of(word: Word) -> Option<Vec<Access>> {
    let effects = effects::interned(word);
    if !effects.reads_memory && !effects.writes_memory {
        return Some(Vec::new());
    }
    let (memory, bytes) = word.is(0x0a00_0000, 0x0800_0000).then(|| place(word))??;
    let (reads, writes) = (effects.reads_memory, effects.writes_memory);
    Some(vec![Access { memory, bytes, repeats: None, shifted: None, reads, writes }])
}

fn place(word: Word) -> Option<(Memory, u32)> {
    let at = |offset| Memory::at(Register::general(word.bits(9, 5) as u8), offset);
    let (size, is_vector) = (word.bits(31, 30), word.bit(26));
    Some(match word.bits(29, 28) {
        0b00 if is_vector && word.bit(24) => (at(0), word.structure_registers()? << word.lane_size()),
        0b00 if is_vector => (at(0), (word.structure_registers()? * 8) << word.bits(30, 30)),
        0b00 if word.bit(21) && !word.bit(23) => (at(0), 8 << word.bits(30, 30)),
        0b00 => (at(0), 1 << size),
        0b01 if !word.bit(24) => (Memory::TARGET, if is_vector { 4 << size } else { 4 << (size & 1) }),
        // `ldapur` and `stlur`.
        0b01 if word.is(0x0420_0c00, 0) => (at(word.signed_bits(20, 12)), 1 << size),
        0b01 => return None,
        // `stgp`.
        0b10 if size == 1 && !is_vector && !word.bit(22) => return None,
        0b10 => {
            let each = if is_vector { 4 << size } else { 4 << (size >> 1) };
            let is_post_indexed = word.bits(24, 23) == 0b01;
            (at(if is_post_indexed { 0 } else { word.signed_bits(21, 15) * i64::from(each) }), 2 * each)
        }
        _ => {
            let scale = if is_vector && word.bit(23) { 4 } else { size };
            let memory = match (word.bit(24), word.bit(21), word.bits(11, 10)) {
                (true, ..) => at(i64::from(word.bits(21, 10)) << scale),
                // Post-indexed; atomic.
                (false, false, 0b01) | (false, true, 0b00) => at(0),
                (false, false, _) => at(word.signed_bits(20, 12)),
                (false, true, 0b10) => Memory { index: index(word, scale), ..at(0) },
                (false, true, _) => return None,
            };
            (memory, 1 << scale)
        }
    })
}

/// `None` for the zero register.
fn index(word: Word, scale: u32) -> Option<Index> {
    let extension = if word.bit(13) { Extension::NONE } else { Extension { from: Width::W32, signed: word.bit(15) } };
    let (number, shift) = (word.bits(20, 16) as u8, if word.bit(12) { scale as u8 } else { 0 });
    (number != 31).then(|| Index { register: Register::general(number), extension, shift })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_addressing_gives_its_offset_and_width() {
        let cases = [
            (0xa9be_7bfd, 31, -32, 16, "stp x29, x30, [sp, #-32]!"),
            (0xa8c2_7bfd, 31, 0, 16, "ldp x29, x30, [sp], #32"),
            (0x3d80_0820, 1, 32, 16, "str q0, [x1, #32]"),
            (0x781f_e020, 1, -2, 2, "sturh w0, [x1, #-2]"),
            (0x4c00_a020, 1, 0, 32, "st1 {v0.16b, v1.16b}, [x1]"),
            (0xc802_7c20, 1, 0, 8, "stxr w2, x0, [x1]"),
        ];
        for (word, base, offset, bytes, text) in cases {
            assert_eq!(place(Word(word)), Some((Memory::at(Register::general(base), offset), bytes)), "{text}");
        }
    }
}
