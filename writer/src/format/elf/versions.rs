//! The table of the versions that a file needs from its libraries.

use regraft_ir::{Address, Span};

use super::input::Input;

/// The version of a symbol that asks for none.
pub const ANY: u16 = 1;
/// With this bit in its number, glibc takes no definition that lacks the version.
const ONLY: u16 = 0x8000;
const RECORD_SIZE: u64 = 16;

/// A record has four words. A library's is followed by those of its versions.
type Record = [u32; 4];

pub struct Needs {
    /// The place of each library's name, with its versions.
    pub libraries: Vec<(u32, Vec<Record>)>,
    /// Needed and defined versions are numbered together.
    last_number: u16,
}

impl Needs {
    /// `needed` is the address of the old table, and how many libraries it has.
    pub fn read(input: &Input<'_>, needed: Option<(u64, u64)>, defined: u64) -> Option<Self> {
        let record = |address: Address| {
            let (words, _) = input.bytes_at(Span::sized(address, RECORD_SIZE))?.as_chunks();
            Some::<Record>(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
        };
        let mut this = Self { libraries: Vec::new(), last_number: u16::try_from(defined).ok()?.max(ANY) };
        let (start, count) = needed.unwrap_or_default();
        let (mut address, mut room) = (Address(start), 0..ONLY);
        for _ in 0..u16::try_from(count).ok()? {
            let [counts, name, first, next] = record(address)?;
            let (mut place, mut versions) = (address + u64::from(first), Vec::new());
            for _ in 0..counts >> 16 {
                let version = room.next().and(record(place))?;
                this.last_number = this.last_number.max((version[1] >> 16) as u16 & !ONLY);
                place += u64::from(version[3]);
                versions.push(version);
            }
            this.libraries.push((name, versions));
            address += u64::from(next);
        }
        Some(this)
    }

    /// Gives the number that a symbol asks for it by. `name` is the place of the text `version`.
    pub fn add(&mut self, library: u32, (version, name): (&str, u32), is_only_choice: bool) -> Option<u16> {
        self.last_number = Some(self.last_number + 1).filter(|&number| number < ONLY)?;
        let number = self.last_number | if is_only_choice { ONLY } else { 0 };
        let record = [object::elf::hash(version.as_bytes()), u32::from(number) << 16, name, 0];
        self.libraries.push((library, vec![record]));
        Some(self.last_number)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let size = RECORD_SIZE as u32;
        let mut records = Vec::<Record>::new();
        for (index, (name, versions)) in self.libraries.iter().enumerate() {
            let count = versions.len() as u32;
            let next = if index + 1 == self.libraries.len() { 0 } else { size * (1 + count) };
            records.push([1 | count << 16, *name, size, next]);
            for (&[hash, number, name, _], place) in versions.iter().zip(1..) {
                records.push([hash, number, name, if place == count { 0 } else { size }]);
            }
        }
        records.into_iter().flatten().flat_map(u32::to_le_bytes).collect()
    }
}
