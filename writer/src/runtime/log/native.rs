//! What the logger needs and no neutral operation says.

use regraft_ir::event_log::LONGEST_PAUSE;
use regraft_ir::{Architecture, BinaryOperator, Builder, Register, RegisterSet, Shift};

const RAX: Register = Register::general(0);
const RDX: Register = Register::general(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rivals {
    /// Only this thread's signal handlers.
    Signals,
    Threads,
}

/// The registers that these may change. The first is where `ticks` leaves its result.
pub fn temporaries(architecture: Architecture) -> (Register, RegisterSet) {
    match architecture {
        Architecture::X86_64 => (RAX, RegisterSet::of(&[RAX, RDX])),
        Architecture::Aarch64 => (Register::general(12), RegisterSet::of(&[9, 10, 11, 12].map(Register::general))),
    }
}

fn words(code: &mut Builder, words: &[u32]) {
    code.encoded(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
}

/// Reads the processor's clock, which all cores share.
pub fn ticks(code: &mut Builder, architecture: Architecture) {
    match architecture {
        Architecture::X86_64 => {
            code.encoded(&[0x0f, 0x31]); // rdtsc
            code.update(RDX, BinaryOperator::Shift(Shift::Left), 32);
            code.update(RAX, BinaryOperator::Or, RDX);
        }
        Architecture::Aarch64 => words(code, &[0xd53b_e04c]), // mrs x12, cntvct_el0
    }
}

/// The ticks in about a microsecond: no kernel starts a thread or a process in less.
pub fn longest_pause(code: &mut Builder, architecture: Architecture, to: Register) {
    match architecture {
        Architecture::X86_64 => code.copy(to, LONGEST_PAUSE as i64),
        Architecture::Aarch64 => {
            words(code, &[0xd53b_e000 | u32::from(to.number())]); // mrs to, cntfrq_el0
            code.update(to, BinaryOperator::Shift(Shift::Right), 20);
        }
    }
}

/// Adds `value` to the word at `place` in one step, and leaves what was there in `value`.
pub fn fetch_add(code: &mut Builder, architecture: Architecture, value: Register, place: Register, rivals: Rivals) {
    let (value, place) = (value.number(), place.number());
    match architecture {
        Architecture::X86_64 => {
            let (lock, rex) = (0xf0, 0x48 | value >> 3 << 2 | place >> 3);
            // lock xadd [place + 0], value
            let bytes = [lock, rex, 0x0f, 0xc1, 0x44 | (value & 7) << 3, 0x20 | place & 7, 0];
            code.encoded(&bytes[usize::from(rivals == Rivals::Signals)..]);
        }
        Architecture::Aarch64 => {
            let (value, place) = (u32::from(value), u32::from(place));
            let sequence = [
                0xc85f_7c09 | place << 5,  // ldxr x9, [place]
                0x8b00_012a | value << 16, // add x10, x9, value
                0xc80b_7c0a | place << 5,  // stxr w11, x10, [place]
                0x35ff_ffab,               // cbnz w11, to the load
                0xaa09_03e0 | value,       // mov value, x9
            ];
            words(code, &sequence);
        }
    }
}
