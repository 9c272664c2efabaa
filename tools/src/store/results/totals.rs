//! Opening a `.results` file, and adding up its slots.

use std::fs::File;

use regraft_ir::stored::counter_file::{FIRST_COUNTER_OFFSET, HeaderError};
use regraft_ir::stored::event_log::LARGEST_LOG;

use super::description::{Description, SiteKind};
use crate::store::slots::{CounterFileError, Piece, Slots};

/// The limit for the statics of all slots together.
const MOST_STATIC_BYTES: usize = 1 << 30;

pub fn open(file: File) -> Result<(Slots, Description), CounterFileError> {
    let (slots, description) = Slots::open(file)?;
    let (header, description) = (slots.header, Description::decode(&description)?);
    let architecture = description.heading.architecture;
    let without_log = header.expected(architecture, description.words());
    let log_size = header.slot_size.saturating_sub(without_log.slot_size).min(LARGEST_LOG);
    if header != without_log.with_log(architecture, log_size) {
        return Err(HeaderError::Damaged.into());
    }
    Ok((slots, description))
}

/// The sum of the slots of all files that have one description. In a slot, the counters come first, and then the flags.
pub struct Totals {
    pub counters: Vec<u64>,
    pub flags: Vec<bool>,
    pub lost_threads: i64,
    /// Of each slot that has any, the bytes from `statics_start` on.
    statics: Vec<Vec<u8>>,
    statics_start: usize,
    statics_size: usize,
}

impl Totals {
    pub fn new(description: &Description) -> Self {
        let end = 8 * description.words() as usize;
        let statics_start = description.statics.iter().map(|record| record.offset as usize).fold(end, usize::min);
        Self {
            counters: vec![0; description.sites_of(SiteKind::Counter)],
            flags: vec![false; description.sites_of(SiteKind::Flag)],
            lost_threads: 0,
            statics: Vec::new(),
            statics_start,
            statics_size: end - statics_start,
        }
    }

    pub fn add(&mut self, slots: &Slots) -> Result<(), CounterFileError> {
        let mut copied_slot = None;
        slots.for_each_piece(|piece| {
            if let Some(&word) = piece.bytes.first_chunk().filter(|_| piece.offset == 0) {
                self.lost_threads = self.lost_threads.wrapping_add(i64::from_le_bytes(word));
            }
            let (skipped, bytes) = from(&piece, 0);
            for (total, &word) in self.counters.iter_mut().skip(skipped / 8).zip(bytes.as_chunks().0) {
                *total = total.wrapping_add(u64::from_le_bytes(word));
            }
            let (skipped, bytes) = from(&piece, 8 * self.counters.len());
            self.flags.iter_mut().skip(skipped).zip(bytes).for_each(|(flag, &byte)| *flag |= byte != 0);

            let (skipped, bytes) = from(&piece, self.statics_start);
            if bytes.iter().any(|&byte| byte != 0) {
                if copied_slot.replace(piece.slot) != Some(piece.slot) {
                    if (self.statics.len() + 1) * self.statics_size > MOST_STATIC_BYTES {
                        return Err(CounterFileError::TooLarge("its shared statics have"));
                    }
                    self.statics.push(vec![0; self.statics_size]);
                }
                self.statics.last_mut().expect("the slot has a copy")[skipped..][..bytes.len()].copy_from_slice(bytes);
            }
            Ok(())
        })
    }

    /// A static's bytes in each slot where they may not be zero.
    pub fn copies(&self, offset: u64, size: usize) -> impl Iterator<Item = &[u8]> {
        self.statics.iter().map(move |copy| &copy[offset as usize - self.statics_start..][..size])
    }
}

/// The bytes of a piece that lie at or after an offset from the first counter, and how far after it they start.
fn from<'a>(piece: &Piece<'a>, offset: usize) -> (usize, &'a [u8]) {
    let offset = FIRST_COUNTER_OFFSET as usize + offset;
    (piece.offset.saturating_sub(offset), piece.bytes.get(offset.saturating_sub(piece.offset)..).unwrap_or_default())
}
