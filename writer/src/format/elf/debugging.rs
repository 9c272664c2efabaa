//! Keeping debuggers and tracers out of the jumps that were written over old code.
//!
//! A breakpoint replaces the first byte of what it takes for an instruction. Inside a jump, that is part of the
//! distance, and the program would crash. So probe points follow their code, and so do symbols inside a jump. DWARF
//! cannot, and is *retired* if any line starts inside a jump: its sections get names that only regraft reads.

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader;
use regraft_ir::Address;

use super::input::Input;
use crate::metadata::Overwritten;

/// Says which sections must be retired, by their names.
pub fn stale_sections(overwritten: &Overwritten, input: &Input<'_>) -> impl Fn(&[u8]) -> bool + use<> {
    let has_jumps = !overwritten.is_empty();
    let has_lines =
        [&b".debug_line"[..], b".zdebug_line"].iter().any(|name| input.sections.section_by_name(LE, name).is_some());
    let is_dwarf_stale = has_jumps && has_lines && misses_every_line(overwritten, input) != Some(true);
    if is_dwarf_stale {
        log::debug!("DWARF is hidden from debuggers: a line may start inside a jump to new code");
    }
    move |name| match name {
        b".gnu_debuglink" => has_jumps,
        b".gdb_index" => is_dwarf_stale,
        b".debug_frame" => false,
        _ if name.starts_with(regraft_ir::stored::block_map::RETIRED_PREFIX.as_bytes()) => false,
        _ => is_dwarf_stale && (name.starts_with(b".debug_") || name.starts_with(b".zdebug_")),
    }
}

/// `None` if the lines cannot be read, or not without unpacking them.
fn misses_every_line(overwritten: &Overwritten, input: &Input<'_>) -> Option<bool> {
    let (_, section) = input.sections.section_by_name(LE, b".debug_line")?;
    let bytes = section.data(LE, input.file).ok().filter(|_| section.sh_flags(LE).0 & elf::SHF_COMPRESSED.0 == 0)?;
    let (lines, mut offset) = (DebugLine::new(bytes, LittleEndian), 0);
    while offset < bytes.len() {
        let mut rows = lines.program(DebugLineOffset(offset), 8, None, None).ok()?.rows();
        offset += usize::from(rows.header().format().initial_length_size()) + rows.header().unit_length();
        while let Some((_, row)) = rows.next_row().ok()? {
            if !row.end_sequence() && overwritten.new_place(Address(row.address())).is_some() {
                return Some(false);
            }
        }
    }
    Some(true)
}
