//! The instructions around a call of `_dl_find_object`.

use crate::isa::{Call, INDEX_FIELD};

/// Matches only a call whose result is tested next.
pub fn recognise(before: &[u8], from_call: &[u8]) -> Option<Call> {
    let [0xe8, a, b, c, d, 0x85, 0xc0, ref after @ ..] = *from_call else { return None };
    // `lea rsi, [rsp + offset]`, and later `mov` of 64 bits from the stack.
    let structure = before.windows(5).rfind(|it| it[..4] == [0x48, 0x8d, 0x74, 0x24]).map(|it| u32::from(it[4]));
    let loaded = |bytes: &[u8]| match *bytes {
        [0x48 | 0x4c, 0x8b, mode, 0x24, offset, ..] if mode & 0xc7 == 0x44 => Some(u32::from(offset)),
        [0x48 | 0x4c, 0x8b, mode, 0x24, a, b, c, d] if mode & 0xc7 == 0x84 => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    };
    let reads_index = structure.is_some_and(|it| after.windows(8).find_map(loaded) == Some(it + INDEX_FIELD));
    // `cmp byte [register], 1`
    let checks_version = after.windows(3).any(|it| it[0] == 0x80 && it[1] & 0xf8 == 0x38 && it[2] == 1);
    Some(Call { distance: i64::from(i32::from_le_bytes([a, b, c, d])) + 5, is_typical: reads_index && checks_version })
}
