//! What the logger needs and no neutral operation says.

use regraft_ir::BinaryOperator::{Or, Subtract};
use regraft_ir::stored::event_log::LONGEST_PAUSE;
use regraft_ir::{Architecture, Memory, Operation, Register, RegisterSet, Width};

use crate::runtime::routine::{LEFT, RIGHT, Routine};

const RAX: Register = Register::general(0);
const RDX: Register = Register::general(2);
const R11: Register = Register::general(11);
const X9: Register = Register::general(9);

pub struct Temporaries {
    /// Where [`ticks`] and [`compare_exchange`] leave their results.
    pub ticks: Register,
    /// One that nothing here changes.
    pub spare: Register,
    /// Those two, and all that may be changed here.
    pub all: RegisterSet,
}

pub fn temporaries(architecture: Architecture) -> Temporaries {
    match architecture {
        Architecture::X86_64 => Temporaries { ticks: RAX, spare: R11, all: RegisterSet::of(&[RAX, RDX, R11]) },
        Architecture::Aarch64 => Temporaries {
            ticks: Register::general(12),
            spare: Register::general(13),
            all: RegisterSet::of(&[9, 10, 11, 12, 13].map(Register::general)),
        },
    }
}

fn words(code: &mut Routine<'_>, words: &[u32]) {
    code.encoded(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
}

/// Reads the processor's clock, which all cores share.
pub fn ticks(code: &mut Routine<'_>) {
    match code.plan.architecture {
        Architecture::X86_64 => {
            code.encoded(&[0x0f, 0x31]); // rdtsc
            code.update(RDX, LEFT, 32);
            code.update(RAX, Or, RDX);
        }
        Architecture::Aarch64 => words(code, &[0xd53b_e04c]), // mrs x12, cntvct_el0
    }
}

/// The ticks in about a microsecond: no kernel starts a thread or a process in less.
pub fn longest_pause(code: &mut Routine<'_>, to: Register) {
    match code.plan.architecture {
        Architecture::X86_64 => code.copy(to, LONGEST_PAUSE as i64),
        Architecture::Aarch64 => {
            words(code, &[0xd53b_e000 | u32::from(to.number())]); // mrs to, cntfrq_el0
            code.update(to, RIGHT, 20);
        }
    }
}

/// Reads the thread pointer without following it, since it may be 0.
pub fn thread_pointer(code: &mut Routine<'_>, to: Register) {
    match code.plan.architecture {
        // rdfsbase
        Architecture::X86_64 => code.encoded(&[0xf3, 0x48 | to.number() >> 3, 0x0f, 0xae, 0xc0 | to.number() & 7]),
        Architecture::Aarch64 => code.emit(Operation::ThreadIdentity(to), None),
    }
}

pub fn subtract_word(code: &mut Routine<'_>, from: Register, word: Memory) {
    match code.plan.architecture {
        Architecture::X86_64 => code.update(from, Subtract, word),
        Architecture::Aarch64 => {
            code.copy(X9, word);
            code.update(from, Subtract, X9);
        }
    }
}

/// Stores `new` in the word at `place` if that holds `expected`, in one step.
pub fn compare_exchange(code: &mut Routine<'_>, place: Register, mut expected: Register, new: Register) {
    let old = temporaries(code.plan.architecture).ticks;
    match code.plan.architecture {
        Architecture::X86_64 => code.copy(old, std::mem::replace(&mut expected, old)),
        Architecture::Aarch64 => {}
    }
    code.emit(Operation::CompareExchange { width: Width::W64, old, memory: Memory::at(place, 0), expected, new }, None);
}

/// Adds `value` to the word at `place` in one step, and leaves what was there in `value`.
pub fn fetch_add(code: &mut Routine<'_>, value: Register, place: Register) {
    let (value, place) = (value.number(), place.number());
    match code.plan.architecture {
        Architecture::X86_64 => {
            let (lock, rex) = (0xf0, 0x48 | value >> 3 << 2 | place >> 3);
            // lock xadd [place + 0], value
            code.encoded(&[lock, rex, 0x0f, 0xc1, 0x44 | (value & 7) << 3, 0x20 | place & 7, 0]);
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

/// Calls code that may not start with `endbr64`, as the vDSO's does only in some kernels.
pub fn call_unmarked(code: &mut Routine<'_>, function: Register) {
    let number = function.number();
    match code.plan.architecture {
        Architecture::X86_64 => code.encoded(&[0x3e, 0x40 | number >> 3, 0xff, 0xd0 | number & 7]), // notrack call
        Architecture::Aarch64 => code.emit(Operation::IndirectCall(function.into()), None),
    }
}
