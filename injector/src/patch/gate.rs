//! Making the loader wait for us when it loads or unloads a library, so that one which comes back is patched before it
//! runs.
//!
//! The gate is a patch of the empty procedure that the loader calls for debuggers. It needs no tracer, and it spins,
//! since a filter may forbid any system call. It opens for good when we end, are stopped for about a second, or do
//! not answer within several.

use std::os::unix::fs::FileExt;

use regraft_ir::stored::patch::{Bytes, Edit, Patch, Stage};
use regraft_ir::{Address, Span};

use super::deathwatch::Deathwatch;
use super::members::View;
use super::{FamilyId, Image, Region, Shared, State, apply};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;
use crate::process::page_size;
use crate::trace::Threads;
use crate::{Mapping, ProcessAddress, host, space};

/// The 32-bit words of the shared page: how many calls have come, how many may go on, and our [`Deathwatch`].
const ARRIVED: u8 = 0;
const SERVED: u8 = 4;
const OWNER: u8 = 8;
/// The last byte of that word, which is [`OPEN`] once all calls may go on.
const IS_OPEN: u8 = OWNER + 3;
const OPEN: u8 = 0x40;
/// Each spin adds one to this word, which we clear for as long as we run. The gate opens when it reaches this bit.
const SILENCE: u8 = 12;
const SILENCE_BIT: u8 = 25;
/// Set before we put probes back. That wipes out the traces of the unloading, and may leave results with us alone.
const HAS_UNLOADED: u8 = 16;
/// Each takes between 3 and 40 ns, depending on the processor.
const MOST_SPINS: u32 = 1 << 28;
const MOST_LIBRARIES: usize = 4096;

pub struct Gate {
    shared: Shared,
    noticed: u32,
    _deathwatch: Deathwatch,
}

impl Gate {
    /// `hook` is the loader's `_dl_debug_state`.
    pub fn install(threads: &mut Threads, hook: ProcessAddress, family: FamilyId) -> Result<Self> {
        let (View { memory, mappings, .. }, page) = (View::of(threads.process)?, page_size());
        let start = space::near(&mappings, hook..hook, 3 * page, host::REACH, 0)?;
        let (shared, code) = (start + page, start + 2 * page);
        let no_room = || Error::new(ErrorKind::Other, "its loader has no room for a hook");
        let (place, jump) =
            host::jump_over_empty_procedure(&memory.bytes(hook, 16)?, hook, code).ok_or_else(no_room)?;
        let (old, new) = (memory.bytes(place, jump.len() as u64)?.into(), Bytes::from_vec(jump));
        let span = |at: ProcessAddress| Span::sized(Address(at.0), page);
        let patch = Patch {
            start: Address(start.0),
            zeroed: span(shared),
            shared: span(shared),
            code: span(code),
            edits: vec![Edit { address: Address(place.0), old, new, stage: Stage::Code, stands_for: None }],
            ..Patch::default()
        };
        let image = Image { record: patch.encode().into(), code: procedure(page).into(), contents: Vec::new() };
        let shared = apply(threads, &image, family)?.shared.ok_or_else(no_room)?;
        Ok(Self { _deathwatch: Deathwatch::start(shared.file(), OWNER, SILENCE)?, shared, noticed: 0 })
    }

    fn word(&self, offset: u8) -> u32 {
        let mut bytes = [0; 4];
        _ = self.shared.file().read_exact_at(&mut bytes, offset.into());
        u32::from_ne_bytes(bytes)
    }

    fn set(&self, offset: u8, value: u32) {
        _ = self.shared.file().write_all_at(&value.to_ne_bytes(), offset.into());
    }

    /// Whether a call has come since the last time. It waits until it is [served](Self::serve).
    pub fn has_visitor(&mut self) -> bool {
        let arrived = self.word(ARRIVED);
        std::mem::replace(&mut self.noticed, arrived) != arrived
    }

    pub fn serve(&self) {
        self.set(SERVED, self.noticed);
    }

    pub fn note_unloading(&self) {
        self.set(HAS_UNLOADED, 1);
    }

    /// Whether a call has tired of waiting.
    pub fn is_open(&self) -> bool {
        self.word(OWNER) >> 24 != 0
    }

    pub fn open(&self) {
        self.set(OWNER, u32::from(OPEN) << 24);
    }
}

/// Nobody would serve the gates of a copy. It must have shared pages of its own by now.
pub fn open_in_copy(memory: &Memory, mappings: &[Mapping]) -> Result<()> {
    for region in Region::all(memory, mappings).unwrap_or_default().iter().filter(|region| is_gate(region)) {
        memory.write(region.start + page_size() + u64::from(IS_OPEN), &[OPEN])?;
    }
    Ok(())
}

/// Whether a region is a gate, whose regraft saw a patched library go.
pub fn has_seen_unloading(memory: &Memory, region: &Region) -> bool {
    is_gate(region) && memory.word(region.start + page_size() + u64::from(HAS_UNLOADED)).is_ok_and(|word| word != 0)
}

