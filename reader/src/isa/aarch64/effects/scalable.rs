//! The effects of SVE and SME. Any of them may touch any vector or predicate, but general registers and flags are
//! told apart, since probes need dead ones.

use regraft_ir::{Register, RegisterSet};

use super::Field::{D, M, N};
use super::{Builder, Sp, Word, X};

/// `OTHER` has the vector length, the first-fault register and the matrix.
const STATE: RegisterSet = RegisterSet::VECTORS.union(RegisterSet::MASKS).union(RegisterSet::of(&[Register::OTHER]));

/// The four registers from `first`, one of which chooses a slice of the matrix or a lane.
fn selectors(first: u8) -> RegisterSet {
    RegisterSet::of(&[0, 1, 2, 3].map(|index| Register::general(first + index)))
}

pub(super) fn vector(word: Word, none: Builder) -> Builder {
    let any = none.update(STATE);
    match word.bits(31, 24) {
        0x04 if word.bit(21) => count(word, any),
        0x05 => permute(word, any),
        // Integer comparisons, then `match` and `nmatch`.
        0x24 => any.set_flags(),
        0x45 if word.is(0x0020_e000, 0x0020_8000) => any.set_flags(),
        0x25 if word.bit(21) => predicate_with_scalar(word, any),
        0x25 => any.when(predicate_sets_flags(word), Builder::set_flags),
        0x80.. => access(word, any),
        _ => any,
    }
}

fn count(word: Word, any: Builder) -> Builder {
    match word.bits(15, 12) {
        // `index`.
        0b0100 => any.when(word.bit(10), |it| it.read(X(N))).when(word.bit(11), |it| it.read(X(M))),
        // `rdvl`, then `addvl` and `addpl`.
        0b0101 if word.bit(23) => any.overwrite(X(D)),
        0b0101 => any.read(Sp(M)).overwrite(Sp(D)),
        // `cntb` and its kin, then `incb` and its kin.
        0b1110 if !word.bit(20) => any.overwrite(X(D)),
        0b1110 | 0b1111 => any.update(X(D)),
        _ => any,
    }
}

fn permute(word: Word, any: Builder) -> Builder {
    match (word.bits(21, 16), word.bits(15, 10)) {
        // `dup`, `cpy`, `insr`, `lasta` and `lastb`, `clasta` and `clastb`.
        (0x20, 0x0e) | (0x28, 0x28..=0x2f) => any.read(Sp(N)),
        (0x24, 0x0e) => any.read(X(N)),
        (0x20 | 0x21, 0x28..=0x2f) => any.overwrite(X(D)),
        (0x30 | 0x31, 0x28..=0x2f) => any.update(X(D)),
        _ => any,
    }
}

fn predicate_sets_flags(word: Word) -> bool {
    match word.bits(15, 14) {
        // Comparisons with a constant.
        0b00 | 0b10 => true,
        // `ptrue` and `ptrues`, then `pnext`.
        _ if word.is(0x003e_fc00, 0x0018_e000) => word.bit(16),
        _ if word.is(0x003f_fe00, 0x0019_c400) => true,
        // Logic, breaks, `ptest`, `pfirst` and `rdffr`.
        _ => word.bit(22),
    }
}

fn predicate_with_scalar(word: Word, any: Builder) -> Builder {
    let compares = any.read(X(N)).read(X(M));
    match word.bits(15, 12) {
        // `ctermeq` and `ctermne`.
        0b0010 => compares.read(Register::CARRY).overwrite(Register::SIGN).overwrite(Register::OVERFLOW),
        // `whilelo` and its kin.
        0b0000..=0b0011 => compares.set_flags(),
        // `psel`; `pext` and `ptrue` of a counter; `whilelo` and its kin for a counter or a pair.
        0b0100..=0b0111 if !word.bit(4) => any.read(Register::general(12 + word.bits(17, 16) as u8)),
        0b0111 => any,
        0b0100..=0b0110 => compares.set_flags(),
        // `cntp`, then `incp` and its kin.
        0b1000..=0b1011 if word.bits(20, 19) == 0b00 => any.overwrite(X(D)),
        0b1000 if word.bit(11) => any.update(X(D)),
        _ => any,
    }
}

/// Gathers and scatters may have a vector for a base or an index, and are taken to read both general registers.
fn access(word: Word, any: Builder) -> Builder {
    let has_no_index = match word.bits(31, 29) {
        // `ldr`, and the loads that broadcast.
        0b100 => word.is(0x01c0_a000, 0x0180_0000) || word.is(0x0040_8000, 0x0040_8000),
        0b101 => matches!(word.bits(15, 13), 0b001 | 0b101 | 0b111),
        // `str`, and the contiguous stores.
        0b111 => word.is(0x01c0_e000, 0x0180_4000) || word.bits(15, 13) == 0b111,
        _ => false,
    };
    let addressed = any.read(Sp(N)).when(!has_no_index, |it| it.read(X(M)));
    if word.bits(31, 29) == 0b111 { addressed.store() } else { addressed.load() }
}

pub(super) fn matrix(word: Word, none: Builder) -> Builder {
    let any = none.update(STATE);
    let accesses = any.read(Sp(N)).read(X(M)).load().store();
    match word.bits(30, 29) {
        // Loads and stores of several vectors, then outer products.
        0b01 if !word.bit(23) => accesses,
        0b00 | 0b01 => any,
        // `movt`, to or from a general register.
        0b10 if word.is(0xfffd_8000, 0xc04c_0000) => any.update(X(D)),
        0b10 => any.read(selectors(8)).read(selectors(12)),
        _ => accesses.read(selectors(12)),
    }
}
