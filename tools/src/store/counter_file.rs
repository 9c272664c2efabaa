//! Reading a file of derived block counts, while programs may be counting in it.

use std::fs::File;

use regraft_ir::stored::counter_file::{FIRST_COUNTER_OFFSET, HeaderError};

use super::count_description::Description;
use super::framing::DescriptionError;
use super::profile::{Count, Profile};
use super::slots::{CounterFileError, Slots};

pub fn open(file: File) -> Result<(Slots, Description), CounterFileError> {
    let (slots, description) = Slots::open(file)?;
    let (header, description) = (slots.header, Description::decode(&description)?);
    let is_expected = header == header.expected(description.heading.architecture, description.counters() as u64);
    if is_expected { Ok((slots, description)) } else { Err(HeaderError::Damaged.into()) }
}

pub fn counts(slots: &Slots, description: Description) -> Result<Profile, CounterFileError> {
    let sums = slots.sums(|_| true)?;
    let profile = description.derive(&sums[FIRST_COUNTER_OFFSET as usize / 8..]);
    Ok(Profile { lost_threads: Count(sums[0]), ..profile.ok_or(DescriptionError::Damaged { offset: None })? })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use regraft_ir::stored::counter_file::{HEADER_SIZE, Header};
    use regraft_ir::{Architecture, Builder, Component, Procedure};

    use super::super::count_description::{counted_record, encode};
    use super::*;
    use regraft_ir::stored::network::{Arc, Network, OUTSIDE};

    /// A file for one procedure with one counter, and with these lost threads and counts after the baseline slot.
    fn file(slots: &[[i64; 2]]) -> (Header, Vec<u8>) {
        let component = Component::new("program".into(), Architecture::X86_64);
        let procedure = Procedure::added("leaf", Builder::new(component.architecture).finish());
        let entry = Arc { from: OUTSIDE, to: OUTSIDE, is_counted: true };
        let record = counted_record(&procedure, &Network { entry, blocks: Vec::new(), helpers: Vec::new() });
        let description = encode(&component, ("count", 1), &Default::default(), &[&record]);
        let header = Header::new(component.architecture, 1, description.len() as u64);
        let mut bytes = [header.encode(), description].concat();
        for (slot, words) in (1..).zip(slots) {
            bytes.resize(header.slot_offset(slot) as usize, 0);
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        (header, bytes)
    }

    fn stored(bytes: &[u8]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        file
    }

    fn lost_and_calls(bytes: &[u8]) -> Result<(u64, u64), CounterFileError> {
        let (slots, description) = open(stored(bytes))?;
        let counts = counts(&slots, description)?;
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
            let file = stored(&bytes);
            open(file.try_clone().unwrap()).unwrap().0.cancel_sums().unwrap();
            file.read_exact_at(&mut bytes, 0).unwrap();
            assert_eq!(lost_and_calls(&bytes).unwrap(), (0, 0));
        }
        assert_eq!(bytes[first_slot..], slots);
        bytes[first_slot + 8] += 3;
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
