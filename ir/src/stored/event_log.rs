//! The log that probes append events to. It is the tail of a counter file's slot; `docs/formats.md` has the layout.
//!
//! Each thread fills a chunk of its own. An event holds only the low bits of the time and of the stack pointer, and no
//! differences, so a signal handler may log between any two of a probe's instructions.

/// The log's own word for the bytes that chunks have asked for.
pub const USED: u64 = 0;
/// Two readings of both clocks, for chunks that have none of their own.
pub const READINGS: u64 = 16;
/// The events that found no room are the sum of the words that lie [`DROPPED_STRIDE`] apart from here to the first
/// chunk. Threads count in different ones, so that they do not wait for each other.
pub const DROPPED: u64 = 8;
pub const DROPPED_STRIDE: u64 = 64;
/// The first chunk starts here, and every chunk's size is a multiple of this.
pub const GRAIN: u64 = 4096;
/// A thread's first chunk has one grain, and each further one twice the size of the one before, up to this.
pub const LARGEST_CHUNK: u64 = 256 << 10;
/// A live patch's code must reach across the log.
pub const LARGEST_LOG: u64 = 1 << 30;

/// The words at the start of a chunk.
pub mod chunk {
    pub const SIZE: u64 = 0;
    pub const PROCESS: u64 = 8;
    pub const THREAD: u64 = 16;
    /// Two readings of both clocks, each as ticks, seconds and nanoseconds. They tell how long a tick is.
    pub const FIRST_READING: u64 = 24;
    pub const LAST_READING: u64 = 48;
    /// The bytes of events that have been asked for. In version 1 the events start here.
    pub const USED: u64 = 72;
    /// Where in the log the thread's first chunk is. Ids are used again, and this is not.
    pub const FIRST_CHUNK: u64 = 80;
    pub const EVENTS: u64 = 88;
}

/// From the lowest bits up, an event's first word has the number of words that follow, its tag, the stack pointer
/// without its lowest three bits, and the ticks.
pub const COUNT_BITS: u32 = 3;
pub const TAG_BITS: u32 = 22;
pub const STACK_BITS: u32 = 25;
pub const TICK_BITS: u32 = 14;

/// A word with this count has all the ticks above it. One comes before any event that follows a longer pause.
pub const TIME_MARK: u64 = (1 << COUNT_BITS) - 1;
pub const LONGEST_PAUSE: u64 = 2048;

/// A word that has this in place of a count and a tag has the stack pointer above it, without its lowest bits. One
/// comes before a chunk's first event, and before any whose stack pointer is further than [`STACK_REACH`] from the last.
pub const STACK_MARK: u64 = 1;
pub const STACK_MARK_DROPS: u32 = 16;
pub const STACK_REACH: u64 = 1 << 20;

pub const MOST_WORDS: usize = TIME_MARK as usize - 1;
pub const LARGEST_TAG: u32 = (1 << TAG_BITS) - 2;

/// A probe's first value. It is never 0, which is what a word holds before it is written.
pub const fn head(tag: u32, words: usize) -> i64 {
    assert!(tag <= LARGEST_TAG && words <= MOST_WORDS);
    ((tag + 1) as i64) << COUNT_BITS | words as i64
}
