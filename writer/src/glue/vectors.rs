//! Saving vector registers and floating-point state in a [`Frame`], which no neutral operation does.

use regraft_ir::BinaryOperator::And;
use regraft_ir::Condition::NotEqual;
use regraft_ir::{Architecture, Builder, Memory, Register, RegisterSet};

use super::Frame;

/// What must be kept from some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorUse {
    /// The low 128 bits of these registers.
    Low(RegisterSet),
    /// The same, and the floating-point status flags.
    LowAndStatus(RegisterSet),
    /// On x86-64, these vector and mask registers, up to this width.
    Wide(RegisterSet, VectorWidth),
    /// Every vector and mask register at its full width, x87, the status flags and the direction flag.
    All,
}

/// The widest vector registers that x86-64 callers use, if the processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VectorWidth {
    Xmm,
    Ymm,
    /// With the upper sixteen registers, and the masks.
    Zmm,
}

/// What `xsave` is asked for: x87, SSE, AVX and the three parts of AVX-512.
const COMPONENTS: i64 = 0xe7;
/// Where the last of those ends, in the layout that `xsave` uses.
const XSAVE_SIZE: i64 = 2688;
const XSAVE_HEADER: i64 = 512;
/// Wide registers are followed by the masks, and those by the answer of `xgetbv`.
const WIDE_SLOT: i64 = 64;
const FIRST_MASK: i64 = 32 * WIDE_SLOT;
const ANSWER: i64 = FIRST_MASK + 8 * 8;
const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RDX: Register = Register::general(2);
const R11: Register = Register::general(11);
const X9: Register = Register::general(9);

/// An x86-64 instruction whose operands are a register, or an extension of its opcode, and `[rsp + offset]`.
pub fn on_stack(code: &mut Builder, opcode: &[u8], register: u8, offset: i64) {
    code.encoded(&[opcode, &[0x84 | (register & 7) << 3, 0x24], &(offset as i32).to_le_bytes()].concat());
}

/// `movups` between a register and `[rsp + offset]`.
pub fn move_vector(code: &mut Builder, width: VectorWidth, number: u8, offset: i64, is_store: bool) {
    let (movups, bit_3, bit_4) = (0x10 | u8::from(is_store), number >> 3 & 1, number >> 4);
    let opcode: &[u8] = match width {
        VectorWidth::Xmm => &[0x40 | bit_3 << 2, 0x0f, movups],
        VectorWidth::Ymm => &[0xc5, 0xfc ^ (bit_3 << 7), movups],
        VectorWidth::Zmm => &[0x62, 0xf1 ^ (bit_3 << 7 | bit_4 << 4), 0x7c, 0x48, movups],
    };
    on_stack(code, opcode, number, offset);
}

fn numbers(registers: RegisterSet, limit: u8) -> impl Iterator<Item = u8> {
    registers.iter().map(Register::number).filter(move |&number| number < limit)
}

impl VectorWidth {
    /// What a thunk must keep for an instruction with these vector and mask registers. `None` if no thunk can.
    pub fn used_by(architecture: Architecture, used: RegisterSet, disassemble: &dyn Fn() -> String) -> Option<Self> {
        let has_masks = used.intersects(RegisterSet::MASKS);
        match architecture {
            Architecture::X86_64 => Some(match disassemble() {
                text if text.contains("zmm") || has_masks || used.iter().any(|it| it.number() >= 16) => Self::Zmm,
                text if text.contains("ymm") => Self::Ymm,
                _ => Self::Xmm,
            }),
            Architecture::Aarch64 => (!has_masks).then_some(Self::Xmm),
        }
    }
}

impl VectorUse {
    /// The general registers that saving and restoring change.
    pub fn clobbers(self, architecture: Architecture) -> RegisterSet {
        match (self, architecture) {
            (Self::All, Architecture::X86_64) => RegisterSet::of(&[RAX, RDX, R11]),
            (Self::Wide(..), Architecture::X86_64) => R11.into(),
            (Self::Low(_), Architecture::Aarch64) | (_, Architecture::X86_64) => RegisterSet::NONE,
            (_, Architecture::Aarch64) => X9.into(),
        }
    }
}

impl Frame {
    fn low_vectors(&self) -> impl Iterator<Item = u8> + use<> {
        let registers = match self.vectors {
            VectorUse::Low(registers) | VectorUse::LowAndStatus(registers) | VectorUse::Wide(registers, _) => registers,
            VectorUse::All => RegisterSet::VECTORS,
        };
        numbers(registers, crate::codegen::isa::of(self.architecture).vector_registers)
    }

