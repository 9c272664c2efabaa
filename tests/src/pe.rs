//! The parts of a Windows file that tests look at or change.

use std::mem::offset_of;
use std::ops::Range;

use object::LittleEndian as LE;
use object::pe::{ImageDataDirectory, ImageNtHeaders64};
use object::read::pe::PeFile64;
use object::{Object, ObjectSection};

/// A whole file.
pub struct Pe {
    /// Its bytes.
    pub bytes: Vec<u8>,
}

impl Pe {
    /// Panics unless it is a 64-bit Windows file.
    #[track_caller]
    pub fn parse(bytes: Vec<u8>) -> Self {
        PeFile64::parse(&*bytes).expect("it is a Windows file");
        Self { bytes }
    }

    fn file(&self) -> PeFile64<'_> {
        PeFile64::parse(&*self.bytes).expect("it was parsed before")
    }

    /// The headers that follow the MS-DOS program.
    pub fn headers(&self) -> &ImageNtHeaders64 {
        self.file().nt_headers()
    }

    /// Where those are in the file.
    pub fn headers_offset(&self) -> usize {
        self.file().dos_header().nt_headers_offset() as usize
    }

    /// Where the last section ends in the file.
    pub fn sections_end(&self) -> usize {
        self.file().section_table().max_section_file_offset() as usize
    }

    /// The addresses of the first section with this name, from the image base.
    #[track_caller]
    pub fn section(&self, name: &str) -> Range<u32> {
        let file = self.file();
        let section = file.section_by_name(name).unwrap_or_else(|| panic!("there is no section {name}"));
        let start = section.pe_section().virtual_address.get(LE);
        start..start + section.size() as u32
    }

    /// The bytes from an address to its section's end.
    pub fn bytes_at(&self, address: u32) -> &[u8] {
        self.file().section_table().pe_data_at(&*self.bytes, address).expect("the address is in the file")
    }

    /// A data directory's address and size, unless it is empty.
    pub fn directory(&self, index: usize) -> Option<(u32, u32)> {
        self.file().data_directory(index).map(ImageDataDirectory::address_range)
    }

    /// Changes a data directory.
    pub fn set_directory(&mut self, index: usize, address: u32, size: u32) {
        let offset = self.headers_offset() + size_of::<ImageNtHeaders64>() + 8 * index;
        self.bytes[offset..offset + 8].copy_from_slice([address, size].map(u32::to_le_bytes).as_flattened());
    }

    /// Whether the header's checksum is the file's.
    pub fn has_right_checksum(&self) -> bool {
        let field = self.headers_offset() + offset_of!(ImageNtHeaders64, optional_header.check_sum);
        let halves = self.bytes.chunks(2).enumerate().filter(|&(index, _)| !(field..field + 4).contains(&(2 * index)));
        let sum = halves.fold(0, |sum: u32, (_, half)| {
            let sum = sum + u32::from(half[0]) + (u32::from(*half.get(1).unwrap_or(&0)) << 8);
            (sum & 0xffff) + (sum >> 16)
        });
        sum + self.bytes.len() as u32 == self.headers().optional_header.check_sum.get(LE)
    }
}
