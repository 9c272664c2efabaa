//! The file that a rewritten component counts in: a header, its tool's description of the counters, and slots.
//!
//! A slot is one set of counters. Each running thread holds one, or all share one if increments are atomic, and a
//! counter's value is the wrapping sum over all slots. `docs/formats.md` has the layout.

use std::ops::Range;

use crate::Architecture;
use crate::stored::event_log;
use crate::stored::varint::Cursor;

pub const MAGIC: [u8; 16] = *b"regraft counters";
pub const VERSION: u32 = 2;
pub const HEADER_SIZE: u64 = 56;
/// No program writes this slot. A reset stores the negated totals there, and so never races with an increment.
pub const BASELINE_SLOT: u64 = 0;
/// Any number of processes may use this slot, with atomic increments. Each later one has one writer at a time.
pub const SHARED_SLOT: u64 = 1;
/// A slot starts with a word that counts the threads which could not get a slot, and whose counts were lost.
pub const FIRST_COUNTER_OFFSET: u64 = 8;

/// The words that say who holds a slot, by their distance from its end. Version 1 has none.
pub mod claim {
    /// A robust futex with the holder's thread id, which the kernel clears when that thread ends.
    pub const HOLDER: u64 = 40;
    /// How far the top of the holder's stack is below its thread pointer, and the stack's size.
    pub const STACK_TOP: u64 = 32;
    pub const STACK_SIZE: u64 = 24;
    /// Like [`STACK_TOP`], for the last other stack that the holder was seen on.
    pub const OTHER_STACK_TOP: u64 = 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u32,
    pub counters: u64,
    /// The description follows the header.
    pub description_size: u64,
    pub slots_offset: u64,
    pub slot_size: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("it has version {0}, and this regraft knows only those up to {VERSION}: use a newer regraft")]
    Version(u32),
    #[error("its header is damaged")]
    Damaged,
}

impl Header {
    pub fn new(architecture: Architecture, counters: u64, description_size: u64) -> Self {
        Self::of_version(VERSION, architecture, counters, description_size)
    }

    /// What this header should be, if its description has this many counters and it has no log.
    pub fn expected(&self, architecture: Architecture, counters: u64) -> Self {
        Self::of_version(self.version, architecture, counters, self.description_size)
    }

    fn of_version(version: u32, architecture: Architecture, counters: u64, description_size: u64) -> Self {
        let page = architecture.largest_page();
        // A slot's last word is spare: writing it extends the file without touching a counter.
        let tail = if version == 1 { 8 } else { claim::HOLDER };
        let slot_size = (FIRST_COUNTER_OFFSET + 8 * counters + tail).next_multiple_of(page);
        Self {
            version,
            counters,
            description_size,
            slots_offset: (HEADER_SIZE + description_size).next_multiple_of(page),
            slot_size,
        }
    }

    /// Makes each slot end in an [event log](crate::stored::event_log) of about this size.
    pub fn with_log(self, architecture: Architecture, size: u64) -> Self {
        Self { slot_size: self.slot_size + size.next_multiple_of(architecture.largest_page()), ..self }
    }

    /// Where in a slot the log is. It is empty if there is none, and leaves the slot's last word spare.
    pub fn log(&self, architecture: Architecture) -> Range<u64> {
        let start = self.expected(architecture, self.counters).slot_size;
        start..start.max(self.slot_size.saturating_sub(event_log::GRAIN))
    }

    pub fn encode(&self) -> Vec<u8> {
        let fields = [self.version.into(), self.counters, self.description_size, self.slots_offset, self.slot_size];
        MAGIC.into_iter().chain(fields.into_iter().flat_map(u64::to_le_bytes)).collect()
    }

    pub fn decode(file: &[u8]) -> Result<Self, HeaderError> {
        let mut cursor = Cursor(file.strip_prefix(&MAGIC).ok_or(HeaderError::Damaged)?);
        let mut word = || cursor.array().map(u64::from_le_bytes).ok_or(HeaderError::Damaged);
        let version = match word()? as u32 {
            known @ 1..=VERSION => known,
            other => return Err(HeaderError::Version(other)),
        };
        let this =
            Self { version, counters: word()?, description_size: word()?, slots_offset: word()?, slot_size: word()? };
        let is_sane =
            [this.counters, this.description_size, this.slots_offset, this.slot_size].iter().all(|&n| n < 1 << 40)
                && HEADER_SIZE + this.description_size <= this.slots_offset
                && FIRST_COUNTER_OFFSET + 8 * this.counters < this.slot_size;
        if is_sane { Ok(this) } else { Err(HeaderError::Damaged) }
    }

    pub fn slot_offset(&self, slot: u64) -> u64 {
        self.slots_offset + slot * self.slot_size
    }
}
