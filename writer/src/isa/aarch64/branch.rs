//! Direct transfers, emulated calls and veneers. A form is the instruction with a distance of zero.

use regraft_ir::{Address, Target, Test};

use super::words::{ADD_IMMEDIATE, ADRP, BR, BTI_C, POP, PUSH, WIDE, bytes, fields};
use super::{Aarch64, field, first_word, words};
use crate::assembler::Assembler;
use crate::isa::{BranchForm, Branches, CallEmulation, Veneers};

pub const JUMP: BranchForm = BranchForm(0x1400_0000);
pub const CALL: BranchForm = BranchForm(0x9400_0000);
const ON_FLAGS: u32 = 0x5400_0000;
const ON_ZERO: u32 = 0x3400_0000;
const ON_BIT: u32 = 0x3600_0000;
/// Turns `cbz` into `cbnz`, and `tbz` into `tbnz`.
const UNLESS: u32 = 1 << 24;

/// Where the distance starts, and how many bits it has.
#[inline]
fn distance_field(form: BranchForm) -> (u32, u32) {
    match form {
        JUMP | CALL => (0, 26),
        BranchForm(word) if word & 0x7e00_0000 == ON_BIT => (5, 14),
        BranchForm(_) => (5, 19),
    }
}

/// The single instruction, if it reaches.
#[inline]
pub fn word(form: BranchForm, distance: i64) -> Option<u32> {
    let (lowest, bits) = distance_field(form);
    let reaches = distance % 4 == 0 && (-(2 << bits)..2 << bits).contains(&distance);
    reaches.then_some(form.0 | ((distance >> 2) as u32 & ((1 << bits) - 1)) << lowest)
}

impl Branches for Aarch64 {
    fn branch_form(&self, test: Test) -> Option<BranchForm> {
        Some(BranchForm(match test {
            Test::Flags(condition) => ON_FLAGS | words::condition(condition)?,
            Test::Zero { register, width, is_zero } => {
                ON_ZERO | words::size(width)? | if is_zero { 0 } else { UNLESS } | words::or_zero(register)?
            }
            Test::Bit { register, bit: bit @ ..64, is_set } => {
                let bit = u32::from(bit);
                ON_BIT | bit >> 5 << 31 | if is_set { UNLESS } else { 0 } | (bit & 31) << 19 | words::or_zero(register)?
            }
            Test::Bit { .. } => return None,
        }))
    }

    /// Only conditional branches have a form of their own.
    fn lifted_branch_form(&self, bytes: &[u8]) -> Option<BranchForm> {
        let word = first_word(bytes)?;
        let is_conditional = match word >> 24 {
            0x54 => word & 0xe != 0xe,
            top => top & 0x7c == 0x34,
        };
        let (lowest, bits) = distance_field(BranchForm(word));
        is_conditional.then_some(BranchForm(word & !(((1 << bits) - 1) << lowest)))
    }

    fn inverted(&self, form: BranchForm) -> Option<BranchForm> {
        match form {
            JUMP | CALL => None,
            BranchForm(word) => Some(BranchForm(word ^ if word >> 24 == ON_FLAGS >> 24 { 1 } else { UNLESS })),
        }
    }

    fn branch_size(&self, form: BranchForm, distance: i64) -> u8 {
        if matches!(form, JUMP | CALL) || word(form, distance).is_some() { 4 } else { 8 }
    }

    /// The long encoding skips a jump on the opposite condition. A distance that nothing reaches gives an undefined
    /// instruction; callers refuse code that is so large.
    fn write_branch(&self, bytes: &mut Vec<u8>, form: BranchForm, size: u8, distance: i64) {
        let mut put = |form, distance| bytes.extend(word(form, distance).unwrap_or(0).to_le_bytes());
        match self.inverted(form).filter(|_| size == 8) {
            Some(opposite) => {
                put(opposite, 8);
                put(JUMP, distance - 4);
            }
            None => put(form, distance),
        }
    }

    fn far_branch(&self, code: &mut Assembler, form: BranchForm, to: Target) {
        // The last instruction gets a distance of zero.
        let size = self.branch_size(form, i32::MAX.into());
        self.write_branch(&mut code.bytes, form, size, i64::from(size) - 4);
        code.field(4, field::BRANCH, to);
    }
}

const LINK: u32 = 30;
const REGISTER: u32 = 31 << 5;
/// `ret` with any register. Unlike `br`, it may land wherever a call may.
const RETURN: u32 = 0xd65f_0000;

/// `blr x30` is left out, since the return address would replace its callee.
fn is_indirect(word: u32) -> bool {
    word & !REGISTER == words::BLR && word & REGISTER != LINK << 5
}

impl CallEmulation for Aarch64 {
    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        first_word(bytes).is_some_and(|word| word >> 26 == 0b10_0101 || is_indirect(word))
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        field::put_address(code, LINK, back);
    }

    fn emulate_indirect(&self, code: &mut Assembler, call: &[u8], _: Option<Target>, back: Target) -> Option<()> {
        let word = first_word(call).filter(|&word| is_indirect(word))?;
        self.leave_return_address(code, back);
        code.end_with(RETURN | word & REGISTER)
    }
}

/// A veneer's head saves x16 on the stack and jumps through it, since `bti c` accepts that. Its tail restores it.
const CARRIER: u32 = 16;

pub const VENEERS: Veneers =
    Veneers { reach: (128 << 20) - 4, branch: field::BRANCH, head_size: 16, head, tail_size: 12, tail };

fn head(at: Address, tail: Address) -> Option<Vec<u8>> {
    let page = field::filled(ADRP | CARRIER, field::PAGE, at + 4, tail)?;
    let rest = field::filled(WIDE | ADD_IMMEDIATE | fields(CARRIER, CARRIER, 0), field::OFFSET, at + 8, tail)?;
    Some(bytes(&[PUSH | CARRIER, page, rest, BR | CARRIER << 5]))
}

fn tail(at: Address, to: Address) -> Option<Vec<u8>> {
    Some(bytes(&[BTI_C, POP | CARRIER, word(JUMP, to.relative_to(at + 8))?]))
}