/// Every other patch that has edits has a hook for the unwinder.
pub fn is_gate(region: &Region) -> bool {
    region.hook.0 == 0 && region.state == State::Applied
}

/// Whether the libraries with these biases all came with the program, and so are never unloaded. glibc lists itself
/// among those, and appends what `dlopen` loads. `record` is its `_r_debug`.
pub fn are_permanent(memory: &Memory, record: ProcessAddress, biases: &[u64]) -> bool {
    let [first, loader_bias, next] = [8, 32, 24];
    let follow = |word: ProcessAddress| memory.word(word).ok().filter(|&to| to != 0).map(ProcessAddress);
    let entries = std::iter::successors(follow(record + first), |&entry| follow(entry + next));
    let listed: Vec<_> = entries.take(MOST_LIBRARIES).filter_map(|entry| memory.word(entry).ok()).collect();
    let loader = listed.iter().position(|&bias| memory.word(record + loader_bias).is_ok_and(|it| it == bias));
    loader.is_some_and(|loader| biases.iter().all(|bias| listed[..=loader].contains(bias)))
}

/// Its words are one page below it. The loader's compiler knew that the procedure changes no register.
#[cfg(target_arch = "x86_64")]
fn procedure(page: u64) -> Vec<u8> {
    [
        &[0x9c, 0x50, 0x51, 0x52, 0x48, 0x8d, 0x15][..], // pushf; push rax, rcx, rdx; lea rdx, the words
        &(-(page as i32) - 11).to_le_bytes(),
        &[0xb8, 1, 0, 0, 0, 0xf0, 0x0f, 0xc1, 0x42, ARRIVED, 0xb9], // mov eax, 1; lock xadd [arrived], eax; mov ecx
        &MOST_SPINS.to_le_bytes(),
        &[0x39, 0x42, SERVED, 0x77, 26],          // again: cmp [served], eax; ja done
        &[0x80, 0x7a, IS_OPEN, 0, 0x75, 20],      // cmp [is open], 0; jne done
        &[0xf3, 0x90, 0xf0, 0xff, 0x42, SILENCE], // pause; lock inc [silence]
        &[0x80, 0x7a, SILENCE + 3, 1 << (SILENCE_BIT - 24), 0x73, 4], // cmp its last byte, the bit; jae give up
        &[0xff, 0xc9, 0x75, 0xe5],                // dec ecx; jnz again
        &[0xc6, 0x42, IS_OPEN, OPEN],             // give up: mov [is open], open
        &[0x5a, 0x59, 0x58, 0x9d, 0xc3],          // done: pop all; ret
    ]
    .concat()
}

/// Its words are one page below it. A call may change x16 and x17, and here it changes nothing else.
#[cfg(target_arch = "aarch64")]
fn procedure(page: u64) -> Vec<u8> {
    let field = |offset: u8| u32::from(offset / 4) << 10;
    let distance = (-(page as i32) - 4) as u32;
    let words: [u32; 24] = [
        0xa9bf_07e0,                                  // stp x0, x1, [sp, -16]!
        0x1000_0010 | (distance >> 2 & 0x7ffff) << 5, // adr x16, the words
        0x885f_7e00 + u32::from(ARRIVED),             // ticket: ldxr w0, [x16]
        0x1100_0400,                                  // add w0, w0, 1
        0x8801_fe00,                                  // stlxr w1, w0, [x16]
        0x35ff_ffa1,                                  // cbnz w1, ticket
        0x52a0_0001 | (MOST_SPINS >> 16) << 5,        // mov w1, the most spins
        0xb940_0211 | field(SERVED),                  // again: ldr w17, [served]
        0x4b00_0231,                                  // sub w17, w17, w0
        0x36f8_0191,                                  // tbz w17, 31, done
        0x3940_0211 | u32::from(IS_OPEN) << 10,       // ldrb w17, [is open]
        0x3500_0151,                                  // cbnz w17, done
        0xd503_3fdf,                                  // isb
        0xb940_0211 | field(SILENCE),                 // ldr w17, [silence]
        0x1100_0631,                                  // add w17, w17, 1
        0xb900_0211 | field(SILENCE),                 // str w17, [silence]
        0x3700_0071 | u32::from(SILENCE_BIT) << 19,   // tbnz w17, the bit, give up
        0x5100_0421,                                  // sub w1, w1, 1
        0x35ff_fea1,                                  // cbnz w1, again
        0x5280_0011 | u32::from(OPEN) << 5,           // give up: mov w17, open
        0x3900_0211 | u32::from(IS_OPEN) << 10,       // strb w17, [is open]
        0xd503_3fdf,                                  // done: isb
        0xa8c1_07e0,                                  // ldp x0, x1, [sp], 16
        0xd65f_03c0,                                  // ret
    ];
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
