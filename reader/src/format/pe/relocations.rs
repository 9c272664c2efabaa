//! The words of the image that hold its own addresses, and the places in its code that are written as it starts.

use object::LittleEndian as LE;
use object::pe;
use object::read::pe::RelocationBlockIterator;
use regraft_ir::{Address, Width};

use super::Headers;
use crate::Cause;
use crate::image::{Image, StoredPointer};

pub fn add(image: &mut Image, headers: &Headers<'_>) -> Result<(), Cause> {
    let is_fixed = headers.nt.file_header.characteristics.get(LE).0 & pe::IMAGE_FILE_RELOCS_STRIPPED.0 != 0;
    let slots = if is_fixed { every_word(image) } else { listed(image, headers)? };
    for slot in slots {
        let value = image.read(slot, Width::W64).and_then(|pointer| headers.address_of(pointer));
        // A word states its value with the image base added, which the IR does not know of.
        image.relocated.extend(value.map(|value| StoredPointer { slot, value, stated_at: None }));
        if image.is_executable(slot) && !is_fixed {
            image.text_relocations.push(slot);
        }
    }
    let patched = patched_by_mingw(image);
    image.text_relocations.extend(patched);
    image.relocated.sort_unstable();
    image.text_relocations.sort_unstable();
    Ok(())
}

fn listed(image: &Image, headers: &Headers<'_>) -> Result<Vec<Address>, Cause> {
    let directory = headers.directory(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC);
    let damaged = || Cause::damaged("its base relocations cannot be read", directory.start);
    let bytes = image.bytes_at(directory.start).get(..directory.size() as usize).ok_or_else(damaged)?;
    let (mut blocks, mut slots) = (RelocationBlockIterator::new(bytes), Vec::new());
    while let Some(block) = blocks.next().map_err(|error| damaged().because(error))? {
        let relocations = block.filter(|relocation| relocation.typ != pe::IMAGE_REL_BASED_ABSOLUTE);
        slots.extend(relocations.map(|relocation| Address(relocation.virtual_address.into())));
    }
    Ok(slots)
}

/// A program that loads at one address only does not say which words are pointers.
fn every_word(image: &Image) -> Vec<Address> {
    let data = image.segments.iter().skip(1).filter(|segment| !segment.is_executable);
    data.flat_map(|segment| (0..segment.file.len() as u64 / 8).map(|index| segment.span.start + 8 * index)).collect()
}

/// MinGW's start-up code makes instructions refer to a DLL's variables, by a list of *pseudo-relocations*. That has a
/// header of three words, and then three for each: an import's slot, a place, and the place's width in bits.
fn patched_by_mingw(image: &Image) -> Vec<Address> {
    const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
    let mut places = Vec::new();
    for (_, section) in image.sections.iter().filter(|(name, _)| &**name == ".rdata") {
        let bytes = image.bytes_at(section.start);
        for start in memchr::memmem::find_iter(bytes, &HEADER) {
            let (words, _) = bytes[start + HEADER.len()..].as_chunks::<4>();
            places.extend(words.as_chunks::<3>().0.iter().map_while(|entry| {
                let [slot, place, bits] = entry.map(|word| u64::from(u32::from_le_bytes(word)));
                (matches!(bits, 8 | 16 | 32 | 64) && image.import_with_slot(Address(slot)).is_some())
                    .then_some(Address(place))
            }));
        }
    }
    places.retain(|&place| image.is_executable(place));
    places
}
