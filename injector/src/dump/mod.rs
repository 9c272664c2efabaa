//! The start of a core file: its headers, the notes that the kernel would write, and two of our own. The saved parts of
//! memory follow, in the order of their addresses.

use object::elf::{self, EM_AARCH64, EM_X86_64, PF_R, PF_W, PF_X};
use regraft_ir::Architecture;

use crate::requests::reflect::{Region, State, Thread};
use crate::wire;

pub const NOTE_NAME: &[u8] = b"REGRAFT";
/// The type of our notes is "RGFT", which no reader mistakes for one of the kernel's.
const OWN: u32 = 0x5247_4654;
/// The state starts with this.
pub const NOTE_VERSION: u32 = 1;
pub const INHERITANCE_NAME: &[u8] = b"REGRAFT.INHERITANCE";

/// More segments than this are counted in a section header.
const MOST_SEGMENTS: usize = 0xffff;
const FILE_HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const SECTION_HEADER_SIZE: u64 = 64;

/// A multiple of the page size.
pub fn header(state: &State, inheritance: Option<&[u8]>) -> Vec<u8> {
    let (segments, notes) = (segments(state), notes(state, inheritance));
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
    segment(elf::PT_NOTE.0, 0, [notes_start, 0, 0, notes.len() as u64, 0, 4]);
    let mut offset = end;
    for (flags, [address, saved, size]) in segments {
        segment(elf::PT_LOAD.0, flags, [offset, address, 0, saved, size, state.page_size]);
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
    let machine = match state.architecture() {
        Architecture::X86_64 => EM_X86_64.0,
        Architecture::Aarch64 => EM_AARCH64.0,
    };
    let mut out = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    put(&mut out, 2, &[elf::ET_CORE.0.into(), machine.into(), 1, 0]);
    put(&mut out, 8, &[0, FILE_HEADER_SIZE, section.unwrap_or(0)]);
    put(&mut out, 2, &[0, 0, FILE_HEADER_SIZE, SEGMENT_HEADER_SIZE, segments.min(MOST_SEGMENTS) as u64]);
    put(&mut out, 2, &[SECTION_HEADER_SIZE, section.is_some().into(), 0]);
    out
}

/// The flags of each, with its address, the number of its saved bytes and its size. Those bytes are at a segment's
/// start, so a region gets a segment for each of its saved parts.
fn segments(state: &State) -> Vec<(u32, [u64; 3])> {
    let mut segments = Vec::new();
    for Region { mapping, saved, .. } in &state.regions {
        let (access, mut parts) = (mapping.protection, saved.clone());
        let flags = [(access.read, PF_R), (access.write, PF_W), (access.execute, PF_X)];
        let flags = flags.into_iter().filter(|(has, _)| *has).map(|(_, flag)| flag.0).sum();
        if parts.first().is_none_or(|part| part.start != mapping.start) {
            parts.insert(0, mapping.start..mapping.start);
        }
        for (index, part) in parts.iter().enumerate() {
            let end = parts.get(index + 1).map_or(mapping.end, |next| next.start);
            segments.push((flags, [part.start.0, part.end - part.start, end - part.start]));
        }
    }
    segments
}

/// Appends little-endian numbers of `size` bytes each.
fn put(out: &mut Vec<u8>, size: usize, numbers: &[u64]) {
    numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..size]));
}

fn notes(state: &State, inheritance: Option<&[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut add = |name: &[u8], kind: u32, contents: &[u8]| {
        put(&mut out, 4, &[name.len() as u64 + 1, contents.len() as u64, kind.into()]);
        for part in [&[name, &[0]].concat()[..], contents] {
            out.extend(part);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    };
    add(b"CORE", elf::NT_PRPSINFO.0, &process(state));
    add(b"CORE", elf::NT_AUXV.0, &state.auxiliary_vector);
    add(b"CORE", elf::NT_FILE.0, &files(state));
    for (index, thread) in state.threads.iter().enumerate() {
        // gdb takes the signal from the last thread's status.
        add(b"CORE", elf::NT_PRSTATUS.0, &status(state, thread, state.signal.as_deref()));
        let signal = state.signal.as_deref().filter(|_| index == 0);
        signal.inspect(|signal| add(b"CORE", elf::NT_SIGINFO.0, signal));
        for (kind, bytes) in thread.register_sets.iter().filter(|(kind, _)| *kind != Thread::GENERAL_REGISTERS) {
            add(if *kind == elf::NT_FPREGSET.0 { b"CORE" } else { b"LINUX" }, *kind, bytes);
        }
    }
    let own = [&NOTE_VERSION.to_le_bytes()[..], &wire::encode(state)].concat();
    add(NOTE_NAME, OWN, &own);
    inheritance.inspect(|note| add(INHERITANCE_NAME, OWN, note));
    out
}

/// The state in our note. The error says why it cannot be read.
pub fn decode(note: &[u8]) -> Result<State, String> {
    wire::decode_note(note, &NOTE_VERSION.to_le_bytes(), |bytes| wire::decode(bytes).ok())
        .map_err(|fault| format!("it {fault}"))
}

/// An `elf_prstatus`.
fn status(state: &State, thread: &Thread, signal: Option<&[u8]>) -> Vec<u8> {
    let mut out = vec![0; 112];
    if let Some(number) = signal.and_then(<[u8]>::first_chunk::<2>) {
        out[..2].copy_from_slice(number);
        out[12..14].copy_from_slice(number);
    }
    out[24..32].copy_from_slice(&thread.signal_mask.to_le_bytes());
    out[32..40].copy_from_slice(&[thread.id, state.parent].map(i32::to_le_bytes).concat());
    out.extend(thread.register_set(Thread::GENERAL_REGISTERS).unwrap_or_default());
    out.extend(u64::from(thread.register_set(elf::NT_FPREGSET.0).is_some()).to_le_bytes());
    out
}

/// An `elf_prpsinfo`.
fn process(state: &State) -> Vec<u8> {
    let mut out = vec![0; 16];
    out[1] = b'R';
    put(&mut out, 4, &[state.user.into(), state.group.into(), state.pid as u64, state.parent as u64, 0, 0]);
    let main = state.threads.iter().find(|thread| thread.id == state.pid).or(state.threads.first());
    let arguments = state.command_line.strip_suffix(&[0]).unwrap_or(&state.command_line);
    for (text, size) in [(main.map_or(&[][..], |main| &main.name), 16), (arguments, 80)] {
        let text = text.iter().take(size - 1).map(|&byte| if byte == 0 { b' ' } else { byte });
        out.extend(text.chain(std::iter::repeat(0)).take(size));
    }
    out
}

fn files(state: &State) -> Vec<u8> {
    let files = || state.regions.iter().map(|region| &region.mapping).filter(|mapping| mapping.name.starts_with(b"/"));
    let mut out = Vec::new();
    put(&mut out, 8, &[files().count() as u64, state.page_size]);
    files().for_each(|it| put(&mut out, 8, &[it.start.0, it.end.0, it.offset / state.page_size]));
    for mapping in files() {
        out.extend(mapping.name.iter().chain(if mapping.is_deleted { &b" (deleted)\0"[..] } else { b"\0" }));
    }
    out
}
