//! The ways of writing an address into an instruction.

use regraft_ir::{Address, Target};

use super::branch;
use super::words::{ADD_IMMEDIATE, ADRP, NOP, WIDE, fields};
use crate::assembler::Assembler;
use crate::isa::{BranchForm, FieldKind};

/// The distance in `b` and `bl`.
pub const BRANCH: FieldKind = FieldKind(0);
/// The distance in pages, in `adrp`.
pub const PAGE: FieldKind = FieldKind(1);
/// The place in a page, for `add`.
pub const OFFSET: FieldKind = FieldKind(2);
/// The place in a page, for a 64-bit load.
pub const SCALED_OFFSET: FieldKind = FieldKind(3);

/// Appends an instruction whose field is still zero.
#[inline]
pub fn put(code: &mut Assembler, word: u32, kind: FieldKind, target: Target) {
    code.word(word);
    code.field(4, kind, target);
    if kind == PAGE && code.avoids_risky_sequences {
        code.word(NOP);
    }
}

#[inline]
pub fn put_address(code: &mut Assembler, to: u32, target: Target) {
    put(code, ADRP | to, PAGE, target);
    put(code, WIDE | ADD_IMMEDIATE | fields(to, to, 0), OFFSET, target);
}

#[inline]
pub fn filled(word: u32, kind: FieldKind, place: Address, value: Address) -> Option<u32> {
    let offset = value.0 as u32 & 0xfff;
    match kind {
        BRANCH => branch::word(BranchForm(word), value.relative_to(place)),
        PAGE => {
            let pages = Address(value.0 & !0xfff).relative_to(Address(place.0 & !0xfff)) >> 12;
            let bits = pages as u32 & 0x1f_ffff;
            (-1 << 20..1 << 20).contains(&pages).then_some(word | (bits & 3) << 29 | bits >> 2 << 5)
        }
        OFFSET => Some(word | offset << 10),
        _ => offset.is_multiple_of(8).then_some(word | offset << 7),
    }
}
