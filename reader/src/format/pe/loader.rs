//! What the loader is told: imports, exports, relocations, TLS callbacks and the tables of Control Flow Guard.

use std::mem::offset_of;

use object::pe::{self, ImageDelayloadDescriptor, ImageImportDescriptor, ImageLoadConfigDirectory64 as LoadConfig};
use object::read::pe::{ExportTable, RelocationBlockIterator};
use object::{LittleEndian as LE, Pod, U64};
use regraft_ir::{Address, Export, Import, Span, Width};

use super::{Headers, address_at, symbols};
use crate::Cause;
use crate::image::{Image, StoredPointer, Symbol, SymbolKind};
use crate::limits::Budget;

/// As many items as the file holds from `address` on.
fn items<T: Pod>(image: &Image, address: Address) -> &[T] {
    crate::format::items(if address.0 == 0 { &[] } else { image.bytes_at(address) })
}

fn text_at(image: &Image, address: Address) -> Box<str> {
    let bytes = image.bytes_at(address);
    let bytes = &bytes[..bytes.len().min(symbols::LONGEST_NAME)];
    symbols::text(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}

/// An import by ordinal is named `LIBRARY#ORDINAL`.
pub fn add_imports(image: &mut Image, headers: &Headers<'_>, budget: &Budget) -> Result<(), Cause> {
    let start = |index| headers.directory(index).start;
    let at_once = items::<ImageImportDescriptor>(image, start(pe::IMAGE_DIRECTORY_ENTRY_IMPORT)).iter();
    let at_once = at_once.map(|library| [library.name, library.original_first_thunk, library.first_thunk]);
    let delayed = items::<ImageDelayloadDescriptor>(image, start(pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT)).iter();
    let delayed =
        delayed.map(|library| [library.dll_name_rva, library.import_name_table_rva, library.import_address_table_rva]);
    let is_listed = |[name, _, slots]: &[object::U32<LE>; 3]| name.get(LE) != 0 && slots.get(LE) != 0;

    let mut imports = Vec::new();
    for library in at_once.take_while(is_listed).chain(delayed.take_while(is_listed)) {
        let [library, names, slots] = library.map(|address| Address(address.get(LE).into()));
        let names = items::<U64<LE>>(image, if names.0 == 0 { slots } else { names }).iter().map(|name| name.get(LE));
        for (name, index) in names.take_while(|&name| name != 0).zip(0..) {
            let name = match name & pe::IMAGE_ORDINAL_FLAG64 {
                0 => text_at(image, Address(name) + 2),
                _ => format!("{}#{}", text_at(image, library), name as u16).into(),
            };
            budget.spend(size_of::<Import>() + name.len())?;
            imports.push(Import { name, slot: slots + 8 * index, stub: None });
        }
    }
    imports.sort_by_cached_key(|import| import.slot);
    imports.dedup_by_key(|import| import.slot);
    image.imports = imports;
    Ok(())
}

/// An export without a name is named `#ORDINAL`. One that is forwarded has no address here, and is left out.
pub fn add_exports(image: &mut Image, headers: &Headers<'_>, budget: &Budget) -> Result<(), Cause> {
    let directory = headers.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT);
    if directory.is_empty() {
        return Ok(());
    }
    let damaged = || Cause::damaged("its export table cannot be read", directory.start);
    let table = ExportTable::parse(image.bytes_at(directory.start), directory.start.0 as u32)
        .map_err(|error| damaged().because(error))?;
    let addresses: Vec<_> = table.addresses().iter().map(|address| Address(address.get(LE).into())).collect();
    let mut is_named = vec![false; addresses.len()];
    let (mut exports, mut symbols) = (Vec::new(), Vec::new());
    for (name, index) in table.name_iter().take(1 << 16) {
        let index = usize::from(index.0);
        *is_named.get_mut(index).ok_or_else(damaged)? = true;
        let name = text_at(image, Address(name.into()));
        budget.spend(name.len())?;
        exports.push(Export { name, address: addresses[index] });
    }
    for Export { name, address } in &exports {
        // Nothing says whether an export is code or data.
        let (span, kind) = (Span::sized(*address, 0), SymbolKind::Untyped);
        if image.is_executable(*address) {
            symbols.push(Symbol { name: name.clone(), span, kind, is_local: false });
        }
    }
    for index in (0..addresses.len()).filter(|&index| !is_named[index]) {
        let name = format!("#{}", usize::from(table.ordinal_base()) + index).into();
        exports.push(Export { name, address: addresses[index] });
    }
    exports.retain(|export| export.address.0 != 0 && !directory.contains(export.address));
    image.symbols.extend(symbols);
    image.exports = exports;
    Ok(())
}

pub fn add_tls_callbacks(image: &mut Image, headers: &Headers<'_>) {
    let directory = items::<pe::ImageTlsDirectory64>(image, headers.directory(pe::IMAGE_DIRECTORY_ENTRY_TLS).start);
    let Some(list) = directory.first().and_then(|tls| headers.address_of(tls.address_of_call_backs.get(LE))) else {
        return;
    };
    let pointers = items::<U64<LE>>(image, list).iter();
    let callbacks: Vec<_> = pointers.map_while(|pointer| headers.address_of(pointer.get(LE))).collect();
    image.called_by_loader.extend(callbacks);
}

/// Adds what Control Flow Guard lets pointers lead to, and returns where it lets `longjmp` come back.
pub fn add_guarded_procedures(image: &mut Image, headers: &Headers<'_>) -> Result<Vec<Address>, Cause> {
    let start = headers.directory(pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG).start;
    let size = if start.0 == 0 { 0 } else { image.read(start, Width::W32).unwrap_or(0) };
    // The structure has grown with each release, and starts with its size.
    let field = |offset: usize, width: Width| {
        let is_present = offset as u64 + width.bytes() <= size;
        is_present.then(|| image.read(start + offset as u64, width)).flatten().unwrap_or(0)
    };
    if field(offset_of!(LoadConfig, chpe_metadata_pointer), Width::W64) != 0 {
        return Err(Cause::Unsupported("an ARM64EC Windows file"));
    }
    if field(offset_of!(LoadConfig, dynamic_value_reloc_table_offset), Width::W32) != 0 {
        return Err(Cause::Unsupported("a file whose code Windows patches as it loads (dynamic value relocations)"));
    }
    let stride = 4 + (field(offset_of!(LoadConfig, guard_flags), Width::W32) >> 28);
    let list = |pointer: usize| -> Vec<Address> {
        let Some(table) = headers.address_of(field(pointer, Width::W64)) else { return Vec::new() };
        let count = field(pointer + 8, Width::W64);
        (0..count).map_while(|index| address_at(image, table + index * stride)).collect()
    };
    let procedures = list(offset_of!(LoadConfig, guard_cf_function_table));
    let mut returns = list(offset_of!(LoadConfig, guard_long_jump_target_table));
    returns.sort_unstable();
    image.called_by_loader.extend(procedures);
    Ok(returns)
}

/// Finds the words that hold the image's own addresses, and the places in its code that are written as it starts.
pub fn add_relocations(image: &mut Image, headers: &Headers<'_>) -> Result<(), Cause> {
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
