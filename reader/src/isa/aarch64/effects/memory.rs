//! The effects of loads and stores.

use regraft_ir::{Register, RegisterSet};

use super::Field::{self, A, D, M, N};
use super::{Builder, Registers, STACK_POINTER, Sp, V, Vectors, Word, X};

pub(super) fn effects(word: Word, none: Builder) -> Option<Builder> {
    let based = none.read(Sp(N));
    let is_vector = word.bit(26);
    match word.bits(29, 28) {
        0b00 if is_vector => structures(word, based),
        0b00 => ordered(word, based),
        0b01 if !word.bit(24) => literal(word, none),
        0b01 if word.is(0xfb20_0c00, 0x1900_0400) => Some(copy_or_set(word, none)),
        0b01 if word.is(0xff20_0000, 0xd920_0000) => tags(word, based),
        // `ldapur` and `stlur`.
        0b01 if word.is(0x0420_0c00, 0) => Some(transfer(based, X(D), word.bits(23, 22) != 0)),
        0b01 => None,
        0b10 => pair(word, based),
        _ => single(word, based),
    }
}

fn transfer(addressed: Builder, registers: impl Registers, is_load: bool) -> Builder {
    if is_load { addressed.load().overwrite(registers) } else { addressed.store().read(registers) }
}

fn write_back(based: Builder) -> Builder {
    based.overwrite(Sp(N))
}

fn literal(word: Word, none: Builder) -> Option<Builder> {
    match (word.bit(26), word.bits(31, 30)) {
        // `prfm`.
        (false, 0b11) => Some(none),
        (false, _) => Some(none.load().overwrite(X(D))),
        (true, 0b11) => None,
        (true, _) => Some(none.load().overwrite(V(D))),
    }
}

fn pair(word: Word, based: Builder) -> Option<Builder> {
    let registers = if word.bit(26) { V(D).of(word) | V(A).of(word) } else { X(D).of(word) | X(A).of(word) };
    (word.bits(31, 30) != 0b11).then(|| transfer(based.when(word.bit(23), write_back), registers, word.bit(22)))
}

fn single(word: Word, based: Builder) -> Option<Builder> {
    let addressed = match (word.bit(24), word.bit(21), word.bits(11, 10)) {
        (true, ..) | (false, false, 0b00 | 0b10) => based,
        (false, false, _) => write_back(based),
        (false, true, 0b10) => based.read(X(M)),
        (false, true, _) if word.bit(26) => return None,
        (false, true, 0b00) => return atomic(word, based),
        // `ldraa` and `ldrab`.
        (false, true, _) => {
            return (word.bits(31, 30) == 0b11).then(|| based.when(word.bit(11), write_back).load().overwrite(X(D)));
        }
    };
    Some(match (word.bit(26), word.bits(31, 30), word.bits(23, 22)) {
        (true, ..) => transfer(addressed, V(D), word.bit(22)),
        // `prfm`.
        (false, 0b11, 0b10) => addressed,
        (false, 0b10 | 0b11, 0b11) => return None,
        (false, _, opcode) => transfer(addressed, X(D), opcode != 0),
    })
}

fn atomic(word: Word, based: Builder) -> Option<Builder> {
    match word.bits(15, 12) {
        // `ldadd` and its kin, and `swp`.
        0..=8 => Some(based.read(X(M)).load().store().overwrite(X(D))),
        // `ldapr`.
        12 => Some(based.load().overwrite(X(D))),
        _ => None,
    }
}

fn ordered(word: Word, based: Builder) -> Option<Builder> {
    let is_load = word.bit(22);
    let exclusive = |registers| {
        let access = transfer(based, registers, is_load).overwrite(Register::MONITOR);
        access.when(!is_load, |it| it.read(Register::MONITOR).overwrite(X(M)))
    };
    let two = |field: Field| {
        let second = RegisterSet::from(Register::general(word.number(field) | 1)) - STACK_POINTER;
        X(field).of(word) | second
    };
    Some(match (word.bits(24, 23), word.bit(21)) {
        (0b00, false) => exclusive(X(D).of(word)),
        (0b00, true) if word.bit(31) => exclusive(X(D).of(word) | X(A).of(word)),
        // `casp`; `ldar` and `stlr`; `cas`.
        (0b00, true) => based.update(two(M)).read(two(D)).load().store(),
        (0b01, false) => transfer(based, X(D), is_load),
        (0b01, true) => based.update(X(M)).read(X(D)).load().store(),
        _ => return None,
    })
}

/// `ld1` to `ld4` and `st1` to `st4`.
fn structures(word: Word, based: Builder) -> Option<Builder> {
    if word.bit(31) {
        return None;
    }
    let addressed = based.when(word.bit(23), |it| write_back(it).read(X(M)));
    let (registers, is_load) = (Vectors(D, word.structure_registers()?), word.bit(22));
    let is_one_lane = word.bit(24) && word.bits(15, 14) != 0b11;
    let merges = is_load && is_one_lane;
    Some(if merges { addressed.load().update(registers) } else { transfer(addressed, registers, is_load) })
}

/// `cpy` and `set`. Each is a run of three instructions, whose first tells the others through the flags how it works.
fn copy_or_set(word: Word, none: Builder) -> Builder {
    let moved = none.update(X(D)).update(X(N)).overwrite(Register::MONITOR).store();
    let (moved, stage) = match word.bits(23, 22) {
        0b11 => (moved.read(X(M)), word.bits(15, 14)),
        stage => (moved.update(X(M)).load(), stage),
    };
    if stage == 0 { moved.set_flags() } else { moved.update(RegisterSet::FLAGS).read(Register::MONITOR) }
}

fn tags(word: Word, based: Builder) -> Option<Builder> {
    match (word.bits(23, 22), word.bits(11, 10)) {
        // `ldg`; the privileged accesses to many tags; `stg` and its kin.
        (0b01, 0b00) => Some(based.load().update(X(D))),
        (_, 0b00) => None,
        _ => Some(based.read(Sp(D)).store().when(word.bit(10), write_back)),
    }
}
