//! glibc's record of a thread, `struct pthread`.
//!
//! Its size and much of its order differ between versions and instruction sets. But in all of them the first block of
//! thread-specific values is followed by a pointer to itself, so places are counted from that *landmark*.

/// The size of that block.
pub const FIRST_VALUES: u64 = 512;
/// How far before the landmark the links of the list of stacks, the thread's id, and its state of cancellation are.
pub const LINKS: u64 = FIRST_VALUES + 0x50;
pub const TID: u64 = FIRST_VALUES + 0x40;
pub const CANCELLATION: u64 = FIRST_VALUES + 8;
/// The table that starts at the landmark has this size.
pub const TABLE: u64 = 256;

pub fn is_landmark(place: u64, word: u64) -> bool {
    word == place.wrapping_sub(FIRST_VALUES)
}
