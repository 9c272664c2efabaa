//! The new section header table. Old sections keep their numbers, since symbols and other sections refer to them.

use object::elf::{self, SectionFlags, SectionHeader64, SectionType};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, U32, U64};
use regraft_ir::stored::block_map::RETIRED_PREFIX;
use regraft_ir::{Address, Span};

use super::input::has;
use super::{Draft, Header, Pieces, debugging, symbols};
use crate::error::{Result, WriteError};
use crate::link::Variables;

/// The first reserved section number, less room for our own.
const MOST_SECTIONS: usize = 0xff00 - 16;

pub struct SectionTable {
    pub headers: Vec<SectionHeader64<LE>>,
    pub names_index: usize,
    names: Vec<u8>,
}

impl SectionTable {
    fn name(&mut self, name: &[u8]) -> U32<LE> {
        let offset = self.names.len() as u32;
        self.names.extend(name.iter().chain(&[0]));
        U32::new(LE, offset)
    }

    pub fn add(&mut self, name: &str, kind: SectionType, flags: u64, alignment: u64) -> usize {
        let zeros = [0u64; 8];
        let (&empty, _) = object::from_bytes(object::bytes_of_slice(&zeros)).expect("a header has eight words");
        let (sh_name, sh_type) = (self.name(name.as_bytes()), U32::new(LE, kind));
        let (sh_flags, sh_addralign) = (U64::new(LE, SectionFlags(flags)), U64::new(LE, alignment));
        self.headers.push(SectionHeader64 { sh_name, sh_type, sh_flags, sh_addralign, ..empty });
        self.headers.len() - 1
    }

    fn put(&mut self, index: usize, span: Span, offset: u64) {
        let header = &mut self.headers[index];
        header.sh_addr.set(LE, span.start.0);
        header.sh_offset.set(LE, offset);
        header.sh_size.set(LE, span.size());
    }
}

/// Writes the sections that are not loaded, and the table. Returns the file offset after them.
pub fn write(draft: &Draft<'_, '_>, header: &mut Header, pieces: &mut Pieces<'_>) -> Result<u64> {
    let Draft { input, placement, addition, tables, growth, .. } = draft;
    let names_index = input.header.shstrndx(LE, input.file).map_or(0, |index| index as usize);
    let names = input.sections.iter().nth(names_index).and_then(|names| names.data(LE, input.file).ok());
    let names = names.ok_or(WriteError::Damaged("its sections have no names"))?;
    if input.sections.len() > MOST_SECTIONS {
        return Err(WriteError::TooManySections(MOST_SECTIONS));
    }
    let mut table =
        SectionTable { headers: input.sections.iter().copied().collect(), names_index, names: names.to_vec() };
    pieces.extend(addition.probe_notes.iter().map(|note| (note.offset, note.address.0.to_le_bytes().to_vec().into())));
    let is_stale = debugging::stale_sections(&addition.overwritten, input);
    for (index, section) in input.sections.iter().enumerate() {
        let name = input.sections.section_name(LE, section).unwrap_or_default();
        if matches!(name, b".eh_frame" | b".eh_frame_hdr") {
            table.headers[index].sh_name = table.name(&[b".regraft.old", name].concat());
            table.headers[index].sh_type.set(LE, elf::SHT_PROGBITS);
        }
        let is_loaded = has(section, elf::SHF_ALLOC);
        if !is_loaded && is_stale(name) {
            table.headers[index].sh_name = table.name(&[RETIRED_PREFIX.as_bytes(), name].concat());
        }
        if let Some(new) = growth.new_address(Address(section.sh_addr(LE))).filter(|_| is_loaded) {
            table.put(index, Span::sized(new, section.sh_size(LE)), placement.offset_of(new));
        }
        let old = (section.sh_type(LE), Address(section.sh_addr(LE)));
        if let Some(moved) = tables.moved.iter().find(|moved| is_loaded && (moved.kind, moved.old) == old) {
            table.put(index, moved.new, placement.offset_of(moved.new.start));
            if moved.kind == elf::SHT_GNU_VERNEED {
                table.headers[index].sh_info.set(LE, tables.get(elf::DT_VERNEEDNUM).unwrap_or(0) as u32);
            }
        }
    }

    let mut end = draft.loaded_end();
    let code_index = table.headers.len();
    let unwind = &addition.unwind;
    let loaded = [
        (".regraft.text", addition.code_span, elf::SHF_EXECINSTR.0, 16),
        (".regraft.map", addition.block_map.span(), 0, 8),
        (".regraft.rodata", addition.constants.span(), 0, 16),
        (".regraft.except_table", unwind.exceptions.span(), 0, 4),
        (".eh_frame", unwind.records.span(), 0, 8),
        (".eh_frame_hdr", unwind.index.span(), 0, 4),
        (".regraft.data", addition.variables.data.span(), elf::SHF_WRITE.0, 16),
    ];
    for (name, span, flags, alignment) in loaded.into_iter().filter(|(_, span, ..)| !span.is_empty()) {
        let index = table.add(name, elf::SHT_PROGBITS, elf::SHF_ALLOC.0 | flags, alignment);
        table.put(index, span, placement.offset_of(span.start));
    }
    if !addition.variables.zeroed.is_empty() {
        let index = table.add(".regraft.bss", elf::SHT_NOBITS, elf::SHF_ALLOC.0 | elf::SHF_WRITE.0, placement.page);
        let Variables { data, zeroed, .. } = &addition.variables;
        let place = if data.bytes.is_empty() { addition.read_only_start } else { zeroed.start };
        table.put(index, *zeroed, placement.offset_of(place));
    }
    if let Some((span, offset)) = growth.vacated {
        let index = table.add(".regraft.vacated", elf::SHT_PROGBITS, elf::SHF_ALLOC.0, 1);
        table.put(index, span, offset);
    }

    let [symbols, strings] = symbols::extend(draft, &mut table, code_index as u16);
    for (index, bytes) in [symbols, strings, (names_index, std::mem::take(&mut table.names))] {
        let offset = end.next_multiple_of(8);
        table.put(index, Span::sized(Address(0), bytes.len() as u64), offset);
        end = offset + bytes.len() as u64;
        pieces.push((offset, bytes.into()));
    }
    let (offset, bytes) = (end.next_multiple_of(8), object::bytes_of_slice(&table.headers).to_vec());
    header.e_shoff.set(LE, offset);
    header.e_shnum.set(LE, table.headers.len() as u16);
    end = offset + bytes.len() as u64;
    pieces.push((offset, bytes.into()));
    Ok(end)
}
