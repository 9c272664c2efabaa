//! The effects of floating point and Advanced SIMD. The control and status registers are part of `OTHER`.

use regraft_ir::{Register, RegisterSet};

use super::Field::{A, D, M, N};
use super::{Builder, ConditionAt, V, Vectors, Word, X};

pub(super) fn effects(word: Word, none: Builder) -> Option<Builder> {
    if word.is(0x5000_0000, 0x1000_0000) { floating_point(word, none) } else { advanced(word, none) }
}

fn floating_point(word: Word, none: Builder) -> Option<Builder> {
    let rounds = none.update(Register::OTHER);
    if word.bit(29) {
        return None;
    }
    if !word.bit(24) && (!word.bit(21) || word.bits(15, 10) == 0) {
        return conversion(word, none);
    }
    Some(match word.bits(15, 10).trailing_zeros() {
        _ if word.bit(31) => return None,
        // `fmadd` and its kin.
        _ if word.bit(24) => rounds.read(V(N)).read(V(M)).read(V(A)).overwrite(V(D)),
        // `fcsel`, `fccmp`, two sources, `fmov` of a constant, `fcmp` and one source, in that order.
        0 if word.bit(11) => none.read(ConditionAt(12)).read(V(N)).read(V(M)).overwrite(V(D)),
        0 => rounds.read(ConditionAt(12)).read(V(N)).read(V(M)).set_flags(),
        1 => rounds.read(V(N)).read(V(M)).overwrite(V(D)),
        2 => none.overwrite(V(D)),
        3 => rounds.read(V(N)).when(!word.bit(3), |it| it.read(V(M))).set_flags(),
        4 => rounds.read(V(N)).overwrite(V(D)),
        _ => return None,
    })
}

/// Between a general register and a vector register.
fn conversion(word: Word, none: Builder) -> Option<Builder> {
    let to_general = none.read(V(N)).overwrite(X(D));
    let to_vector = none.read(X(N)).overwrite(V(D));
    let is_upper_half = word.bits(23, 22) == 0b10;
    Some(match (word.bit(21), word.bits(20, 19), word.bits(18, 16)) {
        // `fcvtzs` and its kin, then `scvtf` and `ucvtf`.
        (true, _, 0 | 1) | (true, 0b00, 4 | 5) | (false, 0b11, 0 | 1) => to_general.update(Register::OTHER),
        (_, 0b00, 2 | 3) => to_vector.update(Register::OTHER),
        // `fmov`.
        (true, 0b00, 6) => to_general,
        (true, 0b00, 7) => to_vector,
        (true, 0b01, 6) if is_upper_half => to_general,
        (true, 0b01, 7) if is_upper_half => none.read(X(N)).update(V(D)),
        // `fjcvtzs`.
        (true, 0b11, 6) if word.bits(31, 22) == 0x79 => to_general.update(Register::OTHER).set_flags(),
        _ => return None,
    })
}

fn advanced(word: Word, none: Builder) -> Option<Builder> {
    if word.is(0x9fe0_8400, 0x0e00_0400) {
        return copy(word, none);
    }
    if word.is(0x9ff8_0400, 0x0f00_0400) {
        // `orr` and `bic` with a constant, among the moves of one.
        let merges = word.bit(12) && word.bits(15, 14) != 0b11;
        return Some(if merges { none.update(V(D)) } else { none.overwrite(V(D)) });
    }
    // The rest use no general register and no flag. Many accumulate or fill half a register, so none overwrites.
    let any = none.update(V(D)).read(V(N)).read(V(M)).update(Register::OTHER);
    Some(match word.bits(31, 24) {
        // Cryptography, some of it with three sources.
        0xce => any.read(V(A)),
        0x80.. => return None,
        // Table look-ups.
        0x0e | 0x4e if word.is(0x0020_8c00, 0) => any.read(Vectors(N, word.bits(14, 13).max(word.bits(22, 22)) + 1)),
        // By element, where a lane's number may take the top bits of the register's.
        _ if word.bit(24) && !word.bit(10) => {
            any.read(RegisterSet::of(&[7, 15].map(|mask| Register::vector(word.number(M) & mask))))
        }
        _ => any,
    })
}

fn copy(word: Word, none: Builder) -> Option<Builder> {
    Some(match (word.bit(29), word.bits(14, 11)) {
        // `ins` from a lane and from a general register; `dup` likewise; `smov` and `umov`.
        (true, _) => none.read(V(N)).update(V(D)),
        (false, 3) => none.read(X(N)).update(V(D)),
        (false, 0) => none.read(V(N)).overwrite(V(D)),
        (false, 1) => none.read(X(N)).overwrite(V(D)),
        (false, 5 | 7) => none.read(V(N)).overwrite(X(D)),
        _ => return None,
    })
}
