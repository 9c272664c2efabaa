//! Source lines, from the DWARF of a file or of its separate debug file, or from a PDB.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use gimli::{DebugAranges, DebugInfoOffset, Dwarf, EndianSlice, LittleEndian, SectionId, UnitHeader};
use object::read::elf::ElfFile64;
use object::{CompressedFileRange, Object, ObjectSection};
use rayon::prelude::*;
use regraft_ir::{Address, Span};

use crate::pe::lines::LineTable;
use crate::{FileBytes, ReadOptions, elf, pe};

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
/// addr2line recurses into inlined calls.
const DEEPEST_ENTRY: isize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub file: &'a str,
    pub number: u32,
}

/// A procedure of the source, which the compiler may have inlined.
#[derive(Clone, Debug)]
pub struct Scope<'a> {
    pub symbol: Option<String>,
    pub line: Option<Line<'a>>,
}

/// The debug sections of one file.
pub struct Lines {
    file: FileBytes,
    sections: Vec<(SectionId, Contents)>,
    /// What DWARF's addresses have added to them.
    base: u64,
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
            return Some(Self { file: bytes.clone(), sections: Vec::new(), base: 0, table });
        }
        let (base, find) = (pe::lines::image_base(bytes)?, |name| pe::lines::section(bytes, name));
        find(SectionId::DebugLine.name())?;
        let sections = SECTIONS.iter().filter_map(|&id| Some((id, Contents::InFile(find(id.name())?)))).collect();
        Some(Self { file: bytes.clone(), sections, base, table: None })
    }

    pub(crate) fn within(bytes: &FileBytes) -> Option<Self> {
        let file = ElfFile64::<object::LittleEndian>::parse(bytes).ok()?;
        file.section_by_name(SectionId::DebugLine.name())?;
        let find = |id: SectionId| Some((id, file.section_by_name(id.name())?.compressed_file_range().ok()?));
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
        Some(Self {
            file: bytes.clone(),
            sections: ranges.into_par_iter().filter_map(load).collect(),
            base: 0,
            table: None,
        })
    }

    /// It reads the header of every compilation unit, so keep one for many questions.
    pub fn lookup(&self) -> Option<LineLookup<'_>> {
        let dwarf = addr2line::Context::from_dwarf(self.dwarf()?).ok()?;
        Some(LineLookup { dwarf, base: self.base, table: self.table.as_ref() })
    }

    /// Calls `visit` for each of a few sorted addresses, with a lookup that knows it. Where the file has an index, only
    /// the units that hold them are read, which is far quicker than a [whole lookup](Self::lookup).
    pub fn for_each_of(&self, addresses: &[Address], mut visit: impl FnMut(Address, &LineLookup<'_>)) {
        let (mut units, mut whole) = (HashMap::new(), None);
        for (&address, unit) in addresses.iter().zip(self.units_of(addresses)) {
            let alone = unit.and_then(|unit| units.entry(unit).or_insert_with(|| self.lookup_in(unit)).as_ref());
            let all = || self.dwarf().filter(is_shallow).and_then(|_| self.lookup());
            if let Some(lookup) = alone.or_else(|| whole.get_or_insert_with(all).as_ref()) {
                visit(address, lookup);
            }
        }
    }

    fn units_of(&self, addresses: &[Address]) -> Vec<Option<DebugInfoOffset>> {
        let mut units = vec![None; addresses.len()];
        let mut headers = DebugAranges::new(self.section(SectionId::DebugAranges), LittleEndian).headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // Code that the linker dropped is left at zero.
                let gimli::Range { begin, end } = entry.range();
                let [first, last] =
                    [begin, end].map(|bound| addresses.partition_point(|&address| (address + self.base).0 < bound));
                if begin != 0 && first < last {
                    units[first..last].fill(Some(header.debug_info_offset()));
                }
            }
        }
        units
    }

    /// `None` if the unit refers to others.
    fn lookup_in(&self, unit: DebugInfoOffset) -> Option<LineLookup<'_>> {
        let all = self.dwarf()?;
        let header = all.debug_info.header_from_offset(unit).ok()?;
        let kinds = all.abbreviations(&header).ok()?;
        let mut attributes = (1..).map_while(|code| kinds.get(code)).flat_map(|kind| kind.attributes());
        if attributes.any(|attribute| attribute.form() == gimli::DW_FORM_ref_addr) {
            return None;
        }
        let bytes = self.section(SectionId::DebugInfo).get(unit.0..)?.get(..header.length_including_self())?;
        let dwarf = addr2line::Context::from_dwarf(self.dwarf_of(Some(bytes)).filter(is_shallow)?).ok()?;
        Some(LineLookup { dwarf, base: self.base, table: None })
    }

    pub(crate) fn dwarf(&self) -> Option<Dwarf<EndianSlice<'_, LittleEndian>>> {
        self.dwarf_of(None)
    }

    /// With `unit`, it is as if that were the only one.
    fn dwarf_of<'a>(&'a self, unit: Option<&'a [u8]>) -> Option<Dwarf<EndianSlice<'a, LittleEndian>>> {
        let section = |id| match (id, unit) {
            (SectionId::DebugInfo, Some(bytes)) => bytes,
            (SectionId::DebugAranges, Some(_)) => &[],
            _ => self.section(id),
        };
        Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(section(id), LittleEndian))).ok()
    }

    fn section(&self, wanted: SectionId) -> &[u8] {
        match self.sections.iter().find(|(id, _)| *id == wanted) {
            Some((_, Contents::InFile(range))) => &self.file[range.clone()],
            Some((_, Contents::Unpacked(data))) => data,
            None => &[],
        }
    }
}

