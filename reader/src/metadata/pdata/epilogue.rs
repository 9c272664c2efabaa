//! Epilogues. Unwind codes say nothing of them: the unwinder reads their instructions, and so does this.

use regraft_ir::{Address, Architecture, Cfa, Register, Row, Rule};
use smallvec::SmallVec;

use super::codes::column;

/// The rest of an epilogue, from some instruction on.
pub struct Epilogue {
    /// The instruction releases the frame, so the frame is still whole before it.
    pub releases_frame: bool,
    popped: SmallVec<[u8; 8]>,
}

impl Epilogue {
    /// `leaves` says whether a direct jump to an address is a tail call.
    pub fn at(address: Address, bytes: &[u8], leaves: impl Fn(Address) -> bool) -> Option<Self> {
        let mut rest = match bytes {
            // `add` and `sub`, `lea`, `mov`, and `leave`.
            [0x48, 0x83, 0xc4 | 0xec, _, rest @ ..] | [0x48, 0x81, 0xc4, _, _, _, _, rest @ ..] => rest,
            [0x48 | 0x49, 0x8d, 0x60..=0x63 | 0x65..=0x67, _, rest @ ..] => rest,
            [0x48 | 0x49, 0x8d, 0xa0..=0xa3 | 0xa5..=0xa7, _, _, _, _, rest @ ..] => rest,
            [0x48 | 0x49, 0x8b, 0xe0..=0xe7, rest @ ..] | [0x48, 0x89, 0xec, rest @ ..] | [0xc9, rest @ ..] => rest,
            _ => bytes,
        };
        let mut this = Self { releases_frame: rest.len() != bytes.len(), popped: SmallVec::new() };
        while this.popped.len() <= 16 {
            let jump = |after: &[u8], distance: i64| (address + (bytes.len() - after.len()) as u64).offset(distance);
            let (register, after) = match *rest {
                [opcode @ 0x58..=0x5f, ref after @ ..] => (opcode & 7, after),
                [0x41, opcode @ 0x58..=0x5f, ref after @ ..] => (8 | opcode & 7, after),
                [0xc2 | 0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..] | [0xff, 0x25, ..] => return Some(this),
                // A needless REX.W tells an indirect tail call from a jump through a table.
                [0x48..=0x4f, 0xff, operand, ..] if operand >> 3 & 7 == 4 => return Some(this),
                [0xeb, distance, ref after @ ..] => {
                    return leaves(jump(after, (distance as i8).into())).then_some(this);
                }
                [0xe9, a, b, c, d, ref after @ ..] => {
                    return leaves(jump(after, i32::from_le_bytes([a, b, c, d]).into())).then_some(this);
                }
                _ => break,
            };
            this.popped.push(register);
            rest = after;
        }
        None
    }

    /// The row before the first `pop`.
    pub fn row(&self) -> Row {
        let preserved = regraft_ir::OperatingSystem::Windows.convention(Architecture::X86_64).preserved;
        let mut row = Row::at_entry(Architecture::X86_64);
        row.cfa = Cfa::Offset(column(4), 8 + 8 * self.popped.len() as i32);
        for (&register, slot) in self.popped.iter().rev().zip(2..) {
            if preserved.contains(&Register::general(register)) {
                row.set(column(register), Some(Rule::SavedAt(-8 * slot)));
            }
        }
        row
    }
}
