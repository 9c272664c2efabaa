//! Reading and resetting one counter file, while programs may be counting in it.

use std::io::{self, Read, Seek, SeekFrom, Write};

use regraft_ir::counter_file::{BASELINE_SLOT, FIRST_COUNTER_OFFSET, HEADER_SIZE, Header, HeaderError, MAGIC};

use super::profile::ComponentCounts;
use crate::count::description::{Description, DescriptionError};

const WORD: usize = size_of::<i64>();
const FIRST_COUNTER: usize = FIRST_COUNTER_OFFSET as usize / WORD;
/// A reset writes only the pieces that change, so that the file stays sparse.
const WORDS_PER_WRITE: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum CounterFileError {
    #[error("it ends before its description does: a program is just starting, or the file was cut short")]
    Incomplete,
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(transparent)]
    Description(#[from] DescriptionError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The file of `count`.
pub struct CounterFile<F> {
    slots: Slots<F>,
    description: Description,
}

/// The file of any tool, without what its description means.
pub struct Slots<F> {
    file: F,
    length: u64,
    pub header: Header,
}

fn read_up_to(file: &mut (impl Read + Seek), offset: u64, length: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(bytes).map(drop)
}

impl<F: Read + Seek> CounterFile<F> {
    pub fn open(file: F) -> Result<Self, CounterFileError> {
        let (slots, description) = Slots::open(file)?;
        let (header, description) = (slots.header, Description::decode(&description)?);
        // The header has no checksum, but it follows from the description, which has.
        if header != Header::new(description.architecture, description.counters() as u64, header.description_size) {
            return Err(HeaderError::Damaged.into());
        }
        Ok(Self { slots, description })
    }

    pub fn counts(mut self) -> Result<ComponentCounts, CounterFileError> {
        let totals = self.slots.sum(0..self.slots.count())?;
        let counts = ComponentCounts::derive(self.description, totals[0], &totals[FIRST_COUNTER..]);
        Ok(counts.ok_or(DescriptionError::Damaged)?)
    }

    pub fn reset(self) -> io::Result<()>
    where
        F: Write,
    {
        self.slots.cancel_sums()
    }
}

impl<F: Read + Seek> Slots<F> {
    /// Also gives the description.
    pub fn open(mut file: F) -> Result<(Self, Vec<u8>), CounterFileError> {
        let length = file.seek(SeekFrom::End(0))?;
        let mut bytes = Vec::new();
        read_up_to(&mut file, 0, HEADER_SIZE, &mut bytes)?;
        if (bytes.len() as u64) < HEADER_SIZE && bytes.iter().zip(&MAGIC).all(|(found, expected)| found == expected) {
            return Err(CounterFileError::Incomplete);
        }
        let header = Header::decode(&bytes)?;
        if length < HEADER_SIZE + header.description_size {
            return Err(CounterFileError::Incomplete);
        }
        read_up_to(&mut file, HEADER_SIZE, header.description_size, &mut bytes)?;
        Ok((Self { file, length, header }, bytes))
    }

    /// The last one may be there only in part.
    fn count(&self) -> u64 {
        self.length.saturating_sub(self.header.slots_offset).div_ceil(self.header.slot_size)
    }

    /// The sum of each word over some slots. What the file lacks is zero.
    fn sum(&mut self, slots: impl Iterator<Item = u64>) -> io::Result<Vec<i64>> {
        let mut totals = vec![0i64; FIRST_COUNTER + self.header.counters as usize];
        let mut bytes = Vec::with_capacity(WORD * totals.len());
        for slot in slots {
            read_up_to(&mut self.file, self.header.slot_offset(slot), (WORD * totals.len()) as u64, &mut bytes)?;
            for (total, &word) in totals.iter_mut().zip(bytes.as_chunks().0) {
                *total = total.wrapping_add(i64::from_le_bytes(word));
            }
        }
        Ok(totals)
    }

    /// Makes every sum zero. Only the baseline slot is written, so no increment is lost.
    pub fn cancel_sums(mut self) -> io::Result<()>
    where
        F: Write,
    {
        let old = self.sum([BASELINE_SLOT].into_iter())?;
        let mut new = self.sum((0..self.count()).filter(|&slot| slot != BASELINE_SLOT))?;
        new.iter_mut().for_each(|total| *total = total.wrapping_neg());
        self.overwrite(BASELINE_SLOT, &old, &new)
    }

    /// Zeroes the slots themselves, as flags need. An increment that is not atomic could undo that.
    pub fn zero(mut self) -> io::Result<()>
    where
        F: Write,
    {
        (0..self.count()).try_for_each(|slot| {
            let old = self.sum([slot].into_iter())?;
            self.overwrite(slot, &old, &vec![0; old.len()])
        })
    }

    fn overwrite(&mut self, slot: u64, old: &[i64], new: &[i64]) -> io::Result<()>
    where
        F: Write,
    {
        let offsets = (self.header.slot_offset(slot)..).step_by(WORD * WORDS_PER_WRITE);
        for ((old, new), offset) in old.chunks(WORDS_PER_WRITE).zip(new.chunks(WORDS_PER_WRITE)).zip(offsets) {
            if old != new {
                self.file.seek(SeekFrom::Start(offset))?;
                self.file.write_all(&new.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use regraft_ir::{Architecture, Builder, Component, Operation, Procedure};

    use super::*;

    /// A file for one procedure with one counter, and with these lost threads and counts after the baseline slot.
    fn file(slots: &[[i64; 2]]) -> (Header, Vec<u8>) {
        let mut builder = Builder::new(Architecture::X86_64);
        builder.emit(Operation::Return, None);
        let mut component = Component::new("program".into(), Architecture::X86_64);
        let id = component.procedures.push(Procedure::added("leaf", builder.finish()));
        let counted =
            crate::count::instrument(&mut component, &[id], 1, crate::count::Start::AtEntries, &Default::default());
        let header = Header::new(component.architecture, counted.counters, counted.description.len() as u64);
        let mut bytes = [header.encode(), counted.description].concat();
        for (slot, words) in (1..).zip(slots) {
            bytes.resize(header.slot_offset(slot) as usize, 0);
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        (header, bytes)
    }

    fn lost_and_calls(bytes: &[u8]) -> Result<(u64, u64), CounterFileError> {
        let counts = CounterFile::open(Cursor::new(bytes))?.counts()?;
        Ok((counts.lost_threads.get(), counts.procedures[0].entries.get()))
    }

    #[test]
    fn slots_add_up_and_missing_ones_are_zero() {
        assert_eq!(lost_and_calls(&file(&[]).1).unwrap(), (0, 0));
        assert_eq!(lost_and_calls(&file(&[[0, 5], [0, 0], [2, 7]]).1).unwrap(), (2, 12));
    }

    #[test]
    fn a_reset_leaves_the_programs_slots_alone_and_later_counts_show() {
        let (header, mut bytes) = file(&[[1, 5], [0, 7]]);
        let first_slot = header.slot_offset(1) as usize;
        let slots = bytes[first_slot..].to_vec();
        for _ in 0..2 {
            CounterFile::open(Cursor::new(&mut bytes)).unwrap().reset().unwrap();
            assert_eq!(lost_and_calls(&bytes).unwrap(), (0, 0));
        }
        assert_eq!(bytes[first_slot..], slots);
        bytes[first_slot + WORD] += 3;
        assert_eq!(lost_and_calls(&bytes).unwrap(), (0, 3));
    }

    #[test]
    fn a_file_that_is_still_being_written_is_incomplete() {
        let (_, bytes) = file(&[]);
        for length in 0..bytes.len() {
            assert!(matches!(lost_and_calls(&bytes[..length]), Err(CounterFileError::Incomplete)), "{length}");
        }
    }

    #[test]
    fn damage_to_the_header_or_the_description_never_gives_wrong_counts() {
        let (header, whole) = file(&[[0, 5]]);
        for bit in 0..8 * (HEADER_SIZE + header.description_size) as usize {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(lost_and_calls(&bytes), Err(_) | Ok((0, 5))), "bit {bit}");
        }
    }
}
