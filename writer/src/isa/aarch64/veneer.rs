//! The two halves of a veneer. The head saves x16 on the stack and jumps through it, since `bti c` accepts that. The
//! tail restores it.

use regraft_ir::Address;

use super::words::{ADD_IMMEDIATE, ADRP, BR, BTI_C, POP, PUSH, WIDE, fields};
use super::{Aarch64, branch, field};
use crate::isa::{FieldKind, JumpBytes, Veneers};

const CARRIER: u32 = 16;

fn bytes<const N: usize>(words: [u32; N]) -> JumpBytes {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

impl Veneers for Aarch64 {
    fn reach(&self) -> u64 {
        self.reach
    }

    fn is_branch(&self, kind: FieldKind) -> bool {
        kind == field::BRANCH
    }

    fn head_size(&self) -> u64 {
        16
    }

    fn head(&self, at: Address, tail: Address) -> Option<JumpBytes> {
        let page = field::filled(ADRP | CARRIER, field::PAGE, at + 4, tail)?;
        let rest = field::filled(WIDE | ADD_IMMEDIATE | fields(CARRIER, CARRIER, 0), field::OFFSET, at + 8, tail)?;
        Some(bytes([PUSH | CARRIER, page, rest, BR | CARRIER << 5]))
    }

    fn tail_size(&self) -> u64 {
        12
    }

    fn tail(&self, at: Address, to: Address) -> Option<JumpBytes> {
        Some(bytes([BTI_C, POP | CARRIER, branch::word(branch::JUMP, to.relative_to(at + 8))?]))
    }
}
