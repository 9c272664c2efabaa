//! Laying the output out: the headers, the input's sections, the new ones, and what followed the input's.
//!
//! A program may look for an appended payload at a fixed offset, after its last section, or from the file's end. So
//! the payload stays where it is, before the new sections, and is repeated after them.

use std::mem::offset_of;
use std::ops::Range;

use object::pe::{self, ImageDataDirectory, ImageDosHeader, ImageNtHeaders64, ImageSectionHeader};
use object::{LittleEndian as LE, U32};
use regraft_ir::{Address, Span};

use super::input::{Input, memory_span};
use super::{DebugFile, word};
use crate::error::{Result, WriteError};
use crate::link::Patches;
use crate::placed::Placed;

pub struct Section {
    pub name: [u8; 8],
    pub flags: u32,
    pub span: Span,
    /// In address order. What they leave out is zero.
    pub contents: Vec<Placed>,
}

pub struct Draft<'a> {
    pub input: &'a Input<'a>,
    /// The input up to the end of its sections.
    bytes: Vec<u8>,
    pub headers: ImageNtHeaders64,
    directories: Vec<ImageDataDirectory>,
    pub sections: Vec<Section>,
}

impl<'a> Draft<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let table_end = input.sections_offset + size_of_val(input.sections);
        let end = input.sections.iter().map(|section| input.stored(section).end).fold(table_end, usize::max);
        let (bytes, directories) = (input.file[..end].to_vec(), input.directories.to_vec());
        Self { input, bytes, headers: *input.headers, directories, sections: Vec::new() }
    }

    pub fn patch(&mut self, patches: Patches) -> Result<()> {
        for (address, bytes) in patches {
            let place = self.input.range_from(address).and_then(|range| self.bytes[range].get_mut(..bytes.len()));
            place.ok_or(WriteError::OutsideFile { what: "some of its code", address })?.copy_from_slice(&bytes);
        }
        Ok(())
    }

    pub fn set_directory(&mut self, index: usize, span: Span) -> Result<()> {
        let directory =
            self.directories.get_mut(index).ok_or(WriteError::Damaged("it has too few data directories"))?;
        directory.virtual_address.set(LE, word(span.start));
        directory.size.set(LE, span.size() as u32);
        Ok(())
    }

    pub fn finish(mut self, mut debug_file: Option<DebugFile>) -> Result<(Vec<u8>, Option<DebugFile>)> {
        let (input, rest_start) = (self.input, self.bytes.len());
        let is_last =
            |it: &Range<usize>| (rest_start..input.file.len()).contains(&it.start) && it.end >= input.file.len();
        let rest = rest_start..input.signature().filter(is_last).map_or(input.file.len(), |signature| signature.start);
        if !self.sections.is_empty() && input.has_payload(rest.clone()) {
            self.bytes.extend(&input.file[rest.clone()]);
        }
        let sections_shift = if self.sections.is_empty() { 0 } else { self.make_room_for_headers(rest_start)? };
        let added = Vec::from_iter(std::mem::take(&mut self.sections).into_iter().map(|section| self.append(section)));
        let rest_shift = (self.bytes.len() - rest_start) as u32;
        let shift = |offset: &mut U32<LE>| match offset.get(LE) {
            0 => {}
            old => offset.set(LE, old.wrapping_add(if old < rest_start as u32 { sections_shift } else { rest_shift })),
        };
        let mut table = input.sections.to_vec();
        table.iter_mut().for_each(|section| shift(&mut section.pointer_to_raw_data));
        table.extend(added);
        shift(&mut self.headers.file_header.pointer_to_symbol_table);
        self.bytes.extend(&input.file[rest]);
        u32::try_from(self.bytes.len()).map_err(|_| WriteError::OutOfReach("the end of the file"))?;
        if input.signature().is_some() {
            self.set_directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY, Span::default())?;
            // With this flag, Windows would refuse the file for lack of a signature.
            let flags = &mut self.headers.optional_header.dll_characteristics;
            flags.set(LE, pe::DllFlags(flags.get(LE).0 & !pe::IMAGE_DLLCHARACTERISTICS_FORCE_INTEGRITY.0));
        }

        self.headers.file_header.number_of_sections.set(LE, table.len() as u16);
        let headers = [object::bytes_of(&self.headers), object::bytes_of_slice(&self.directories)].concat();
        for (offset, bytes) in
            [(input.headers_offset, &headers[..]), (input.sections_offset, object::bytes_of_slice(&table))]
        {
            self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        match &mut debug_file {
            Some(debug_file) => debug_file.fill_in(&mut self.bytes, table, &shift),
            None => update_checksum(&mut self.bytes),
        }
        Ok((self.bytes, debug_file))
    }

    fn alignment(&self) -> usize {
        self.headers.optional_header.file_alignment.get(LE) as usize
    }

    /// Lets the section table grow, and returns how far that moved the sections in the file. They end at `sections_end`.
    fn make_room_for_headers(&mut self, sections_end: usize) -> Result<u32> {
        let input = self.input;
        let old_end = input.sections_offset + size_of_val(input.sections);
        let end = old_end + self.sections.len() * size_of::<ImageSectionHeader>();
        let size =
            end.next_multiple_of(self.alignment()).max(self.headers.optional_header.size_of_headers.get(LE) as usize);

        // Bound imports follow the section table. They only spare the loader some work.
        if !input.directory(pe::IMAGE_DIRECTORY_ENTRY_BOUND_IMPORT).is_empty() {
            self.set_directory(pe::IMAGE_DIRECTORY_ENTRY_BOUND_IMPORT, Span::default())?;
        }
        let wanted = Span::new(Address(old_end as u64), Address(end as u64));
        let is_in_the_way =
            |index| index != pe::IMAGE_DIRECTORY_ENTRY_BOUND_IMPORT && input.directory(index).overlaps(wanted);
        let stored = input.sections.iter().map(|section| input.stored(section)).filter(|range| !range.is_empty());
        let first = stored.map(|range| range.start).min().unwrap_or(sections_end);
        let has_payload = self.bytes.len() > sections_end;
        if first < old_end
            || (has_payload && size > sections_end)
            || (0..input.directories.len()).any(is_in_the_way)
            || input.sections.iter().map(memory_span).any(|span| !span.is_empty() && span.start.0 < size as u64)
            || input.sections.len() + self.sections.len() > u16::MAX.into()
        {
            return Err(WriteError::NoRoomForSections);
        }
        self.headers.optional_header.size_of_headers.set(LE, size as u32);
        if size <= first {
            return Ok(0);
        }
        // A payload must not move, so then the sections go past it.
        let sections = self.bytes[first..sections_end].to_vec();
        self.bytes.truncate(if has_payload { self.bytes.len() } else { first });
        let shift = (self.bytes.len().max(size) - first).next_multiple_of(self.alignment());
        self.bytes.resize(first + shift, 0);
        self.bytes.extend(sections);
        Ok(shift as u32)
    }

    fn append(&mut self, Section { name, flags, span, contents }: Section) -> ImageSectionHeader {
        let start = self.bytes.len().next_multiple_of(self.alignment());
        self.bytes.resize(start, 0);
        self.bytes.reserve(contents.last().map_or(0, |last| last.end() - span.start) as usize);
        for placed in contents.iter().filter(|placed| !placed.bytes.is_empty()) {
            self.bytes.resize(start + (placed.address - span.start) as usize, 0);
            self.bytes.extend(&placed.bytes);
        }
        self.bytes.resize(self.bytes.len().next_multiple_of(self.alignment()), 0);
        let stored = (self.bytes.len() - start) as u32;

        let optional = &mut self.headers.optional_header;
        optional.size_of_image.set(LE, word(span.end.align_up(self.input.page())));
        let is_code = flags & pe::IMAGE_SCN_CNT_CODE.0 != 0;
        let total = if is_code { &mut optional.size_of_code } else { &mut optional.size_of_initialized_data };
        total.set(LE, total.get(LE).saturating_add(stored));
        ImageSectionHeader {
            name,
            virtual_size: U32::new(LE, span.size() as u32),
            virtual_address: U32::new(LE, word(span.start)),
            size_of_raw_data: U32::new(LE, stored),
            pointer_to_raw_data: U32::new(LE, if stored == 0 { 0 } else { start as u32 }),
            characteristics: U32::new(LE, pe::SectionFlags(flags)),
            ..ImageSectionHeader::default()
        }
    }
}

/// The checksum is the file's 16-bit words, added with carries folded in, plus its length. The headers must be whole.
pub fn update_checksum(file: &mut [u8]) {
    let Ok(headers) = ImageDosHeader::parse(&*file).map(ImageDosHeader::nt_headers_offset) else { return };
    let field = headers as usize + offset_of!(ImageNtHeaders64, optional_header.check_sum);
    file[field..][..4].fill(0);
    // Folding gives the same for wider words.
    let (words, rest) = file.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let mut sum: u64 = words.iter().chain([&last]).map(|&word| u64::from(u32::from_le_bytes(word))).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    let checksum = (sum as u32).wrapping_add(file.len() as u32);
    file[field..][..4].copy_from_slice(&checksum.to_le_bytes());
}
