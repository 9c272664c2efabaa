//! Exclusive accesses. Nothing may touch memory between the load and its store, or the store can fail for ever.

use super::word::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusive {
    /// `ldxr`, `ldaxr`, `ldxp` and `ldaxp`.
    Load,
    /// `stxr`, `stlxr`, `stxp` and `stlxp`.
    Store,
    /// `clrex`.
    Clear,
}

pub fn exclusive(word: u32) -> Option<Exclusive> {
    let word = Word(word);
    // The pairs share their group with `casp`, which has the top bit clear.
    if word.is(0x3fa0_0000, 0x0800_0000) || word.is(0xbfa0_0000, 0x8820_0000) {
        Some(if word.bit(22) { Exclusive::Load } else { Exclusive::Store })
    } else {
        word.is(0xffff_f0ff, 0xd503_305f).then_some(Exclusive::Clear)
    }
}
