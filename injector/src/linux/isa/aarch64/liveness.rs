//! Whether AArch64 code reads the number of its system call after the call.
//!
//! The injector has no decoder, and a wrapper is a few plain instructions. So this knows only where register fields
//! lie, and takes any that might name the register for a read.

use crate::ProcessAddress;

const X8: u32 = 8;
const MOST_INSTRUCTIONS: usize = 200;

/// Whether x8 is set anew on every path from `start` before it is read. The procedure itself sets it, so its callers
/// and callees expect nothing in it.
pub fn is_call_number_dead(start: ProcessAddress, code: impl Fn(ProcessAddress) -> Option<u32>) -> bool {
    let (mut pending, mut seen) = (vec![start], Vec::new());
    while let Some(at) = pending.pop() {
        if seen.contains(&at) {
            continue;
        }
        seen.push(at);
        let Some(word) = code(at).filter(|_| seen.len() < MOST_INSTRUCTIONS) else { return false };
        let names = |fields: &[u32]| fields.iter().any(|low| word >> low & 31 == X8);
        let target = |low: u32, bits: u32| at.offset(i64::from((word << (32 - low - bits)) as i32 >> (32 - bits)) * 4);
        let fields: &[u32] = match word {
            // `ret`, with or without authentication, and the traps.
            0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff | 0 => continue,
            _ if word & 0xffe0_001f == 0xd420_0000 => continue,
            // `movz` and `movn`, then `adr` and `adrp`, read nothing.
            _ if word & 0x3f80_0000 == 0x1280_0000 || word & 0x1f00_0000 == 0x1000_0000 => match names(&[0]) {
                true => continue,
                false => &[],
            },
            _ if word & 0xfc00_0000 == 0x1400_0000 => {
                pending.push(target(0, 26));
                continue;
            }
            // `bl`, and hints.
            _ if word & 0xfc00_0000 == 0x9400_0000 || word & 0xffff_f01f == 0xd503_201f => &[],
            _ if word & 0xff00_0000 == 0x5400_0000 => {
                pending.push(target(5, 19));
                &[]
            }
            // `cbz` and `tbz`, and their opposites.
            _ if word & 0x7c00_0000 == 0x3400_0000 => {
                pending.push(target(5, if word & 1 << 25 == 0 { 19 } else { 14 }));
                &[0]
            }
            // Another system call, or a jump that cannot be followed.
            _ if word & 0xff00_0000 == 0xd400_0000 || word & 0xfe00_0000 == 0xd600_0000 => return false,
            // Arithmetic with a constant, and a load or a store with a constant offset.
            _ if word & 0x1f00_0000 == 0x1100_0000 || word & 0x3b00_0000 == 0x3900_0000 => &[0, 5],
            // A pair.
            _ if word & 0x3a00_0000 == 0x2800_0000 => &[0, 5, 10],
            _ => &[0, 5, 10, 16],
        };
        if names(fields) {
            return false;
        }
        pending.push(at + 4);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_never_reads_the_number_leaves_it_dead() {
        const RET: u32 = 0xd65f_03c0;
        const SVC: u32 = 0xd400_0001;
        let is_dead =
            |words: &[u32]| is_call_number_dead(ProcessAddress(0), |at| words.get(at.0 as usize / 4).copied());
        // cmn x0, 4096; b.hi over the return; neg w0, w0
        assert!(is_dead(&[0xb140_041f, 0x5400_0048, RET, 0x4b00_03e0, RET]));
        // The branch leads to mov x0, x8.
        assert!(!is_dead(&[0xb140_041f, 0x5400_0048, RET, 0xaa08_03e0, RET]));
        // mov x8, 22
        assert!(is_dead(&[0xd280_02c8, SVC]));
        // cbnz x0 to a call with the same number; movk x8; br x1
        for words in [&[0xb500_0040, RET, SVC][..], &[0xf2a0_0028, RET], &[0xd61f_0020]] {
            assert!(!is_dead(words));
        }
    }
}
