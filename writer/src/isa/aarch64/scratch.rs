//! Finding registers for added code.

use regraft_ir::{Register, RegisterSet};
use smallvec::SmallVec;

use super::words::{POP, PUSH, number};
use crate::assembler::Assembler;

/// `stp x, x, [sp, #-16]!` and `ldp x, x, [sp], #16`.
const PUSH_PAIR: u32 = 0xa9bf_03e0;
const POP_PAIR: u32 = 0xa8c1_03e0;

/// x18 belongs to the platform, and an unwinder may need those above it even where the code does not. The first are
/// the ones that hand-written code is least likely to keep a return address in.
const CANDIDATES: [u8; 18] = [11, 12, 13, 10, 14, 9, 15, 16, 17, 8, 7, 6, 5, 4, 3, 2, 1, 0];

fn candidates() -> impl Iterator<Item = Register> {
    CANDIDATES.into_iter().map(Register::general)
}

pub fn dead(live: RegisterSet) -> impl Iterator<Item = Register> {
    candidates().filter(move |&register| !live.contains(register))
}

/// Lends `inner` registers other than its `operands`, and saves those that are live on the stack around it.
/// It is also told how far the stack pointer has moved down.
#[inline]
pub fn borrow<const N: usize, T>(
    code: &mut Assembler,
    live: RegisterSet,
    operands: RegisterSet,
    inner: impl FnOnce(&mut Assembler, [Register; N], i64) -> T,
) -> T {
    let mut lent = [Register::general(0); N];
    let saved = lend(code, live, operands, &mut lent);
    let result = inner(code, lent, 16 * saved.len().div_ceil(2) as i64);
    saved.chunks(2).rev().for_each(|slot| transfer(code, slot, [POP, POP_PAIR], -16));
    result
}

/// Fills `lent`, and gives the numbers of those that it saved.
fn lend(code: &mut Assembler, live: RegisterSet, operands: RegisterSet, lent: &mut [Register]) -> SmallVec<[u32; 4]> {
    let occupied = candidates().filter(|&register| (live - operands).contains(register));
    lent.iter_mut().zip(dead(live | operands).chain(occupied)).for_each(|(place, choice)| *place = choice);
    let saved = SmallVec::from_iter(lent.iter().copied().filter(|&register| live.contains(register)).map(number));
    saved.chunks(2).for_each(|slot| transfer(code, slot, [PUSH, PUSH_PAIR], 16));
    saved
}

fn transfer(code: &mut Assembler, slot: &[u32], [one, pair]: [u32; 2], shift: i32) {
    code.word(slot[0] | slot.get(1).map_or(one, |second| pair | second << 10));
    code.shift_stack(shift);
}
