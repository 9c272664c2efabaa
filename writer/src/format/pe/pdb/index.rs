//! The hash tables through which a debugger finds a global record.

use super::symbols::Listed;

const BUCKETS: usize = 4096;

/// It ignores the case of ASCII letters.
pub fn hash(name: &[u8]) -> u32 {
    let (words, rest) = name.as_chunks();
    let (halves, last) = rest.as_chunks();
    let words = words.iter().map(|&word| u32::from_le_bytes(word));
    let rest =
        halves.iter().map(|&half| u16::from_le_bytes(half).into()).chain(last.iter().map(|&byte| u32::from(byte)));
    let mut hash = words.chain(rest).fold(0, |hash, word| hash ^ word) | 0x2020_2020;
    hash ^= hash >> 11;
    hash ^ hash >> 16
}

pub fn by_name(records: &[Listed<'_>]) -> Vec<u8> {
    const VERSION: u32 = 0xeffe_0000 + 19_990_810;
    /// Buckets state where they start as if entries had this size.
    const ENTRY_IN_MEMORY: u32 = 12;
    let mut hashed: Vec<_> = records.iter().map(|record| (hash(record.name) as usize % BUCKETS, record)).collect();
    // A search of a bucket stops early, so it must have this order.
    hashed.sort_by_cached_key(|&(bucket, record)| (bucket, record.name.len(), record.name.to_ascii_lowercase()));

    let (mut entries, mut is_used, mut starts) = (Vec::new(), [0u32; BUCKETS / 32 + 1], Vec::new());
    for ((bucket, record), position) in hashed.into_iter().zip(0..) {
        entries.extend([record.offset + 1, 1]);
        let (word, bit) = (&mut is_used[bucket / 32], 1 << (bucket % 32));
        starts.extend((*word & bit == 0).then_some(position * ENTRY_IN_MEMORY));
        *word |= bit;
    }
    let sizes = [entries.len(), is_used.len() + starts.len()].map(|words| 4 * words as u32);
    super::words(&[u32::MAX, VERSION]).words(&sizes).words(&entries).words(&is_used).words(&starts).0
}

/// Public symbols are also listed by address, which is the order of `records`.
pub fn of_publics(records: &[Listed<'_>]) -> Vec<u8> {
    let (table, offsets) = (by_name(records), records.iter().map(|record| record.offset).collect::<Vec<_>>());
    super::words(&[table.len() as u32, 4 * offsets.len() as u32, 0, 0, 0, 0, 0]).bytes(&table).words(&offsets).0
}
