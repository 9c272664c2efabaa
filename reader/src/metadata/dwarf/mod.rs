//! Source lines, from the DWARF of a file or of its separate debug file, or from a PDB.

pub(crate) mod signatures;
mod units;

use std::borrow::Cow;
use std::path::Path;

pub use super::source_table::{Function, Line, Scope, SourceTable};
use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use object::read::elf::ElfFile64;
use object::{CompressedFileRange, Object, ObjectSection};
use rayon::prelude::*;
use regraft_ir::{Address, Span};
use units::Addresses;

use crate::format::{elf, pe};
use crate::metadata::pdb::lines::LineTable;
use crate::{FileBytes, ReadOptions};

const SECTIONS: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// A damaged header could claim any size. The sections of a file may unpack to this, and this many times its size.
const UNPACKED_BYTES: u64 = 64 << 20;
const BEST_COMPRESSION: u64 = 16;

/// The debug sections of one file.
pub struct Lines {
    file: FileBytes,
    sections: Vec<(SectionId, Contents)>,
    addresses: Addresses,
    /// In place of DWARF.
    table: Option<LineTable>,
}

enum Contents {
    InFile(std::ops::Range<usize>),
    Unpacked(Vec<u8>),
}

impl Lines {
    /// `bytes` are those of the file at `path`. `None` means that no line table was found.
    pub fn of(path: &Path, bytes: &FileBytes, options: &ReadOptions) -> Option<Self> {
        if pe::is_pe(bytes) {
            return Self::of_windows_file(path, bytes, options);
        }
        Self::within(bytes).or_else(|| Self::within(&elf::debug_file_of(path, bytes, options)?))
    }

    fn of_windows_file(path: &Path, bytes: &FileBytes, options: &ReadOptions) -> Option<Self> {
        if let table @ Some(_) = LineTable::of(path, bytes, options) {
            return Some(Self { file: bytes.clone(), sections: Vec::new(), addresses: Addresses::default(), table });
        }
        let (base, find) = (pe::lines::image_base(bytes)?, |name| pe::lines::section(bytes, name));
        find(SectionId::DebugLine.name())?;
        let sections = SECTIONS.iter().filter_map(|&id| Some((id, Contents::InFile(find(id.name())?)))).collect();
        Some(Self { file: bytes.clone(), sections, addresses: Addresses { base, ..Addresses::default() }, table: None })
    }

    pub(crate) fn within(bytes: &FileBytes) -> Option<Self> {
        let file = ElfFile64::<object::LittleEndian>::parse(bytes).ok()?;
        let section = |id: SectionId| elf::debug_file::dwarf_section(&file, id.name());
        section(SectionId::DebugLine)?;
        let find = |id: SectionId| Some((id, section(id)?.compressed_file_range().ok()?));
        let ranges: Vec<_> = SECTIONS.into_iter().filter_map(find).collect();
        let unpacked = ranges.iter().map(|(_, range)| range.uncompressed_size).fold(0, u64::saturating_add);
        if unpacked > UNPACKED_BYTES + BEST_COMPRESSION * bytes.len() as u64 {
            return None;
        }
        let load = |(id, range): (SectionId, CompressedFileRange)| {
            Some(match range.data(&**bytes).ok()?.decompress().ok()? {
                // An empty section may state any offset.
                Cow::Borrowed([]) => return None,
                Cow::Borrowed(data) => {
                    (id, Contents::InFile(range.offset as usize..range.offset as usize + data.len()))
                }
                Cow::Owned(data) => (id, Contents::Unpacked(data)),
            })
        };
        let code = file.sections().filter(|it| {
            it.elf_section_header().sh_flags.get(object::LittleEndian).contains(object::elf::SHF_EXECINSTR)
        });
        let first_code = code.map(|section| section.address()).min();
        Some(Self {
            file: bytes.clone(),
            sections: ranges.into_par_iter().filter_map(load).collect(),
            addresses: Addresses { base: 0, first_code: Address(first_code.unwrap_or(0)) },
            table: None,
        })
    }

