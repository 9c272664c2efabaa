//! The tables of Control Flow Guard: where a pointer, `longjmp` and an exception handler may lead.
//!
//! Function pointers keep their values, so the old entries all hold. The new ones are above them, and so come last.

use std::mem::offset_of;

use object::pe::{self, ImageLoadConfigDirectory64 as LoadConfig};
use regraft_ir::{Address, Span};

use super::file::Draft;
use super::word;
use crate::error::Result;
use crate::metadata::guard::Transfer;
use crate::placed::Placed;

/// The offset of the table of continuations, which is newer than the last field that `LoadConfig` has.
const CONTINUATION_TABLE: usize = offset_of!(LoadConfig, volatile_metadata_pointer) + 8;

pub fn write(places: &[(Transfer, Address)], tables: &mut Placed, draft: &mut Draft<'_>) -> Result<()> {
    let input = draft.input;
    let place = input.directory(pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG).start;
    let config = input.bytes_from(place);
    let size = config.first_chunk().map_or(0, |&size| u32::from_le_bytes(size));
    let config = &config[..config.len().min(size as usize)];
    let field = |offset: usize| {
        config.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |&bytes| u64::from_le_bytes(bytes))
    };
    // The top of the flags says how many more bytes each entry has.
    let flags = config.get(offset_of!(LoadConfig, guard_flags) + 3);
    let stride = 4 + flags.map_or(0, |flags| usize::from(flags >> 4));

    let lists = [
        (offset_of!(LoadConfig, guard_cf_function_table), Transfer::Pointer),
        (offset_of!(LoadConfig, guard_long_jump_target_table), Transfer::LongJump),
        (CONTINUATION_TABLE, Transfer::Continuation),
    ];
    for (offset, transfer) in lists {
        let mut added: Vec<_> = places.iter().filter(|it| it.0 == transfer).map(|&(_, address)| address).collect();
        let (pointer, count) = (field(offset), field(offset + 8));
        if pointer == 0 || added.is_empty() {
            continue;
        }
        added.sort_unstable();
        added.dedup();
        let old = Span::sized(Address(pointer.wrapping_sub(input.base())), count.saturating_mul(stride as u64));
        let start = tables.align(4);
        tables.bytes.extend(input.bytes_at(old)?);
        for &address in &added {
            tables.bytes.extend(word(address).to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(stride));
        }
        // The old pointer's relocation serves the new one.
        let fields = [(start + input.base()).0, count + added.len() as u64];
        draft.patch(vec![(place + offset as u64, fields.map(u64::to_le_bytes).concat())])?;
    }
    Ok(())
}
