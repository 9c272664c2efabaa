//! The effects of branches, exceptions and system instructions.

use regraft_ir::{Operation, Register, RegisterSet};

use super::Field::{D, N};
use super::{Builder, ConditionAt, Sp, Word, X};
use crate::isa::aarch64::word::{LINK, STACK_POINTER, SystemRegister};

const NZCV: RegisterSet = RegisterSet::of(&[Register::SIGN, Register::ZERO, Register::CARRY, Register::OVERFLOW]);
/// What a change of streaming mode clears.
const STREAMING: RegisterSet = RegisterSet::VECTORS.union(RegisterSet::MASKS);

pub(super) fn effects(word: Word, none: Builder) -> Option<Builder> {
    Some(match word.bits(31, 24) {
        // `b`, `bl` and `b.cond`; then `cbz`, `tbz` and their opposites.
        0x14..=0x17 => none,
        0x94..=0x97 => none.overwrite(LINK),
        0x54 => none.read(ConditionAt(0)),
        0x34..=0x37 | 0xb4..=0xb7 => none.read(X(D)),
        0xd4 => match word.0 & 0xffe0_001f {
            0xd400_0001 => none.like(&Operation::SystemCall),
            0xd420_0000 | 0xd440_0000 => none.like(&Operation::Trap),
            _ => return None,
        },
        0xd5 if word.bits(23, 22) == 0 => system(word, none)?,
        0xd6 | 0xd7 => through_register(word, none)?,
        _ => return None,
    })
}

fn through_register(word: Word, none: Builder) -> Option<Builder> {
    let transfer = none.read(X(N)).when(word.bit(21), |it| it.overwrite(LINK));
    Some(match word.bits(24, 21) {
        // `retaa` and `retab`.
        0b0010 if word.bit(11) => word.is(0x3ff, 0x3ff).then(|| none.read(LINK).read(STACK_POINTER))?,
        0b0000..=0b0010 => transfer,
        // Authenticated with a modifier.
        0b1000 | 0b1001 => transfer.read(Sp(D)),
        _ => return None,
    })
}

fn system(word: Word, none: Builder) -> Option<Builder> {
    if word.bit(20) {
        return Some(if word.bit(21) { read_register(word, none) } else { write_register(word, none) });
    }
    Some(match word.0 {
        _ if word.is(0xffff_f01f, 0xd503_201f) => hint(word.bits(11, 5), none)?,
        // `clrex`, then barriers: no access may cross them.
        _ if word.is(0xffff_f0ff, 0xd503_305f) => none.overwrite(Register::MONITOR).load().store(),
        _ if word.is(0xffff_f01f, 0xd503_301f) && !matches!(word.bits(7, 5), 0 | 3) => none.load().store(),
        // `wfet` and `wfit`.
        _ if word.is(0xffff_ffc0, 0xd503_1000) => none.read(X(D)),
        // `cfinv`, then `xaflag` and `axflag`.
        0xd500_401f => none.update(Register::CARRY),
        0xd500_403f | 0xd500_405f => none.update(NZCV),
        // `smstart` and `smstop`, then the other fields of the processor's state that a program may set.
        _ if word.is(0xffff_f0ff, 0xd503_407f) => none.update(Register::OTHER).write(STREAMING),
        _ if word.is(0xffff_f01f, 0xd503_401f) => none.update(Register::OTHER),
        // Cache maintenance, such as `dc zva`.
        _ if word.is(0xffff_f000, 0xd50b_7000) => none.read(X(D)).update(Register::OTHER).load().store(),
        _ => return None,
    })
}

fn read_register(word: Word, none: Builder) -> Builder {
    if word.names(SystemRegister::Flags) {
        return none.read(NZCV).overwrite(X(D));
    }
    let is_random = word.names(SystemRegister::Random) || word.names(SystemRegister::ReseededRandom);
    none.read(Register::OTHER).overwrite(X(D)).when(is_random, Builder::set_flags)
}

fn write_register(word: Word, none: Builder) -> Builder {
    if word.names(SystemRegister::Flags) {
        return none.read(X(D)).set_flags();
    }
    none.read(X(D)).write(Register::OTHER).when(word.names(SystemRegister::Streaming), |it| it.write(STREAMING))
}

/// A processor that lacks a hint's feature does nothing, so no hint overwrites.
fn hint(number: u32, none: Builder) -> Option<Builder> {
    let [x16, x17] = [16, 17].map(Register::general);
    Some(match number {
        // `nop`, waits and events, barriers to speculation and tracing, and `bti`.
        0..=6 | 16..=20 | 22 | 32 | 34 | 36 | 38 => none,
        // `xpaclri`, `paciaz` and its kin; `paciasp` and its kin; `pacia1716` and its kin.
        7 | 24 | 26 | 28 | 30 => none.update(LINK),
        25 | 27 | 29 | 31 => none.update(LINK).read(STACK_POINTER),
        8 | 10 | 12 | 14 => none.update(x17).read(x16),
        // `chkfeat`.
        40 => none.update(x16),
        _ => return None,
    })
}
