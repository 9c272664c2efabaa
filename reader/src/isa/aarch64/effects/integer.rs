//! The effects of data processing in general registers.

use regraft_ir::{Register, RegisterSet};

use super::Field::{A, D, M, N};
use super::{Builder, ConditionAt, Sp, Word, X};

pub(super) fn with_immediate(word: Word, none: Builder) -> Option<Builder> {
    Some(match (word.bits(25, 23), word.bits(30, 29)) {
        // `adr` and `adrp`.
        (0b000 | 0b001, _) => none.overwrite(X(D)),
        // `add` and `sub`.
        (0b010, _) => flags_or_stack(none.read(Sp(N)), word.bit(29)),
        // Minimum and maximum, then `addg` and `subg`.
        (0b011, 0b00) if word.bit(22) => none.read(X(N)).overwrite(X(D)),
        (0b011, 0b00 | 0b10) if !word.bit(22) => none.read(Sp(N)).overwrite(Sp(D)),
        // The remaining groups reach the upper half only in their 64-bit forms.
        _ if !word.bit(31) && word.bit(22) => return None,
        // Logic, where a mask of all ones is reserved.
        (0b100, _) if (word.bits(22, 22) << 6 | word.bits(15, 10) ^ 0x3f).count_ones() < 2 => return None,
        (0b100, opcode) => flags_or_stack(none.read(X(N)), opcode == 0b11),
        // `movn` and `movz`, then `movk`.
        (0b101, 0b00 | 0b10) => none.overwrite(X(D)),
        (0b101, 0b11) => none.update(X(D)),
        // `sbfm` and `ubfm`, then `bfm`.
        (0b110, 0b00 | 0b10) => none.read(X(N)).overwrite(X(D)),
        (0b110, 0b01) => none.read(X(N)).update(X(D)),
        // `extr`.
        (0b111, 0b00) => none.read(X(N)).read(X(M)).overwrite(X(D)),
        _ => return None,
    })
}

/// The destination can be the stack pointer only in the forms that leave the flags.
fn flags_or_stack(sources: Builder, sets_flags: bool) -> Builder {
    if sets_flags { sources.overwrite(X(D)).set_flags() } else { sources.overwrite(Sp(D)) }
}

pub(super) fn with_registers(word: Word, none: Builder) -> Option<Builder> {
    let binary = none.read(X(N)).read(X(M)).overwrite(X(D));
    Some(match (word.bit(28), word.bits(24, 21)) {
        // Extended `add` and `sub`, which shift by four at most.
        (false, 0b1001) if word.bits(12, 10) <= 4 => flags_or_stack(none.read(Sp(N)).read(X(M)), word.bit(29)),
        // Logic, then `add` and `sub`, all shifted by less than their width.
        (false, _) if !word.bit(31) && word.bit(15) => return None,
        (false, 0b0000..=0b0111) => binary.when(word.bits(30, 29) == 0b11, Builder::set_flags),
        (false, _) if !word.bit(21) => binary.when(word.bit(29), Builder::set_flags),
        // `adc` and `sbc`.
        (true, 0b0000) if word.bits(15, 10) == 0 => binary.read(Register::CARRY).when(word.bit(29), Builder::set_flags),
        (true, 0b0000) => into_flags(word, none)?,
        // `ccmp` and `ccmn`.
        (true, 0b0010) => none.read(ConditionAt(12)).read(X(N)).when(!word.bit(11), |it| it.read(X(M))).set_flags(),
        // `csel` and its kin.
        (true, 0b0100) => binary.read(ConditionAt(12)),
        (true, 0b0110) if word.bit(30) => one_source(word, none)?,
        (true, 0b0110) => two_sources(word, none)?,
        // `smulh` and `umulh`, then the multiplications that add.
        (true, 0b1010 | 0b1110) => binary,
        (true, 0b1000 | 0b1001 | 0b1011 | 0b1101) => binary.read(X(A)),
        _ => return None,
    })
}

/// `rmif`, `setf8` and `setf16`, which leave some flags as they were.
fn into_flags(word: Word, none: Builder) -> Option<Builder> {
    let chosen = if word.is(0xffe0_7c10, 0xba00_0400) {
        word.bits(3, 0)
    } else {
        word.is(0xffff_bc1f, 0x3a00_080d).then_some(0b1101)?
    };
    let flags = [Register::OVERFLOW, Register::CARRY, Register::ZERO, Register::SIGN];
    let flags = (0..4).filter(|bit| chosen >> bit & 1 != 0).fold(RegisterSet::NONE, |set, bit| set | flags[bit]);
    Some(none.read(X(N)).overwrite(flags))
}

fn one_source(word: Word, none: Builder) -> Option<Builder> {
    Some(match (word.bits(20, 16), word.bits(15, 10)) {
        // Reversals, counts of bits, and `abs`.
        (0, 0..=8) => none.read(X(N)).overwrite(X(D)),
        // Pointer authentication, with a modifier and without.
        (1, 0..=7) => none.read(Sp(N)).update(X(D)),
        (1, 8..=17) => none.update(X(D)),
        _ => return None,
    })
}

fn two_sources(word: Word, none: Builder) -> Option<Builder> {
    Some(match word.bits(15, 10) {
        // Divisions, shifts, checksums, minimum and maximum.
        2 | 3 | 8..=11 | 16..=27 => none.read(X(N)).read(X(M)).overwrite(X(D)),
        // `subp`, `irg`, `gmi` and `pacga`, in that order.
        0 => none.read(Sp(N)).read(Sp(M)).overwrite(X(D)).when(word.bit(29), Builder::set_flags),
        4 => none.read(Sp(N)).read(X(M)).overwrite(Sp(D)),
        5 => none.read(Sp(N)).read(X(M)).overwrite(X(D)),
        12 => none.read(X(N)).read(Sp(M)).overwrite(X(D)),
        _ => return None,
    })
}
