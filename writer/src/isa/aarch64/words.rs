//! Single instructions. `None` means that the operands have no encoding.

use regraft_ir::{Condition, Extension, Index, Operand, Register, RegisterSet, Shift, Width};

use crate::assembler::Assembler;

pub const LINK: Register = Register::general(30);
pub const STACK_POINTER: Register = Register::general(31);
/// The number of the zero register, which in some fields means the stack pointer.
pub const ZERO: u32 = 31;
/// Makes most instructions work on 64 bits.
pub const WIDE: u32 = 1 << 31;

pub const NOP: u32 = 0xd503_201f;
pub const BTI_C: u32 = 0xd503_245f;
pub const BTI_JC: u32 = 0xd503_24df;
pub const ADRP: u32 = 0x9000_0000;
pub const ADD_IMMEDIATE: u32 = 0x1100_0000;
pub const BR: u32 = 0xd61f_0000;
pub const BLR: u32 = 0xd63f_0000;
pub const LDXR: u32 = 0xc85f_7c00;
pub const STXR: u32 = 0xc800_7c00;
pub const CBNZ: u32 = 0x3500_0000;
pub const ORR: u32 = 0x2a00_0000;
/// `str x, [sp, #-16]!` and `ldr x, [sp], #16`.
pub const PUSH: u32 = 0xf81f_0fe0;
pub const POP: u32 = 0xf841_07e0;

impl Assembler {
    #[inline]
    pub(super) fn word(&mut self, word: u32) {
        self.put(&word.to_le_bytes());
    }

    /// Puts the last word of an operation, which has then been encoded.
    #[inline]
    pub(super) fn end_with(&mut self, word: u32) -> Option<()> {
        self.word(word);
        Some(())
    }
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn number(register: Register) -> u32 {
    register.number().into()
}

/// The distance field of a conditional branch.
pub const fn skip(instructions: i32) -> u32 {
    (instructions as u32 & 0x7_ffff) << 5
}

/// The three commonest register fields: the destination and two sources.
#[inline]
pub const fn fields(d: u32, n: u32, m: u32) -> u32 {
    d | n << 5 | m << 16
}

pub fn size(width: Width) -> Option<u32> {
    match width {
        Width::W64 => Some(WIDE),
        Width::W32 => Some(0),
        Width::W8 | Width::W16 => None,
    }
}

/// For a field where 31 is the stack pointer.
pub fn or_stack(operand: impl Into<Operand>) -> Option<u32> {
    match operand.into() {
        Operand::Register(register) if RegisterSet::GENERAL.contains(register) => Some(register.number().into()),
        _ => None,
    }
}

/// For a field where 31 is the zero register.
pub fn or_zero(operand: impl Into<Operand>) -> Option<u32> {
    match operand.into() {
        Operand::Immediate(0) => Some(ZERO),
        other => or_stack(other).filter(|&number| number != ZERO),
    }
}

pub const fn copy(to: u32, from: u32) -> u32 {
    WIDE | ORR | fields(to, ZERO, from)
}

pub fn condition(condition: Condition) -> Option<u32> {
    use Condition::*;
    // Each is followed by its negation.
    let even = [Equal, AboveOrEqual, Negative, Overflow, Above, GreaterOrEqual, Greater];
    Some(even.into_iter().flat_map(|it| [it, it.negated()]).position(|it| it == condition)? as u32)
}

pub fn shift_kind(shift: Shift) -> u32 {
    match shift {
        Shift::Left => 0,
        Shift::Right => 1,
        Shift::ArithmeticRight => 2,
        Shift::RotateRight => 3,
    }
}

/// The fields of a second source that is a register, shifted or not.
pub fn shifted(operand: Operand, width: Width) -> Option<u32> {
    match operand {
        Operand::Shifted(register, shift, amount) if u32::from(amount) < width.bits() => {
            Some(shift_kind(shift) << 22 | or_zero(register)? << 16 | u32::from(amount) << 10)
        }
        Operand::Extended(Index { register, extension, shift }) if extension.from >= width => {
            shifted(Operand::Shifted(register, Shift::Left, shift), width)
        }
        other => Some(or_zero(other)? << 16),
    }
}

/// The fields of a widened register, without its shift.
pub fn extended(register: Register, extension: Extension) -> Option<u32> {
    Some(or_zero(register)? << 16 | u32::from(extension.signed) << 15 | (extension.from as u32) << 13)
}

/// The field of an addition's constant: twelve bits, which may be shifted left by twelve.
pub fn addend(value: u64) -> Option<u32> {
    match value {
        ..0x1000 => Some((value as u32) << 10),
        _ => (value & !0xff_f000 == 0).then_some(1 << 22 | (value as u32) >> 2),
    }
}

/// The fields of a logical operation's constant: a rotated run of ones, repeated.
pub fn bit_mask(value: u64, width: Width) -> Option<u32> {
    let value = if width == Width::W32 { (value & width.mask()) * 0x1_0000_0001 } else { value };
    let period = [2, 4, 8, 16, 32, 64].into_iter().find(|&period| value.rotate_right(period) == value)?;
    let run_starts = value & !value.rotate_left(1);
    if run_starts.count_ones() != 64 / period {
        return None;
    }
    let rotation = (period - run_starts.trailing_zeros()) % period;
    let length = !(2 * period - 1) & 0x3f | (value.count_ones() * period / 64 - 1);
    Some(u32::from(period == 64) << 22 | rotation << 16 | length << 10)
}

/// `sbfm` or `ubfm`, without its registers.
pub fn bit_field(signed: bool, width: Width, rotation: u32, top: u32) -> Option<u32> {
    let size = size(width)?;
    Some(if signed { 0x1300_0000 } else { 0x5300_0000 } | size | size >> 9 | rotation << 16 | top << 10)
}

/// Widens a register and shifts it left.
pub fn widen(width: Width, to: u32, Index { register, extension, shift }: Index) -> Option<u32> {
    let (bits, shift) = (width.bits(), u32::from(shift));
    let kept = extension.from.bits().min(bits.checked_sub(shift)?).checked_sub(1)?;
    Some(bit_field(extension.signed, width, (bits - shift) % bits, kept)? | fields(to, or_zero(register)?, 0))
}
