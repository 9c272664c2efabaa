//! Floating point, fences and atomic updates. `None` means that there is no exact encoding.

use regraft_ir::{Fence, FloatOperator, Memory, Operand, Register, RegisterSet, Rounding, Target, Width};

use super::memory::Transfer;
use super::scratch;
use super::words::{self, CBNZ, fields, or_stack, or_zero};
use crate::assembler::Assembler;

fn vector(operand: impl Into<Operand>) -> Option<u32> {
    match operand.into() {
        Operand::Register(register) if RegisterSet::VECTORS.contains(register) => Some(register.number().into()),
        _ => None,
    }
}

fn precision(width: Width) -> Option<u32> {
    Some(words::size(width)? >> 9)
}

pub fn move_float(
    code: &mut Assembler,
    width: Width,
    to: Operand,
    from: Operand,
    target: Option<Target>,
) -> Option<()> {
    const FMOV: u32 = 0x1e20_4000;
    const FMOV_TO_GENERAL: u32 = 0x1e26_0000;
    const FMOV_FROM_GENERAL: u32 = 0x1e27_0000;
    const VECTOR: u32 = 1 << 26;
    use Operand::{Memory as At, Register as In};
    if let (In(register), At(memory)) | (At(memory), In(register)) = (to, from) {
        let transfer = Transfer::new(width, (to == In(register)).into(), VECTOR | words::number(register));
        return transfer.put(code, memory, In(register), target);
    }
    let word = match (vector(to), vector(from)) {
        (Some(to), Some(from)) => FMOV | fields(to, from, 0),
        (Some(to), None) => FMOV_FROM_GENERAL | words::size(width)? | fields(to, or_zero(from)?, 0),
        (None, from) => FMOV_TO_GENERAL | words::size(width)? | fields(or_zero(to)?, from?, 0),
    };
    code.end_with(word | precision(width)?)
}

pub fn float(operator: FloatOperator, width: Width, to: Register, [a, b, c]: [Register; 3]) -> Option<u32> {
    let two = |opcode: u32| Some(0x1e20_0800 | opcode << 12 | fields(vector(to)?, vector(a)?, vector(b)?));
    let one = |opcode: u32| Some(0x1e20_4000 | opcode << 15 | fields(vector(to)?, vector(a)?, 0));
    let word = match operator {
        FloatOperator::Multiply => two(0)?,
        FloatOperator::Divide => two(1)?,
        FloatOperator::Add => two(2)?,
        FloatOperator::Subtract => two(3)?,
        FloatOperator::MultiplyAdd => 0x1f00_0000 | vector(c)? << 10 | fields(vector(to)?, vector(a)?, vector(b)?),
        FloatOperator::SquareRoot => one(3)?,
        FloatOperator::Round(Rounding::Nearest) => one(8)?,
        FloatOperator::Round(Rounding::Up) => one(9)?,
        FloatOperator::Round(Rounding::Down) => one(10)?,
        FloatOperator::Round(Rounding::TowardZero) => one(11)?,
        // Here the precision is the operand's.
        FloatOperator::Resize if width == Width::W64 => return one(5),
        FloatOperator::Resize => return Some(one(4)? | precision(Width::W64)?),
        FloatOperator::FromInteger(integer) => {
            let kind = words::size(integer.from)? | u32::from(!integer.signed) << 16;
            0x1e22_0000 | kind | fields(vector(to)?, or_zero(a)?, 0)
        }
        FloatOperator::ToInteger { integer, saturates: true } => {
            let kind = words::size(integer.from)? | u32::from(!integer.signed) << 16;
            0x1e38_0000 | kind | fields(or_zero(to)?, vector(a)?, 0)
        }
        FloatOperator::ToInteger { .. } | FloatOperator::Holds(_) => return None,
    };
    Some(word | precision(width)?)
}

pub fn compare_floats(width: Width, left: Register, right: Register) -> Option<u32> {
    Some(0x1e20_2000 | precision(width)? | fields(0, vector(left)?, vector(right)?))
}

pub fn fence(fence: Fence) -> u32 {
    let domain = match fence {
        Fence::Loads => 0b1001,
        Fence::Stores => 0b1010,
        Fence::All => 0b1011,
    };
    0xd503_30bf | domain << 8
}

/// ARMv8.0 has no `cas`. The first fence orders an exchange that fails, and so stores nothing.
pub fn compare_exchange(code: &mut Assembler, width: Width, memory: Memory, registers: [Register; 3]) -> Option<()> {
    const LDXR: u32 = 0x085f_7c00;
    const STXR: u32 = 0x0800_7c00;
    const CMP_EXTENDED: u32 = 0xeb20_001f;
    const B_NE: u32 = 0x5400_0001;
    let [old, expected, new] = registers;
    let inputs = memory.registers() | expected | new;
    let base = memory.registers().iter().next().filter(|&base| memory == Memory::at(base, 0))?;
    if inputs.contains(old) || inputs.contains(words::STACK_POINTER) {
        return None;
    }
    scratch::borrow(code, RegisterSet::ALL, inputs | old, |code, [failed], _| {
        let (size, base, old, failed) = ((width as u32) << 30, or_stack(base)?, or_zero(old)?, or_zero(failed)?);
        code.word(fence(Fence::All));
        code.word(LDXR | size | fields(old, base, 0));
        code.word(CMP_EXTENDED | (width as u32) << 13 | fields(0, old, or_zero(expected)?));
        code.word(B_NE | words::skip(3));
        code.word(STXR | size | fields(or_zero(new)?, base, failed));
        code.word(CBNZ | words::skip(-4) | failed);
        code.end_with(fence(Fence::All))
    })
}
