//! The checksum in the optional header: the file's 16-bit words, added with carries folded in, plus its length.

use std::mem::offset_of;

use object::pe::{ImageDosHeader, ImageNtHeaders64};

/// The file must have whole headers.
pub fn update(file: &mut [u8]) {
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
