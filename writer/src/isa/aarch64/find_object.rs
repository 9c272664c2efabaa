//! The instructions around a call of `_dl_find_object`.

use crate::isa::{Call, INDEX_FIELD, NEAR};

pub fn recognise(before: &[u8], from_call: &[u8]) -> Option<Call> {
    let words = |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let call = from_call.first_chunk().copied().map(u32::from_le_bytes).filter(|word| word >> 26 == 0x25)?;
    let (immediate, after) = (|word: &u32| word >> 10 & 0xfff, words(&from_call[4..NEAR + 4]));
    // `add x1, sp, offset`, and later `ldr` of 64 bits from the stack.
    let structure = words(before).iter().rfind(|&word| word & 0xffc0_03ff == 0x9100_03e1).map(immediate);
    let loaded = after.iter().find(|&word| word & 0xffc0_03e0 == 0xf940_03e0).map(|word| 8 * immediate(word));
    // `ldrb` with no offset, and `cmp` with 1.
    let checks_version =
        [0x3940_0000, 0x7100_0400].iter().all(|wanted| after.iter().any(|word| word & 0xffff_fc00 == *wanted));
    let reads_index = structure.is_some_and(|it| loaded == Some(it + INDEX_FIELD));
    Some(Call { distance: i64::from((call << 6) as i32 >> 4), is_typical: reads_index && checks_version })
}
