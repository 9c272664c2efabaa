//! Base relocations: the old ones, and one for each address that added data holds. New code needs none.

use object::{LittleEndian as LE, pe};
use regraft_ir::Span;

use super::file::Draft;
use super::word;
use crate::error::Result;
use crate::link::Variables;
use crate::placed::Placed;

/// Each block of relocations is for this many bytes.
const PAGE: u32 = 4096;

pub fn write(variables: &mut Variables, tables: &mut Placed, draft: &mut Draft<'_>) -> Result<()> {
    let input = draft.input;
    variables.add_bias(input.base());
    let is_fixed = input.headers.file_header.characteristics.get(LE).0 & pe::IMAGE_FILE_RELOCS_STRIPPED.0 != 0;
    if is_fixed || variables.pointers.is_empty() {
        return Ok(());
    }
    let start = tables.align(4);
    tables.bytes.extend(whole_blocks(input.bytes_at(input.directory(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC))?));
    let mut slots: Vec<u32> = variables.pointers.iter().map(|&(slot, _)| word(slot)).collect();
    slots.sort_unstable();
    for block in slots.chunk_by(|first, second| first / PAGE == second / PAGE) {
        let count = block.len().next_multiple_of(2);
        tables.put_words([block[0] / PAGE * PAGE, 8 + 2 * count as u32]);
        let entries = block.iter().map(|slot| (pe::IMAGE_REL_BASED_DIR64.0 << 12) | (slot % PAGE) as u16);
        tables.bytes.extend(entries.chain([0]).take(count).flat_map(u16::to_le_bytes));
    }
    draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC, Span::new(start, tables.end()))
}

/// Without any zeros at the end, where the loader would stop.
fn whole_blocks(table: &[u8]) -> &[u8] {
    let mut end = 0;
    while let Some(&[_, _, _, _, a, b, c, d]) = table[end..].first_chunk() {
        match u32::from_le_bytes([a, b, c, d]) as usize {
            size @ 8.. if end + size <= table.len() => end += size,
            _ => break,
        }
    }
    &table[..end]
}
