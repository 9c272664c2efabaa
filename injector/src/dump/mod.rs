//! The start of a core file: its headers and notes. The saved parts of memory follow, in the order of their addresses.

mod notes;

use object::elf::{EM_AARCH64, EM_X86_64, PF_R, PF_W, PF_X};
use regraft_ir::Architecture;

use crate::requests::reflect::State;

pub use notes::{INHERITANCE_NAME, NOTE_NAME, NOTE_VERSION, decode};

/// More segments than this are counted in a section header.
const MOST_SEGMENTS: usize = 0xffff;
const FILE_HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const SECTION_HEADER_SIZE: u64 = 64;

struct Segment {
    flags: u32,
    address: u64,
    saved: u64,
    size: u64,
}

/// A multiple of the page size.
pub fn header(state: &State, inheritance: Option<&[u8]>) -> Vec<u8> {
    const LOAD: u32 = 1;
    const NOTE: u32 = 4;
    let (segments, notes) = (segments(state), notes::all(state, inheritance));
    let count = segments.len() + 1;
    let after_segments = FILE_HEADER_SIZE + SEGMENT_HEADER_SIZE * count as u64;
    let section = (count >= MOST_SEGMENTS).then_some(after_segments);
    let notes_start = after_segments + section.map_or(0, |_| SECTION_HEADER_SIZE);
    let end = (notes_start + notes.len() as u64).next_multiple_of(state.page_size);

    let mut out = file_header(state, count, section);
    let mut segment = |kind: u32, flags: u32, fields: [u64; 6]| {
        put(&mut out, 4, &[kind.into(), flags.into()]);
        put(&mut out, 8, &fields);
    };
    segment(NOTE, 0, [notes_start, 0, 0, notes.len() as u64, 0, 4]);
    let mut offset = end;
    for Segment { flags, address, saved, size } in segments {
        segment(LOAD, flags, [offset, address, 0, saved, size, state.page_size]);
        offset += saved;
    }
    if section.is_some() {
        // Its size counts the sections, and its `sh_info` the segments.
        put(&mut out, 8, &[0, 0, 0, 0, 1, (count as u64) << 32, 0, 0]);
    }
    out.extend(notes);
    out.resize(end as usize, 0);
    out
}

fn file_header(state: &State, segments: usize, section: Option<u64>) -> Vec<u8> {
    const CORE: u64 = 4;
    let machine = match state.architecture() {
        Architecture::X86_64 => EM_X86_64.0,
        Architecture::Aarch64 => EM_AARCH64.0,
    };
    let mut out = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    put(&mut out, 2, &[CORE, machine.into(), 1, 0]);
    put(&mut out, 8, &[0, FILE_HEADER_SIZE, section.unwrap_or(0)]);
    put(&mut out, 2, &[0, 0, FILE_HEADER_SIZE, SEGMENT_HEADER_SIZE, segments.min(MOST_SEGMENTS) as u64]);
    put(&mut out, 2, &[SECTION_HEADER_SIZE, section.is_some().into(), 0]);
    out
}

/// A segment's saved bytes are at its start, so a region gets one for each of its saved parts.
fn segments(state: &State) -> Vec<Segment> {
    let mut segments = Vec::new();
    for region in &state.regions {
        let (mapping, access) = (&region.mapping, region.mapping.protection);
        let flags = [(access.read, PF_R), (access.write, PF_W), (access.execute, PF_X)];
        let flags = flags.into_iter().filter(|(has, _)| *has).map(|(_, flag)| flag.0).sum();
        let lead =
            region.saved.first().is_none_or(|part| part.start != mapping.start).then_some(mapping.start..mapping.start);
        let ends = lead.iter().chain(&region.saved).skip(1).map(|next| next.start).chain([mapping.end]);
        segments.extend(lead.iter().chain(&region.saved).zip(ends).map(|(part, end)| Segment {
            flags,
            address: part.start.0,
            saved: part.end - part.start,
            size: end - part.start,
        }));
    }
    segments
}

/// Appends little-endian numbers of `size` bytes each.
fn put(out: &mut Vec<u8>, size: usize, numbers: &[u64]) {
    numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..size]));
}
