//! Erratum 843419 of the Cortex-A53, which linkers work around in the code that they lay out.
//!
//! The core may compute a wrong address if an `adrp` is in the last two words of a page, a load or store follows it,
//! and one of the two instructions after that is a load or store with an offset from the `adrp`'s register.

use super::words::ADRP;

/// The offsets of the `adrp`s that start such a sequence, if they should come to lie at a page's end.
pub fn sequences(code: &[u8]) -> Vec<u32> {
    let words = code.as_chunks::<4>().0;
    let word = |index: usize| words.get(index).map_or(0, |&word| u32::from_le_bytes(word));
    let accesses_memory = |word: u32| word & 0x0a00_0000 == 0x0800_0000;
    let has_offset_from = |word: u32, base: u32| word & 0x3b00_0000 == 0x3900_0000 && word >> 5 & 31 == base;
    let starts_sequence = |&index: &usize| {
        word(index) & 0x9f00_0000 == ADRP
            && accesses_memory(word(index + 1))
            && [2, 3].iter().any(|later| has_offset_from(word(index + later), word(index) & 31))
    };
    (0..words.len()).filter(starts_sequence).map(|index| 4 * index as u32).collect()
}