    pub(super) fn vector_bytes(&self) -> i64 {
        16 + match (self.vectors, self.architecture) {
            (VectorUse::All, Architecture::X86_64) => XSAVE_SIZE,
            (VectorUse::Wide(..), Architecture::X86_64) => ANSWER,
            (_, Architecture::X86_64 | Architecture::Aarch64) => 16 * self.low_vectors().count() as i64,
        }
    }

    pub fn transfer_vectors(&mut self, is_store: bool) {
        let (low, end) = (self.low_vectors().zip((0..).step_by(16)), self.vector_bytes() - 16);
        let (code, stack, has_status) =
            (&mut self.code, self.convention.stack_pointer, !matches!(self.vectors, VectorUse::Low(_)));
        match (self.vectors, self.architecture) {
            (VectorUse::All, Architecture::X86_64) => transfer_everything(code, stack, is_store),
            (VectorUse::Wide(kept, width), Architecture::X86_64) => {
                transfer_widest(code, stack, (kept, width), is_store)
            }
            (_, Architecture::X86_64) => {
                low.for_each(|(number, offset)| move_vector(code, VectorWidth::Xmm, number, offset, is_store));
                if has_status {
                    on_stack(code, &[0x0f, 0xae], if is_store { 3 } else { 2 }, end); // stmxcsr, ldmxcsr
                }
            }
            (_, Architecture::Aarch64) => {
                let opcode: u32 = if is_store { 0x3d80_03e0 } else { 0x3dc0_03e0 }; // str, ldr q, [sp, #offset]
                for (number, offset) in low {
                    code.encoded(&(opcode | (offset as u32 / 16) << 10 | u32::from(number)).to_le_bytes());
                }
                if has_status && is_store {
                    code.encoded(&0xd53b_4429_u32.to_le_bytes()); // mrs x9, fpsr
                    code.copy(Memory::at(stack, end), X9);
                } else if has_status {
                    code.copy(X9, Memory::at(stack, end));
                    code.encoded(&0xd51b_4429_u32.to_le_bytes()); // msr fpsr, x9
                }
            }
        }
    }
}

fn transfer_everything(code: &mut Builder, stack: Register, is_store: bool) {
    code.copy(R11, RDX);
    code.copy(RAX, COMPONENTS);
    code.copy(RDX, 0);
    if is_store {
        // `xsave` leaves most of its header as it is, and `xrstor` wants zeros there.
        (0..8).for_each(|word| code.copy(Memory::at(stack, XSAVE_HEADER + 8 * word), 0));
        on_stack(code, &[0x48, 0x0f, 0xae], 4, 0); // xsave64
        code.encoded(&[0x9c]); // pushf
        on_stack(code, &[0x8f], 0, XSAVE_SIZE); // pop
        code.encoded(&[0xfc]); // cld
    } else {
        on_stack(code, &[0x48, 0x0f, 0xae], 5, 0); // xrstor64
        on_stack(code, &[0xff], 6, XSAVE_SIZE); // push
        code.encoded(&[0x9d]); // popf
    }
    code.copy(RDX, R11);
}

/// Callers may choose their code by the processor, so wide registers may not exist.
fn transfer_widest(code: &mut Builder, stack: Register, (kept, widest): (RegisterSet, VectorWidth), is_store: bool) {
    if is_store {
        let waiting = [(RAX, 0), (RCX, 8), (RDX, 16)].map(|(register, offset)| (register, Memory::at(stack, offset)));
        waiting.into_iter().for_each(|(register, place)| code.copy(place, register));
        code.copy(RCX, 0);
        code.encoded(&[0x0f, 0x01, 0xd0]); // xgetbv
        code.copy(Memory::at(stack, ANSWER), RAX);
        waiting.into_iter().for_each(|(register, place)| code.copy(register, place));
    }
    let done = code.label();
    let widths = [(VectorWidth::Zmm, 0xe6, 32, 8), (VectorWidth::Ymm, 0x06, 16, 0), (VectorWidth::Xmm, 0, 16, 0)];
    for (width, state, vectors, masks) in widths.into_iter().filter(|&(width, ..)| width <= widest) {
        let narrower = code.label();
        code.copy(R11, Memory::at(stack, ANSWER));
        code.update(R11, And, state);
        code.jump_if(R11, NotEqual, state, narrower);
        for number in numbers(kept & RegisterSet::VECTORS, vectors) {
            move_vector(code, width, number, WIDE_SLOT * i64::from(number), is_store);
        }
        for number in numbers(kept & RegisterSet::MASKS, masks) {
            on_stack(code, &[0xc4, 0xe1, 0xf8, 0x90 | u8::from(is_store)], number, FIRST_MASK + 8 * i64::from(number)); // kmovq
        }
        code.jump(done);
        code.bind(narrower);
    }
    code.bind(done);
}
