//! The headers of the file that is rewritten.

use std::ops::Range;

use object::LittleEndian as LE;
use object::pe::{self, ImageDataDirectory, ImageDebugDirectory, ImageDosHeader, ImageNtHeaders64, ImageSectionHeader};
use object::read::pe::ImageNtHeaders;
use regraft_ir::{Address, Span};

use crate::error::{Result, WriteError};

pub struct Input<'a> {
    pub file: &'a [u8],
    pub headers_offset: usize,
    pub headers: &'a ImageNtHeaders64,
    pub directories: &'a [ImageDataDirectory],
    pub sections_offset: usize,
    pub sections: &'a [ImageSectionHeader],
}

impl<'a> Input<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let unreadable = |source| WriteError::Unreadable { what: "headers", source };
        let headers_offset = ImageDosHeader::parse(file).map_err(unreadable)?.nt_headers_offset();
        let mut offset = headers_offset.into();
        let (headers, directories) = ImageNtHeaders64::parse(file, &mut offset).map_err(unreadable)?;
        Ok(Self {
            file,
            headers_offset: headers_offset as usize,
            headers,
            directories: directories.iter().as_slice(),
            sections_offset: offset as usize,
            sections: headers.sections(file, offset).map_err(unreadable)?.iter().as_slice(),
        })
    }

    pub fn page(&self) -> u64 {
        self.headers.optional_header.section_alignment.get(LE).into()
    }

    pub fn base(&self) -> u64 {
        self.headers.optional_header.image_base.get(LE)
    }

    /// Sections leave no gap between them, so the next must start here.
    pub fn image_end(&self) -> Address {
        let ends = self.sections.iter().map(memory_span).filter(|span| !span.is_empty()).map(|span| span.end);
        ends.max().unwrap_or(Address(1)).align_up(self.page())
    }

    /// Empty if the file has no such table.
    pub fn directory(&self, index: usize) -> Span {
        let (start, size) = self.directories.get(index).map_or((0, 0), ImageDataDirectory::address_range);
        Span::sized(Address(start.into()), if start == 0 { 0 } else { size.into() })
    }

    /// The part of the file from an address to the end of its section.
    pub fn range_from(&self, address: Address) -> Option<Range<usize>> {
        self.sections.iter().find_map(|section| {
            let (span, stored) = (memory_span(section), self.stored(section));
            let start = span.contains(address).then(|| stored.start + (address - span.start) as usize)?;
            (start < stored.end).then_some(start..stored.end)
        })
    }

    pub fn bytes_from(&self, address: Address) -> &'a [u8] {
        self.range_from(address).map_or(&[], |range| &self.file[range])
    }

    pub fn bytes_at(&self, span: Span) -> Result<&'a [u8]> {
        let bytes = self.bytes_from(span.start).get(..span.size() as usize);
        bytes.ok_or(WriteError::OutsideFile { what: "one of the loader's tables", address: span.start })
    }

    /// The part of the file that holds a section.
    pub fn stored(&self, section: &ImageSectionHeader) -> Range<usize> {
        let (start, size) = (section.pointer_to_raw_data.get(LE) as usize, section.size_of_raw_data.get(LE) as usize);
        if start == 0 || size == 0 { 0..0 } else { start.min(self.file.len())..(start + size).min(self.file.len()) }
    }

    /// Unlike the others, its directory has a file offset, and not an address.
    pub fn signature(&self) -> Option<Range<usize>> {
        let span = self.directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY);
        (!span.is_empty()).then_some(span.start.0 as usize..span.end.0 as usize)
    }

    pub fn debug_entries(&self) -> &'a [ImageDebugDirectory] {
        let bytes = self.bytes_at(self.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG)).unwrap_or_default();
        object::slice_from_bytes(bytes, bytes.len() / size_of::<ImageDebugDirectory>()).map_or(&[], |(all, _)| all)
    }

    /// Whether a part of the file holds more than COFF symbols, debug data and padding.
    pub fn has_payload(&self, part: Range<usize>) -> bool {
        let (header, sized) = (&self.headers.file_header, |start: usize, size: usize| start..start + size);
        let symbols = header.pointer_to_symbol_table.get(LE) as usize;
        let size = header.number_of_symbols.get(LE) as usize * size_of::<pe::ImageSymbol>();
        // The symbols' names follow them, and start with their own size.
        let names =
            self.file.get(symbols + size..).and_then(<[u8]>::first_chunk).map_or(0, |&it| u32::from_le_bytes(it));
        let mut known = Vec::from_iter((symbols != 0).then(|| sized(symbols, size + names as usize)));
        for entry in self.debug_entries() {
            known.push(sized(entry.pointer_to_raw_data.get(LE) as usize, entry.size_of_data.get(LE) as usize));
        }
        let most_padding = self.headers.optional_header.file_alignment.get(LE) as usize;
        let mut unknown = part.filter(|offset| !known.iter().any(|range| range.contains(offset))).enumerate();
        unknown.any(|(count, offset)| self.file[offset] != 0 || count >= most_padding)
    }
}

pub fn memory_span(section: &ImageSectionHeader) -> Span {
    let size = Some(section.virtual_size.get(LE)).filter(|&size| size != 0).unwrap_or(section.size_of_raw_data.get(LE));
    Span::sized(Address(section.virtual_address.get(LE).into()), size.into())
}
