//! Copying lifted instructions that refer to something.
//!
//! The original image never moves, so an `adrp` keeps its page, and whatever adds the rest needs no change.

use regraft_ir::{Register, RegisterSet, Target};

use super::words::{ADRP, NOP, ZERO, fields};
use super::{field, scratch};
use crate::assembler::Assembler;
use crate::error::{Encoded, Unencodable};
use crate::isa::LiveAfter;

const PREFETCH: u32 = 0xf980_0000;

pub fn operand(code: &mut Assembler, word: u32, target: Target, live: LiveAfter<'_>) -> Encoded {
    let to = word & 31;
    // The same load from the address in a register.
    let load = match word >> 24 {
        0x90 | 0xb0 | 0xd0 | 0xf0 => {
            field::put(code, ADRP | to, field::PAGE, target);
            return Ok(());
        }
        0x10 | 0x30 | 0x50 | 0x70 => {
            if to == ZERO {
                code.word(NOP)
            } else {
                field::put_address(code, to, target)
            }
            return Ok(());
        }
        0x18 => 0xb940_0000,
        0x58 => 0xf940_0000,
        0x98 => 0xb980_0000,
        0xd8 => PREFETCH,
        0x1c => 0xbd40_0000,
        0x5c => 0xfd40_0000,
        0x9c => 0x3dc0_0000,
        _ => return Err(Unencodable::Bytes(word.to_le_bytes().to_vec())),
    };
    let load_through = |code: &mut Assembler, base: u32| {
        field::put_address(code, base, target);
        code.word(load | fields(to, base, 0));
    };
    if word & 1 << 26 == 0 && load != PREFETCH && to != ZERO {
        load_through(code, to);
        return Ok(());
    }
    let live = live();
    if live.contains(Register::MONITOR) && scratch::dead(live).next().is_none() {
        return Err(Unencodable::InsideExclusivePair);
    }
    scratch::borrow(code, live, RegisterSet::NONE, |code, [base], _| load_through(code, base.number().into()));
    Ok(())
}
