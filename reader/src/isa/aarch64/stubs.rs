//! Telling a linker's stubs by their shape, where no section says where they are.

use regraft_ir::{Address, Span};

const BRANCH_TO_X17: u32 = 0xd61f_0220;
const BTI_C: u32 = 0xd503_245f;
/// From `adrp` to the jump: a load, an addition, and perhaps an authentication.
const LONGEST: usize = 4;

/// Every run from an `adrp x16` to a `br x17`, with the mark before it.
pub fn possible_stubs(start: Address, code: &[u8]) -> Vec<Span> {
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
