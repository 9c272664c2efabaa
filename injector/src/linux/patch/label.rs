//! The words after a patch's record, which say whose it is and what it was put into. A forked child inherits them.

use regraft_ir::stored::patch::{Edit, Patch, Stage};

use super::members::View;
use crate::error::Result;
use crate::linux::memory::{Memory, bytes_of};
use crate::linux::process::Process;
use crate::requests::{FamilyId, Region, State};
use crate::{Mapping, ProcessAddress, ProcessId};

impl FamilyId {
    pub fn new(first: ProcessId) -> Self {
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        Self { number: random | 1, started: first.started }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    pub family: FamilyId,
    /// A byte that the patch changes, its new value, and the device and inode of the file that it is in.
    place: ProcessAddress,
    value: u8,
    file: [u64; 2],
    /// All the edits have been written, and none has been taken out.
    pub is_whole: bool,
}

impl Label {
    pub const SIZE: u64 = 48;

    pub fn new(family: FamilyId, patch: &Patch, mappings: &[Mapping]) -> Self {
        let changed_byte = |edit: &Edit| {
            let offset = std::iter::zip(&edit.old, &edit.new).position(|(old, new)| old != new)?;
            Some((ProcessAddress::of(edit.address, patch.bias) + offset as u64, edit.new[offset]))
        };
        let (place, value) = code_edits(patch).chain(&patch.edits).find_map(changed_byte).unwrap_or_default();
        Self { family, place, value, file: file_at(mappings, place), is_whole: false }
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = u64::from(self.is_whole) << 8 | u64::from(self.value);
        bytes_of(&[self.family.number, self.family.started, self.file[0], self.file[1], self.place.0, flags])
    }

    pub fn read(memory: &Memory, region: &Region) -> Result<Self> {
        let [number, started, device, inode, place, flags] = memory.words(region.label())?;
        let (family, place) = (FamilyId { number, started }, ProcessAddress(place));
        Ok(Self { family, place, value: flags as u8, file: [device, inode], is_whole: flags & 1 << 8 != 0 })
    }

    pub fn write(&self, memory: &Memory, region: &Region) -> Result<()> {
        memory.write(region.label(), &self.encode())
    }

    /// Whether the component that the patch went into is still there. If it was unloaded, its addresses may hold
    /// anything, such as a fresh load of the same file.
    pub fn is_loaded(&self, process: &Process, memory: &Memory, patch: &Patch) -> Result<bool> {
        let is_written = |edit: &Edit| {
            let found = memory.bytes(ProcessAddress::of(edit.address, patch.bias), edit.new.len() as u64);
            edit.old != edit.new && found.is_ok_and(|found| found == *edit.new)
        };
        // A jump to our pages is proof enough, even if the program has copied its code into huge pages.
        let is_long_jump = |edit: &&Edit| edit.new.len() >= 4 && patch.move_at(edit.address).is_some();
        if self.place.0 == 0 || code_edits(patch).filter(is_long_jump).any(is_written) {
            return Ok(true);
        }
        let is_fresh = self.is_whole && code_edits(patch).next().is_some() && !code_edits(patch).any(is_written);
        Ok(!is_fresh && file_at(&process.mappings()?, self.place) == self.file)
    }

    /// The opposite of [`is_loaded`](Self::is_loaded) for a patch that is all in. It seldom has to read the record.
    pub fn is_unloaded(&self, view: &View, region: &Region) -> Result<bool> {
        let View { process, memory, mappings } = view;
        let looks_patched = || {
            file_at(mappings, self.place) == self.file
                && memory.bytes(self.place, 1).is_ok_and(|found| found == [self.value])
        };
        let is_in = self.is_whole && region.state == State::Applied;
        let is_gone = is_in && !looks_patched() && !self.is_loaded(process, memory, region.patch(memory)?.as_ref())?;
        // Another regraft may have begun to undo it since this label was read.
        Ok(is_gone && Self::read(memory, region)?.is_whole)
    }
}

fn code_edits(patch: &Patch) -> impl Iterator<Item = &Edit> {
    patch.edits.iter().filter(|edit| edit.stage != Stage::Data && edit.old != edit.new)
}

fn file_at(mappings: &[Mapping], address: ProcessAddress) -> [u64; 2] {
    Mapping::at(mappings, address).map_or([u64::MAX; 2], |mapping| {
        [u64::from(mapping.device.0) << 32 | u64::from(mapping.device.1), mapping.inode]
    })
}
