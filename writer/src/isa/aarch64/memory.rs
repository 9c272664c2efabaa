//! Constants, addresses, loads and stores.

use regraft_ir::{Base, Extension, Fence, Index, Memory, Operand, Register, RegisterSet, Target, Width};

use super::encode::{ADD, sum};
use super::words::{self, CBNZ, STACK_POINTER, ZERO, fields, or_stack, or_zero};
use super::{field, scratch};
use crate::assembler::Assembler;

const MOVN: u32 = 0x1280_0000;
const MOVZ: u32 = 0x5280_0000;
const MOVK: u32 = 0x7280_0000;
const ORR_IMMEDIATE: u32 = 0x3200_0000;
const LDAXR: u32 = 0xc85f_fc00;
const STLXR: u32 = 0xc800_fc00;
pub const READ_THREAD: u32 = 0xd53b_d040;

pub fn constant(code: &mut Assembler, width: Width, to: Register, value: i64) -> Option<()> {
    let (size, to) = (words::size(width)?, or_zero(to)?);
    let halves = || (0..width.bits() / 16).map(|place| (place, u32::from((value >> (16 * place)) as u16)));
    let others = |background| halves().filter(move |&(_, half)| half != background);
    let background = if others(0xffff).count() < others(0).count() { 0xffff } else { 0 };
    if let Some(mask) = words::bit_mask(value as u64, width).filter(|_| others(background).count() > 1) {
        return code.end_with(ORR_IMMEDIATE | size | mask | fields(to, ZERO, 0));
    }
    let (place, half) = others(background).next().unwrap_or((0, background));
    code.word(if background == 0 { MOVZ } else { MOVN } | size | place << 21 | (half ^ background) << 5 | to);
    others(background).skip(1).for_each(|(place, half)| code.word(MOVK | size | place << 21 | half << 5 | to));
    Some(())
}

pub fn address(code: &mut Assembler, width: Width, to: Register, of: Memory, target: Option<Target>) -> Option<()> {
    let is_free = !of.registers().contains(to);
    let (mut base, mut index) = (to, of.index);
    match of.base {
        Base::Register(register) => base = register,
        Base::None => match index.take() {
            Some(index) => code.word(words::widen(width, or_zero(to)?, index)?),
            None => return constant(code, width, to, of.displacement),
        },
        Base::Target if is_free => field::put_address(code, or_zero(to)?, target?),
        Base::Thread if is_free => code.word(READ_THREAD | or_zero(to)?),
        Base::Target | Base::Thread => return None,
    }
    if let Some(index) = index {
        sum(code, ADD, width, Some(to), [base.into(), Operand::Extended(index)])?;
        base = to;
    }
    let is_too_wide = width != Width::W64 && of.base != Base::None && index.is_none();
    if of.displacement != 0 || base != to || is_too_wide {
        sum(code, ADD, width, Some(to), [base.into(), of.displacement.into()])?;
    }
    Some(())
}

/// A load or a store, without its address.
#[derive(Clone, Copy)]
pub struct Transfer {
    word: u32,
    size: Width,
}

impl Transfer {
    pub fn new(size: Width, opcode: u32, register: u32) -> Self {
        Self { word: 0x3800_0000 | (size as u32) << 30 | opcode << 22 | register, size }
    }

    /// Appends it. If no single instruction has this address, that is computed in a register other than `value`'s.
    pub fn put(self, code: &mut Assembler, memory: Memory, value: Operand, target: Option<Target>) -> Option<()> {
        if let Some(word) = self.at(memory) {
            return code.end_with(word);
        }
        scratch::borrow(code, RegisterSet::ALL, memory.registers() | value.registers(), |code, [base], shift| {
            address(code, Width::W64, base, after_pushing(memory, shift)?, target)?;
            code.end_with(self.at(Memory::at(base, 0))?)
        })
    }

    /// The single instruction, if there is one for this address.
    fn at(self, memory: Memory) -> Option<u32> {
        let Base::Register(base) = memory.base else { return None };
        let (word, scale) = (self.word | or_stack(base)? << 5, self.size as u8);
        match (memory.index, memory.displacement) {
            (None, offset) if offset & !(0xfff << scale) == 0 => Some(word | 1 << 24 | (offset as u32) >> scale << 10),
            (None, offset @ -256..256) => Some(word | (offset as u32 & 0x1ff) << 12),
            (Some(Index { register, extension, shift }), 0)
                if extension.from >= Width::W32 && (shift == 0 || shift == scale) =>
            {
                Some(word | 0x20_0800 | words::extended(register, extension)? | u32::from(shift != 0) << 12)
            }
            _ => None,
        }
    }
}

pub fn load(
    code: &mut Assembler,
    (width, extension): (Width, Extension),
    to: Register,
    from: Memory,
    target: Option<Target>,
) -> Option<()> {
    let opcode = match words::size(width)? {
        _ if extension.from > width => return None,
        _ if !extension.signed || extension.from == width => 1,
        words::WIDE => 2,
        _ => 3,
    };
    let transfer = Transfer::new(extension.from, opcode, or_zero(to)?);
    let word = transfer.at(from).or_else(|| {
        address(code, Width::W64, to, from, target)?;
        transfer.at(Memory::at(to, 0))
    })?;
    code.end_with(word)
}

pub fn store(code: &mut Assembler, width: Width, to: Memory, from: Operand, target: Option<Target>) -> Option<()> {
    if let Operand::Immediate(value) = from
        && value != 0
    {
        return scratch::borrow(code, RegisterSet::ALL, to.registers(), |code, [held], shift| {
            constant(code, Width::W64, held, value)?;
            store(code, width, after_pushing(to, shift)?, held.into(), target)
        });
    }
    Transfer::new(width, 0, or_zero(from)?).put(code, to, from, target)
}

/// ARMv8.0 has no `swp`.
pub fn exchange(code: &mut Assembler, register: Register, memory: Memory, target: Option<Target>) -> Option<()> {
    scratch::borrow(code, RegisterSet::ALL, memory.registers() | register, |code, [base, old, failed], shift| {
        address(code, Width::W64, base, after_pushing(memory, shift)?, target)?;
        let (register, base, old, failed) = (or_zero(register)?, or_zero(base)?, or_zero(old)?, or_zero(failed)?);
        code.word(LDAXR | fields(old, base, 0));
        code.word(STLXR | fields(register, base, failed));
        code.word(CBNZ | words::skip(-2) | failed);
        code.word(super::scalar::fence(Fence::All));
        code.end_with(words::copy(register, old))
    })
}

/// The same place, once the stack pointer has moved down.
fn after_pushing(memory: Memory, bytes: i64) -> Option<Memory> {
    let bytes = if memory.base == Base::Register(STACK_POINTER) { bytes } else { 0 };
    Some(Memory { displacement: memory.displacement.checked_add(bytes)?, ..memory })
}
