//! Recognizing AArch64 calls and a linker's stubs by their bits.

use regraft_ir::{Address, Span};

use super::word::Word;
use crate::isa::{CallSearch, CallSite, Patterns};

pub const PATTERNS: Patterns = Patterns {
    for_each_call,
    // Little depends on them here, since increments are always atomic.
    constant_arguments: None,
    direct_call_distance: |before| {
        let word = Word((before >> 32) as u32);
        word.is(0xfc00_0000, 0x9400_0000).then(|| 4 * word.signed_bits(25, 0) - 4)
    },
    // `blr`, with or without authentication.
    ends_in_indirect_call: |before| Word((before >> 32) as u32).is(0xfeff_f000, 0xd63f_0000),
    possible_stubs: Some(possible_stubs),
    is_stack_probe: |_| false,
    hidden_user_of: |_, _| None,
};

/// Finds `b` and `bl`. No one instruction calls through a slot.
fn for_each_call(search: &CallSearch<'_>, visit: &mut dyn FnMut(CallSite)) {
    for (&bytes, index) in search.code[..search.length].as_chunks().0.iter().zip(0u64..) {
        let (word, at) = (Word(u32::from_le_bytes(bytes)), search.start + 4 * index);
        let target = at.offset(4 * word.signed_bits(25, 0));
        if word.bits(30, 26) == 5 && search.targets.contains(target) {
            visit(CallSite { at, target, is_through_slot: false });
        }
    }
}

const BRANCH_TO_X17: u32 = 0xd61f_0220;
const BTI_C: u32 = 0xd503_245f;
/// From `adrp` to the jump: a load, an addition, and perhaps an authentication.
const LONGEST: usize = 4;

/// Every run from an `adrp x16` to a `br x17`, with the mark before it.
fn possible_stubs(start: Address, code: &[u8]) -> Vec<Span> {
    let words = code.as_chunks().0;
    let word = |index: usize| u32::from_le_bytes(words[index]);
    let stub = |jump: usize| {
        let page =
            (jump.saturating_sub(LONGEST)..jump).rev().find(|&index| word(index) & 0x9f00_001f == 0x9000_0010)?;
        let first = page - usize::from(page > 0 && word(page - 1) == BTI_C);
        Some(Span::new(start + 4 * first as u64, start + 4 * (jump as u64 + 1)))
    };
    (0..words.len()).filter(|&index| word(index) == BRANCH_TO_X17).filter_map(stub).collect()
}
