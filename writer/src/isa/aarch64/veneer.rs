//! The two halves of a veneer. The head saves x16 on the stack and jumps through it, since `bti c` accepts that. The
//! tail restores it.

use regraft_ir::Address;

use super::words::{ADD_IMMEDIATE, ADRP, BR, BTI_C, POP, PUSH, WIDE, bytes, fields};
use super::{branch, field};
use crate::isa::Veneers;

const CARRIER: u32 = 16;

pub const VENEERS: Veneers =
    Veneers { reach: (128 << 20) - 4, branch: field::BRANCH, head_size: 16, head, tail_size: 12, tail };

fn head(at: Address, tail: Address) -> Option<Vec<u8>> {
    let page = field::filled(ADRP | CARRIER, field::PAGE, at + 4, tail)?;
    let rest = field::filled(WIDE | ADD_IMMEDIATE | fields(CARRIER, CARRIER, 0), field::OFFSET, at + 8, tail)?;
    Some(bytes(&[PUSH | CARRIER, page, rest, BR | CARRIER << 5]))
}

fn tail(at: Address, to: Address) -> Option<Vec<u8>> {
    Some(bytes(&[BTI_C, POP | CARRIER, branch::word(branch::JUMP, to.relative_to(at + 8))?]))
}
