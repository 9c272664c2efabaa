//! Remembers the effects of recent words, since compilers repeat themselves and interning is slow.

use std::cell::Cell;

use regraft_ir::SharedEffects;

use super::Word;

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

#[inline]
pub fn interned(word: Word) -> SharedEffects {
    let key = word.0 & !IGNORED[word.bits(31, 24) as usize];
    RECENT.with(|recent| {
        let slot = &recent[(key.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize];
        match slot.get() {
            Some((known, effects)) if known == key => effects,
            _ => {
                let effects = super::of(Word(key)).intern();
                slot.set(Some((key, effects)));
                effects
            }
        }
    })
}
