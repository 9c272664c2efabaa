//! DWARF: the debug sections of an ELF file, or those that MinGW leaves in a Windows file.

pub mod signatures;
mod units;

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, SectionId};
use object::elf::SHF_EXECINSTR;
use object::read::elf::ElfFile64;
use object::{CompressedFileRange, CompressionFormat, LittleEndian as LE, Object, ObjectSection};
use regraft_ir::{Address, Signature, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use self::units::Addresses;
use super::lines::{DebugFormat, Function, Lines, SourceTable};
use crate::format::elf::debug_file::dwarf_section;
use crate::format::elf::unpack;
use crate::{FileBytes, parallel};

/// The sections that lines and functions need.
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

struct Dwarf {
    file: FileBytes,
    sections: Vec<(SectionId, Contents)>,
    addresses: Addresses,
}

enum Contents {
    InFile(Range<usize>),
    Unpacked(Vec<u8>),
}

/// For plain sections, which `find` locates by name. DWARF's addresses have `base` added to them.
pub fn in_sections(file: &FileBytes, base: u64, find: &dyn Fn(&str) -> Option<Range<usize>>) -> Option<Lines> {
    find(SectionId::DebugLine.name())?;
    let sections = SECTIONS.iter().filter_map(|&id| Some((id, Contents::InFile(find(id.name())?)))).collect();
    Some(Lines(Box::new(Dwarf { file: file.clone(), sections, addresses: Addresses { base, ..Addresses::default() } })))
}

pub fn in_elf_file(bytes: &FileBytes) -> Option<Lines> {
    let file = ElfFile64::<LE>::parse(bytes).ok()?;
    dwarf_section(&file, SectionId::DebugLine.name())?;
    let sections = load(&file, &SECTIONS)?;
    let code = file.sections().filter(|it| it.elf_section_header().sh_flags.get(LE).contains(SHF_EXECINSTR));
    let first_code = Address(code.map(|section| section.address()).min().unwrap_or(0));
    Some(Lines(Box::new(Dwarf { file: bytes.clone(), sections, addresses: Addresses { base: 0, first_code } })))
}

/// Leaves out the sections that are missing or damaged.
fn load(file: &ElfFile64<'_, LE>, ids: &[SectionId]) -> Option<Vec<(SectionId, Contents)>> {
    let find = |&id: &SectionId| Some((id, dwarf_section(file, id.name())?.compressed_file_range().ok()?));
    let (ranges, bytes) = (Vec::from_iter(ids.iter().filter_map(find)), file.data());
    let unpacked = ranges.iter().map(|(_, range)| range.uncompressed_size).fold(0, u64::saturating_add);
    if unpacked > UNPACKED_BYTES + BEST_COMPRESSION * bytes.len() as u64 {
        log::debug!("DWARF was ignored: it claims to unpack to {unpacked} bytes");
        return None;
    }
    Some(parallel::gather(ranges.len(), &|index, sections| {
        let (id, range) = ranges[index];
        match contents(bytes, range) {
            Some(contents) => sections.push((id, contents)),
            None => log::debug!("{} at offset {:#x} is empty or damaged, and was ignored", id.name(), range.offset),
        }
    }))
}

fn contents(file: &[u8], range: CompressedFileRange) -> Option<Contents> {
    // An empty section may state any offset.
    let stored = range.data(file).ok().filter(|stored| !stored.data.is_empty())?;
    Some(match range.format {
        CompressionFormat::None => Contents::InFile(range.offset as usize..range.offset as usize + stored.data.len()),
        CompressionFormat::Zlib => Contents::Unpacked(unpack::zlib(stored.data, range.uncompressed_size as usize)?),
        CompressionFormat::Zstandard => {
            Contents::Unpacked(unpack::zstd(stored.data, range.uncompressed_size as usize)?)
        }
        _ => return None,
    })
}

impl Dwarf {
    /// `more` are sections that lines do not need.
    fn parse<'a>(&'a self, more: &'a [(SectionId, Contents)]) -> gimli::Dwarf<EndianSlice<'a, LittleEndian>> {
        let section = |wanted| match self.sections.iter().chain(more).find(|(id, _)| *id == wanted) {
            Some((_, Contents::InFile(range))) => &self.file[range.clone()],
            Some((_, Contents::Unpacked(data))) => &data[..],
            None => &[],
        };
        let Ok(dwarf) =
            gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(EndianSlice::new(section(id), LittleEndian)));
        dwarf
    }
}

impl DebugFormat for Dwarf {
    fn table(&self, wanted: &[Span]) -> SourceTable {
        units::read(self.parse(&[]), self.addresses, wanted)
    }

    fn definitions(&self, symbols: &FxHashSet<&str>) -> Vec<Function> {
        units::definitions(self.parse(&[]), symbols)
    }

    fn signatures(&self) -> FxHashMap<Address, Signature> {
        let file = ElfFile64::parse(&*self.file).ok();
        let locations = file.and_then(|file| load(&file, &[SectionId::DebugLoc, SectionId::DebugLocLists]));
        signatures::read(&self.parse(&locations.unwrap_or_default()))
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
        let lines = Dwarf { file: Vec::new().into(), sections, addresses: Addresses::default() };
        lines.table(&[Span::sized(Address(0x1000), 1)]).frames_at(Address(0x1000)).len()
    }

    #[test]
    fn calls_that_nest_too_deep_are_cut_short() {
        assert_eq!((scopes(1000), scopes(100_000)), (1001, 1024));
    }
}
