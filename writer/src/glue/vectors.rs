//! Saving vector registers and floating-point state, which no neutral operation does.

use regraft_ir::{Architecture, Memory, Register, RegisterSet};

use super::Frame;

/// What must be kept from some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorUse {
    /// The low 128 bits of these registers.
    Low(RegisterSet),
    /// The same, and the floating-point status flags.
    LowAndStatus(RegisterSet),
    /// Every vector and mask register at its full width, x87, the status flags and the direction flag.
    All,
}

/// What `xsave` is asked for: x87, SSE, AVX and the three parts of AVX-512.
const COMPONENTS: i64 = 0xe7;
/// Where the last of those ends, in the layout that `xsave` uses.
const XSAVE_SIZE: i64 = 2688;
const XSAVE_HEADER: i64 = 512;
const RAX: Register = Register::general(0);
const RDX: Register = Register::general(2);
const R11: Register = Register::general(11);

impl VectorUse {
    /// The general registers that saving and restoring change.
    pub fn clobbers(self, architecture: Architecture) -> RegisterSet {
        match (self, architecture) {
            (Self::All, Architecture::X86_64) => RegisterSet::of(&[RAX, RDX, R11]),
            (Self::All | Self::LowAndStatus(_), Architecture::Aarch64) => Register::general(9).into(),
            (Self::Low(_), Architecture::Aarch64) | (Self::Low(_) | Self::LowAndStatus(_), Architecture::X86_64) => {
                RegisterSet::NONE
            }
        }
    }
}

impl Frame {
    fn vector_registers(&self) -> impl Iterator<Item = u8> + use<> {
        let registers = match self.vectors {
            VectorUse::Low(registers) | VectorUse::LowAndStatus(registers) => registers,
            VectorUse::All => RegisterSet::VECTORS,
        };
        let count = match self.architecture {
            Architecture::X86_64 => 16,
            Architecture::Aarch64 => 32,
        };
        registers.iter().map(Register::number).filter(move |&number| number < count)
    }

    fn uses_xsave(&self) -> bool {
        match self.architecture {
            Architecture::X86_64 => self.vectors == VectorUse::All,
            Architecture::Aarch64 => false,
        }
    }

    pub(super) fn vector_bytes(&self) -> i64 {
        16 + if self.uses_xsave() { XSAVE_SIZE } else { 16 * self.vector_registers().count() as i64 }
    }

    pub fn save_vectors(&mut self) {
        if self.uses_xsave() {
            let (stack, start) = (self.architecture.convention().stack_pointer, self.outgoing);
            (0..8).for_each(|word| self.code.copy(Memory::at(stack, start + XSAVE_HEADER + 8 * word), 0));
            self.code.copy(R11, RDX);
            self.extended_state(4);
            self.code.copy(RDX, R11);
            self.code.encoded(&[0x9c]); // pushf
            self.on_stack(&[0x8f], 0, start + XSAVE_SIZE); // pop
            return self.code.encoded(&[0xfc]); // cld
        }
        self.transfer_vectors(true);
    }

    pub fn restore_vectors(&mut self) {
        if self.uses_xsave() {
            self.extended_state(5);
            self.on_stack(&[0xff], 6, self.outgoing + XSAVE_SIZE); // push
            return self.code.encoded(&[0x9d]); // popf
        }
        self.transfer_vectors(false);
    }

    /// `xsave64` is extension 4, and `xrstor64` is 5.
    fn extended_state(&mut self, extension: u8) {
        self.code.copy(RAX, COMPONENTS);
        self.code.copy(RDX, 0);
        self.on_stack(&[0x48, 0x0f, 0xae], extension, self.outgoing);
    }

    /// An x86-64 instruction with the operand `[rsp + offset]`.
    pub(super) fn on_stack(&mut self, opcode: &[u8], register: u8, offset: i64) {
        self.code.encoded(&[opcode, &[0x84 | register << 3, 0x24], &(offset as i32).to_le_bytes()].concat());
    }

    fn transfer_vectors(&mut self, is_store: bool) {
        let mut offset = self.outgoing;
        for number in self.vector_registers() {
            match self.architecture {
                Architecture::X86_64 => {
                    let movups = [0x40 | (number >> 3) << 2, 0x0f, 0x10 | u8::from(is_store)];
                    self.on_stack(&movups, number & 7, offset);
                }
                Architecture::Aarch64 => {
                    let opcode: u32 = if is_store { 0x3d80_03e0 } else { 0x3dc0_03e0 }; // str, ldr q, [sp, #offset]
                    self.code.encoded(&(opcode | (offset as u32 / 16) << 10 | u32::from(number)).to_le_bytes());
                }
            }
            offset += 16;
        }
        let (held, slot) = (Register::general(9), Memory::at(self.architecture.convention().stack_pointer, offset));
        match (self.vectors, self.architecture) {
            (VectorUse::Low(_), Architecture::X86_64 | Architecture::Aarch64) => {}
            (_, Architecture::X86_64) => self.on_stack(&[0x0f, 0xae], if is_store { 3 } else { 2 }, offset), // mxcsr
            (_, Architecture::Aarch64) if is_store => {
                self.code.encoded(&0xd53b_4429_u32.to_le_bytes()); // mrs x9, fpsr
                self.code.copy(slot, held);
            }
            (_, Architecture::Aarch64) => {
                self.code.copy(held, slot);
                self.code.encoded(&0xd51b_4429_u32.to_le_bytes()); // msr fpsr, x9
            }
        }
    }
}
