//! Direct transfers. A form is the opcode of the short encoding, or of the only one.

use regraft_ir::{Condition, Register, Target, Test, Width};

use super::{X86, relative};
use crate::assembler::Assembler;
use crate::isa::{BranchForm, Branches};

pub const JUMP: BranchForm = BranchForm(0xeb);
pub const CALL: BranchForm = BranchForm(0xe8);
const BEGIN_TRANSACTION: BranchForm = BranchForm(0xc7);
const JRCXZ: u32 = 0xe3;
/// Marks a `loop` or `jrcxz` that counts in `ecx`.
const NARROW_COUNT: u32 = 0x100;
const ADDRESS_SIZE_PREFIX: u8 = 0x67;

/// A condition's number in `jcc`, `setcc` and `cmovcc`.
pub fn condition_number(condition: Condition) -> u8 {
    use Condition::*;
    // Each is followed by its negation.
    let even = [Overflow, Below, Equal, BelowOrEqual, Negative, EvenParity, Less, LessOrEqual];
    even.into_iter().flat_map(|it| [it, it.negated()]).take_while(|&it| it != condition).count() as u8
}

impl Branches for X86 {
    fn branch_form(&self, test: Test) -> Option<BranchForm> {
        match test {
            Test::Flags(condition) => Some(BranchForm(0x70 | u32::from(condition_number(condition)))),
            Test::Zero { register, width: Width::W64, is_zero: true } if register == Register::general(1) => {
                Some(BranchForm(JRCXZ))
            }
            Test::Zero { .. } | Test::Bit { .. } => None,
        }
    }

    /// Other prefixes are hints, and are dropped.
    fn lifted_branch_form(&self, bytes: &[u8]) -> Option<BranchForm> {
        let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
        let (prefixes, rest) = bytes.split_at(bytes.iter().position(|byte| !is_prefix(byte))?);
        Some(match *rest {
            [opcode @ 0x70..=0x7f, ..] => BranchForm(opcode.into()),
            [0x0f, opcode @ 0x80..=0x8f, ..] => BranchForm((opcode - 0x10).into()),
            [opcode @ 0xe0..=0xe3, ..] if prefixes.contains(&ADDRESS_SIZE_PREFIX) => {
                BranchForm(NARROW_COUNT | u32::from(opcode))
            }
            [opcode @ 0xe0..=0xe3, ..] => BranchForm(opcode.into()),
            [0xc7, 0xf8, ..] => BEGIN_TRANSACTION,
            _ => return None,
        })
    }

    fn inverted(&self, form: BranchForm) -> Option<BranchForm> {
        matches!(form.0, 0x70..=0x7f).then_some(BranchForm(form.0 ^ 1))
    }

    fn branch_size(&self, form: BranchForm, distance: i64) -> u8 {
        let (short, long) = match form {
            CALL => return 5,
            BEGIN_TRANSACTION => return 6,
            JUMP => (2, 5),
            BranchForm(0x70..=0x7f) => (2, 6),
            BranchForm(NARROW_COUNT..) => (3, 10),
            BranchForm(_) => (2, 9),
        };
        if i8::try_from(distance - i64::from(short)).is_ok() { short } else { long }
    }

    /// Every long encoding ends in a 32-bit displacement.
    fn write_branch(&self, bytes: &mut Vec<u8>, form: BranchForm, size: u8, distance: i64) {
        let (opcode, displacement) = (form.0 as u8, distance - i64::from(size));
        if form.0 & NARROW_COUNT != 0 {
            bytes.push(ADDRESS_SIZE_PREFIX);
        }
        match form {
            _ if size <= 3 => return bytes.extend([opcode, displacement as u8]),
            CALL => bytes.push(opcode),
            JUMP => bytes.push(0xe9),
            BEGIN_TRANSACTION => bytes.extend([opcode, 0xf8]),
            BranchForm(0x70..=0x7f) => bytes.extend([0x0f, opcode + 0x10]),
            // There is no long form, so it branches to a long jump, which the other way skips.
            BranchForm(_) => bytes.extend([opcode, 2, 0xeb, 5, 0xe9]),
        }
        bytes.extend((displacement as i32).to_le_bytes());
    }

    fn far_branch(&self, code: &mut Assembler, form: BranchForm, to: Target) {
        self.write_branch(&mut code.bytes, form, self.branch_size(form, i32::MAX.into()), 0);
        code.field(4, relative(0), to);
    }
}
