//! The slots of any tool's counter file, without what its description says of them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use regraft_ir::stored::counter_file::{BASELINE_SLOT, FIRST_COUNTER_OFFSET, HEADER_SIZE, Header, HeaderError, MAGIC};

use super::framing::DescriptionError;

const WORD: usize = size_of::<i64>();
const PIECE: u64 = 64 << 10;
/// A reset writes only the pages that change, so that the file stays sparse.
const PAGE: usize = 4096;
const LARGEST_DESCRIPTION: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum CounterFileError {
    #[error("it ends before its description does: a program is just starting, or the file was cut short")]
    Incomplete,
    #[error("it is too large: {0} more than 1 GiB")]
    TooLarge(&'static str),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(transparent)]
    Description(#[from] DescriptionError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// An open file, in whose slots programs may be counting.
pub struct Slots {
    pub file: File,
    pub header: Header,
    length: u64,
}

/// Some whole words of a slot.
pub struct Piece<'a> {
    pub slot: u64,
    /// From the slot's start.
    pub offset: usize,
    pub bytes: &'a [u8],
}

impl Slots {
    /// Also gives the encoded description. The header has no checksum, so the caller must check it against that.
    pub fn open(file: File) -> Result<(Self, Vec<u8>), CounterFileError> {
        let length = file.metadata()?.len();
        let start = read(&file, 0, length.min(HEADER_SIZE))?;
        if length < HEADER_SIZE && start.iter().zip(&MAGIC).all(|(found, expected)| found == expected) {
            return Err(CounterFileError::Incomplete);
        }
        let header = Header::decode(&start)?;
        if header.description_size > LARGEST_DESCRIPTION {
            return Err(CounterFileError::TooLarge("its description has"));
        }
        if length < HEADER_SIZE + header.description_size {
            return Err(CounterFileError::Incomplete);
        }
        let description = read(&file, HEADER_SIZE, header.description_size)?;
        Ok((Self { file, header, length }, description))
    }

    /// The first slot from this one on that may not be all zeros.
    pub fn next_used(&self, slot: u64) -> Option<u64> {
        let stored = next_stored(&self.file, self.header.slot_offset(slot), self.length)?;
        Some((stored - self.header.slots_offset) / self.header.slot_size)
    }

    /// Visits the slots in order, each up to its last counter. What is left out is zero.
    pub fn for_each_piece<E: From<io::Error>>(
        &self,
        mut visit: impl FnMut(Piece<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Header { slots_offset, slot_size, counters, .. } = self.header;
        let (end, mut next) = (FIRST_COUNTER_OFFSET + 8 * counters, slots_offset);
        while let Some(stored) = next_stored(&self.file, next, self.length) {
            let (slot, offset) = ((stored - slots_offset) / slot_size, (stored - slots_offset) % slot_size / 8 * 8);
            let (start, size) = (self.header.slot_offset(slot) + offset, end.saturating_sub(offset).min(PIECE));
            visit(Piece { slot, offset: offset as usize, bytes: &read(&self.file, start, size)? })?;
            next = if offset + size < end { start + size } else { self.header.slot_offset(slot + 1) };
        }
        Ok(())
    }

    /// The sum of each word over some slots.
    pub fn sums(&self, is_wanted: impl Fn(u64) -> bool) -> io::Result<Vec<i64>> {
        let mut totals = vec![0i64; FIRST_COUNTER_OFFSET as usize / WORD + self.header.counters as usize];
        self.for_each_piece(|Piece { slot, offset, bytes }| {
            let words = totals.iter_mut().skip(offset / WORD).zip(bytes.as_chunks().0).filter(|_| is_wanted(slot));
            words.for_each(|(total, &word)| *total = total.wrapping_add(i64::from_le_bytes(word)));
            Ok::<_, io::Error>(())
        })?;
        Ok(totals)
    }

    /// Makes every sum zero. Only the baseline slot is written, so no increment is lost.
    pub fn cancel_sums(&self) -> io::Result<()> {
        let sums = self.sums(|slot| slot != BASELINE_SLOT)?;
        let new = Vec::from_iter(sums.iter().map(|sum| sum.wrapping_neg().to_le_bytes())).into_flattened();
        let start = self.header.slot_offset(BASELINE_SLOT);
        self.overwrite(start, &read(&self.file, start, new.len() as u64)?, &new)
    }

    /// Zeroes the slots themselves, which flags and maximums need. Only atomic increments may run meanwhile.
    pub fn zero(&self) -> io::Result<()> {
        self.for_each_piece(|Piece { slot, offset, bytes }| {
            self.overwrite(self.header.slot_offset(slot) + offset as u64, bytes, &vec![0; bytes.len()])
        })
    }

    fn overwrite(&self, start: u64, old: &[u8], new: &[u8]) -> io::Result<()> {
        let pages = old.chunks(PAGE).zip(new.chunks(PAGE)).zip((start..).step_by(PAGE));
        pages
            .filter(|((old, new), _)| old != new)
            .try_for_each(|((_, new), offset)| self.file.write_all_at(new, offset))
    }
}

/// What lies past the end of the file is zero.
pub fn read(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; size as usize], 0);
    while filled < bytes.len()
        && let count @ 1.. = file.read_at(&mut bytes[filled..], offset + filled as u64)?
    {
        filled += count;
    }
    Ok(bytes)
}

/// The first offset in `offset..end` that may hold data. Skipping holes makes a huge sparse file cheap to read.
pub fn next_stored(file: &File, offset: u64, end: u64) -> Option<u64> {
    /// Shorter files are read whole, so they need no support for `SEEK_DATA`.
    const LONG: u64 = 1 << 30;
    if offset >= end || end <= LONG {
        return (offset < end).then_some(offset);
    }
    // SAFETY: the call takes plain numbers. It moves the file's position, which nothing here uses.
    match u64::try_from(unsafe { libc::lseek(file.as_raw_fd(), offset as i64, libc::SEEK_DATA) }) {
        Ok(stored) => (stored < end).then_some(stored),
        Err(_) => (io::Error::last_os_error().raw_os_error() != Some(libc::ENXIO)).then_some(offset),
    }
}
