//! The import directory: the old one, and an entry for each run of added imports from one library.

use object::pe::{self, ImageImportDescriptor};
use regraft_ir::{Address, Component, Span};

use super::file::Draft;
use super::{ordinal, word};
use crate::error::Result;
use crate::link::Variables;
use crate::placed::Placed;

pub fn write(
    component: &Component,
    variables: &mut Variables,
    tables: &mut Placed,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let input = draft.input;
    if component.changes.added_imports.is_empty() {
        return Ok(());
    }
    let imports: Vec<_> = component.changes.added_imports.iter().zip(variables.import_slots.iter().copied()).collect();
    let mut entries = Vec::new();
    for run in imports.chunk_by(|(first, _), (second, _)| first.library == second.library) {
        let mut lookups = Vec::new();
        for &(import, slot) in run {
            let by_ordinal = ordinal(&import.name).map(|ordinal| pe::IMAGE_ORDINAL_FLAG64 | u64::from(ordinal));
            let lookup = by_ordinal.unwrap_or_else(|| put_name(tables, &import.name).0);
            lookups.extend(lookup.to_le_bytes());
            // The loader skips a library whose first slot is zero.
            variables.data.set_word(slot, lookup);
        }
        // Windows looks beside the program first in any case.
        let (library, list) =
            (tables.put_text(run[0].0.library.trim_start_matches("$ORIGIN/").as_bytes()), tables.align(8));
        tables.bytes.extend(lookups.into_iter().chain([0; 8]));
        entries.extend([word(list), 0, 0, word(library), word(run[0].1)]);
    }

    let start = tables.align(4);
    let old = input.bytes_from(input.directory(pe::IMAGE_DIRECTORY_ENTRY_IMPORT).start);
    let old = old.as_chunks::<{ size_of::<ImageImportDescriptor>() }>().0.iter();
    tables.bytes.extend(old.take_while(|entry| entry[12..16] != [0; 4] && entry[16..] != [0; 4]).flatten());
    tables.put_words(entries.into_iter().chain([0; 5]));
    draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_IMPORT, Span::new(start, tables.end()))
}

/// A name follows a hint at its place among the library's exports, which need not be right.
fn put_name(tables: &mut Placed, name: &str) -> Address {
    let start = tables.align(2);
    tables.bytes.extend([0; 2]);
    tables.put_text(name.as_bytes());
    start
}