/// What cannot be read does not count, since no reader gets further with it.
fn is_shallow(dwarf: &Dwarf<EndianSlice<'_, LittleEndian>>) -> bool {
    let is_deep = |header: UnitHeader<_>| -> gimli::Result<bool> {
        let kinds = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&kinds, None)?;
        while !entries.is_empty() && entries.next_depth() <= DEEPEST_ENTRY {
            if let Some(kind) = entries.read_abbreviation()? {
                entries.skip_attributes(kind.attributes())?;
            }
        }
        Ok(!entries.is_empty())
    };
    let mut headers = dwarf.units();
    !std::iter::from_fn(|| headers.next().ok()?).par_bridge().any(|header| is_deep(header) == Ok(true))
}

/// Damaged information gives no answer.
pub struct LineLookup<'a> {
    dwarf: addr2line::Context<EndianSlice<'a, LittleEndian>>,
    base: u64,
    table: Option<&'a LineTable>,
}

impl LineLookup<'_> {
    pub fn at(&self, address: Address) -> Option<Line<'_>> {
        match self.table {
            Some(table) => table.rows(Span::sized(address, 1)).next().map(|(_, line)| line),
            None => line(self.dwarf.find_location((address + self.base).0).ok()??),
        }
    }

    /// The stretches of code that overlap `span`, each with its line.
    pub fn rows(&self, span: Span) -> impl Iterator<Item = (Span, Line<'_>)> {
        let rows =
            self.dwarf.find_location_range((span.start + self.base).0, (span.end + self.base).0).into_iter().flatten();
        let rows = rows.filter_map(|(start, size, location)| {
            Some((Span::sized(Address(start.wrapping_sub(self.base)), size), line(location)?))
        });
        rows.chain(self.table.into_iter().flat_map(move |table| table.rows(span)))
    }

    /// The procedures that are inlined at an address, the innermost first, and last the one that holds them.
    pub fn inlined(&self, address: Address) -> Vec<Scope<'_>> {
        let Ok(mut frames) = self.dwarf.find_frames((address + self.base).0).skip_all_loads() else {
            return Vec::new();
        };
        std::iter::from_fn(|| frames.next().ok()?)
            .map(|frame| Scope {
                symbol: frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned())),
                line: frame.location.and_then(line),
            })
            .collect()
    }
}

fn line(location: addr2line::Location<'_>) -> Option<Line<'_>> {
    Some(Line { file: location.file?, number: location.line.filter(|&number| number != 0)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many scopes there are in a procedure that has this many inlined calls, each inside the one before.
    fn scopes(depth: usize) -> usize {
        // A unit and a procedure, each with a start and a size, and an inlined call with neither. All have children.
        let kinds = b"\x01\x11\x01\x11\x01\x12\x0b\0\0\x02\x2e\x01\x11\x01\x12\x0b\0\0\x03\x1d\x01\0\0\0".to_vec();
        let place = [&0x1000u64.to_le_bytes()[..], &[16]].concat();
        let unit =
            [&b"\x04\0\0\0\0\0\x08\x01"[..], &place, &[2], &place, &vec![3; depth], &vec![0; depth + 2]].concat();
        let units = [&(unit.len() as u32).to_le_bytes()[..], &unit].concat();
        let sections = vec![
            (SectionId::DebugAbbrev, Contents::Unpacked(kinds)),
            (SectionId::DebugInfo, Contents::Unpacked(units)),
        ];
        let (lines, mut count) = (Lines { file: Vec::new().into(), sections, base: 0, table: None }, 0);
        lines.for_each_of(&[Address(0x1000)], |address, lookup| count += lookup.inlined(address).len());
        count
    }

    #[test]
    fn entries_that_nest_too_deep_give_no_answer() {
        assert_eq!((scopes(1000), scopes(1_000_000)), (1, 0));
    }
}