    /// The lines and functions of some code. Only the compilation units that hold it are read, and damaged information
    /// gives no answer.
    pub fn table(&self, wanted: impl IntoIterator<Item = Span>) -> SourceTable {
        let mut wanted = Vec::from_iter(wanted.into_iter().filter(|span| !span.is_empty()));
        wanted.sort_unstable();
        wanted.dedup_by(|next, kept| {
            let is_joined = next.start <= kept.end;
            kept.end = if is_joined { kept.end.max(next.end) } else { kept.end };
            is_joined
        });
        if let Some(table) = &self.table {
            let mut rows = wanted.iter().flat_map(|&span| table.rows(span)).collect();
            super::source_table::keep_apart(&mut rows);
            return SourceTable { rows, ..SourceTable::default() };
        }
        self.dwarf().map(|dwarf| units::read(dwarf, self.addresses, &wanted)).unwrap_or_default()
    }

    /// The functions of the source that have these symbols. An alias has none. A PDB cannot tell, so all count there.
    pub fn definitions(&self, symbols: &rustc_hash::FxHashSet<&str>) -> Vec<Function> {
        if self.table.is_some() || symbols.is_empty() {
            return symbols.iter().map(|&name| Function { name: Some(name.into()), ..Function::default() }).collect();
        }
        self.dwarf().map(|dwarf| units::definitions(dwarf, symbols)).unwrap_or_default()
    }

    pub(crate) fn dwarf(&self) -> Option<Dwarf<EndianSlice<'_, LittleEndian>>> {
        Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(self.section(id), LittleEndian))).ok()
    }

    /// A section of an ELF file that lines do not need, which is unpacked anew each time.
    pub(crate) fn other_section(&self, id: SectionId) -> Option<std::borrow::Cow<'_, [u8]>> {
        let file = ElfFile64::<object::LittleEndian>::parse(&self.file[..]).ok()?;
        let data = elf::debug_file::dwarf_section(&file, id.name())?.compressed_data().ok()?;
        let is_credible = data.uncompressed_size <= UNPACKED_BYTES + BEST_COMPRESSION * self.file.len() as u64;
        is_credible.then(|| data.decompress().ok())?
    }

    fn section(&self, wanted: SectionId) -> &[u8] {
        match self.sections.iter().find(|(id, _)| *id == wanted) {
            Some((_, Contents::InFile(range))) => &self.file[range.clone()],
            Some((_, Contents::Unpacked(data))) => data,
            None => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many scopes there are in a procedure that has this many inlined calls, each inside the one before.
    fn scopes(depth: usize) -> usize {
        // A unit with a table of lines, then a procedure and an inlined call. All have a start, a size and children.
        let kinds = b"\x01\x11\x01\x10\x17\x11\x01\x12\x0b\0\0\x02\x2e\x01\x11\x01\x12\x0b\0\0\x03\x1d\x01\x11\x01\x12\x0b\0\0\0";
        let start = 0x1000u64.to_le_bytes();
        let place = [&start[..], &[16]].concat();
        let calls = [&[3], &place[..]].concat().repeat(depth);
        let unit = [&b"\x04\0\0\0\0\0\x08\x01\0\0\0\0"[..], &place, &[2], &place, &calls, &vec![0; depth + 2]].concat();
        // A header with no files, and one sequence of 16 bytes.
        let header = b"\x04\0\x0a\0\0\0\x01\x01\x01\xfb\x0e\x03\0\x01\0\0";
        let program = [&header[..], b"\0\x09\x02", &start, b"\x01\x02\x10\0\x01\x01"].concat();
        let sized = |bytes: Vec<u8>| Contents::Unpacked([&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat());
        let sections = vec![
            (SectionId::DebugAbbrev, Contents::Unpacked(kinds.to_vec())),
            (SectionId::DebugInfo, sized(unit)),
            (SectionId::DebugLine, sized(program)),
        ];
        let lines = Lines { file: Vec::new().into(), sections, addresses: Addresses::default(), table: None };
        lines.table([Span::sized(Address(0x1000), 1)]).frames_at(Address(0x1000)).len()
    }

    #[test]
    fn calls_that_nest_too_deep_are_cut_short() {
        assert_eq!((scopes(1000), scopes(100_000)), (1001, 1024));
    }
}
