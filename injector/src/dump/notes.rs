//! The notes that the kernel would write, and two of our own: the state, and what a resumed process inherits.

use super::put;
use crate::requests::reflect::{State, Thread};
use crate::wire;

pub const NOTE_NAME: &[u8] = b"REGRAFT";
/// The type of our notes is "RGFT", which no reader mistakes for one of the kernel's.
const OWN: u32 = 0x5247_4654;
/// The state starts with this.
pub const NOTE_VERSION: u32 = 1;

pub const INHERITANCE_NAME: &[u8] = b"REGRAFT.INHERITANCE";

const STATUS: u32 = 1;
const FLOATING_POINT: u32 = 2;
const PROCESS: u32 = 3;
const AUXILIARY_VECTOR: u32 = 6;
const SIGNAL: u32 = 0x5349_4749;
const FILES: u32 = 0x4649_4c45;

pub fn all(state: &State, inheritance: Option<&[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut add = |name: &[u8], kind: u32, contents: &[u8]| {
        put(&mut out, 4, &[name.len() as u64 + 1, contents.len() as u64, kind.into()]);
        for part in [&[name, &[0]].concat()[..], contents] {
            out.extend(part);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    };
    add(b"CORE", PROCESS, &process(state));
    add(b"CORE", AUXILIARY_VECTOR, &state.auxiliary_vector);
    add(b"CORE", FILES, &files(state));
    for (index, thread) in state.threads.iter().enumerate() {
        // gdb takes the signal from the last thread's status.
        add(b"CORE", STATUS, &status(state, thread, state.signal.as_deref()));
        let signal = state.signal.as_deref().filter(|_| index == 0);
        signal.inspect(|signal| add(b"CORE", SIGNAL, signal));
        for (kind, bytes) in thread.register_sets.iter().filter(|(kind, _)| *kind != Thread::GENERAL_REGISTERS) {
            add(if *kind == FLOATING_POINT { b"CORE" } else { b"LINUX" }, *kind, bytes);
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
    out.extend(u64::from(thread.register_set(FLOATING_POINT).is_some()).to_le_bytes());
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
