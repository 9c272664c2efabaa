//! Keeping debuggers and tracers out of the jumps that were written over old code.
//!
//! A breakpoint replaces the first byte of what it takes for an instruction. Inside a jump, that is part of the
//! distance, and the program would crash. So probe points follow their code, and so do symbols inside a jump. DWARF
//! cannot, and is *retired* if any line starts inside a jump: its sections get names that only regraft reads.

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader;
use regraft_ir::{Address, Architecture, Span};

use super::Pieces;
use super::input::Input;

const PROBE_NOTES: &[u8] = b".note.stapsdt";

/// The jumps over old code, each with where it leads. Sorted.
pub struct Overwritten(Vec<(Span, Address)>);

impl Overwritten {
    /// A jump of one instruction's size has no inside.
    pub fn new(jumps: &[(Span, Address)], architecture: Architecture) -> Self {
        let has_inside = |(jump, _): &(Span, Address)| jump.size() > architecture.instruction_alignment();
        let mut jumps: Vec<_> = jumps.iter().copied().filter(has_inside).collect();
        jumps.sort_unstable();
        Self(jumps)
    }

    fn around(&self, address: Address) -> Option<usize> {
        Span::search(&self.0, address, |&(jump, _)| jump).filter(|&index| self.0[index].0.start != address)
    }

    /// The new code for an address inside a jump. An entry that lends its first byte to the jump before has its own
    /// jump right after that.
    pub fn new_place(&self, address: Address) -> Option<Address> {
        let index = self.around(address)?;
        let own = self.0.get(index + 1).filter(|(next, _)| next.start == address + 1);
        Some(own.unwrap_or(&self.0[index]).1)
    }

    /// Says which sections must be retired, by their names.
    pub fn stale_sections(&self, input: &Input<'_>) -> impl Fn(&[u8]) -> bool + use<> {
        let has_jumps = !self.0.is_empty();
        let has_lines = [&b".debug_line"[..], b".zdebug_line"]
            .iter()
            .any(|name| input.sections.section_by_name(LE, name).is_some());
        let is_dwarf_stale = has_jumps && has_lines && self.misses_every_line(input) != Some(true);
        move |name| match name {
            b".gnu_debuglink" => has_jumps,
            b".gdb_index" => is_dwarf_stale,
            b".debug_frame" => false,
            _ if name.starts_with(regraft_ir::stored::block_map::RETIRED_PREFIX.as_bytes()) => false,
            _ => is_dwarf_stale && (name.starts_with(b".debug_") || name.starts_with(b".zdebug_")),
        }
    }

    /// `None` if the lines cannot be read, or not without unpacking them.
    fn misses_every_line(&self, input: &Input<'_>) -> Option<bool> {
        let (_, section) = input.sections.section_by_name(LE, b".debug_line")?;
        let bytes =
            section.data(LE, input.file).ok().filter(|_| section.sh_flags(LE).0 & elf::SHF_COMPRESSED.0 == 0)?;
        let (lines, mut offset) = (DebugLine::new(bytes, LittleEndian), 0);
        while offset < bytes.len() {
            let mut rows = lines.program(DebugLineOffset(offset), 8, None, None).ok()?.rows();
            offset += usize::from(rows.header().format().initial_length_size()) + rows.header().unit_length();
            while let Some((_, row)) = rows.next_row().ok()? {
                if !row.end_sequence() && self.around(Address(row.address())).is_some() {
                    return Some(false);
                }
            }
        }
        Some(true)
    }

    /// Points each USDT probe at its instruction's new place. `moved` has those, sorted by the old ones.
    pub fn move_probe_points(&self, input: &Input<'_>, moved: &[(Address, Address)], pieces: &mut Pieces<'_>) {
        let notes =
            input.sections.section_by_name(LE, PROBE_NOTES).and_then(|(_, it)| it.notes(LE, input.file).ok()?);
        for note in notes.into_iter().flatten().map_while(Result::ok).filter(|note| note.name() == b"stapsdt") {
            let Some(&word) = note.desc().first_chunk() else { continue };
            let old = Address(u64::from_le_bytes(word));
            let own = moved.binary_search_by_key(&old, |&(old, _)| old).ok().map(|index| moved[index].1);
            let offset = (note.desc().as_ptr().addr() - input.file.as_ptr().addr()) as u64;
            pieces.extend(own.or_else(|| self.new_place(old)).map(|new| (offset, new.0.to_le_bytes().to_vec().into())));
        }
    }
}
