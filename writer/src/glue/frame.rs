//! A frame that works from a stack of any alignment.
//!
//! From the frame pointer down it holds saved registers and spare words. From the stack pointer up it holds outgoing
//! arguments and the vector state.

use regraft_ir::{Architecture, BinaryOperator, Builder, Cfa, Memory, Operation, Register, RegisterSet, Rule};

pub struct Frame {
    pub code: Builder,
    pub architecture: Architecture,
    saved: Vec<Register>,
    words: i64,
    vectors: VectorUse,
    /// Where the vector state starts, above the stack pointer.
    outgoing: i64,
}

impl Frame {
    pub fn new(architecture: Architecture) -> Self {
        let mut code = Builder::new(architecture);
        code.emit(Operation::BranchTarget, None);
        let vectors = VectorUse::Low(RegisterSet::NONE);
        Self { code, architecture, saved: Vec::new(), words: 0, vectors, outgoing: 0 }
    }

    /// From the frame pointer to the caller's stack pointer.
    fn link_size(&self) -> i32 {
        2 * self.architecture.convention().stack_slot
    }

    /// Makes the frame, and saves the general registers.
    pub fn open(&mut self, saved: RegisterSet, words: i64, vectors: VectorUse, outgoing: i64) {
        let (architecture, convention) = (self.architecture, self.architecture.convention());
        let (pointer, link_size) = (convention.frame_pointer, self.link_size());
        (self.saved, self.words, self.vectors, self.outgoing) =
            ((saved - pointer).iter().collect(), words, vectors, outgoing);
        convention.link.into_iter().chain([pointer]).for_each(|register| self.code.save(register));
        self.code.copy(pointer, convention.stack_pointer);
        self.code.change_row(|row| row.cfa = Cfa::Offset(architecture.column(pointer), link_size));
        self.set_stack_pointer();
        for (index, &register) in self.saved.iter().enumerate() {
            self.code.copy(self.slot(index as i64), register);
        }
        let slots = self.saved.iter().zip(1..).filter(|(register, _)| convention.preserved.contains(register));
        self.code.change_row(|row| {
            for (&register, number) in slots {
                row.set(architecture.column(register), Some(Rule::SavedAt(-link_size - 8 * number)));
            }
        });
    }

    /// Finds the stack pointer from the frame pointer.
    pub fn set_stack_pointer(&mut self) {
        let convention = self.architecture.convention();
        let size = 8 * (self.saved.len() as i64 + self.words) + self.vector_bytes() + self.outgoing;
        self.code.offset(convention.stack_pointer, convention.frame_pointer, -((size + 15) & !15));
        match self.architecture {
            Architecture::X86_64 => self.code.update(convention.stack_pointer, BinaryOperator::And, -64),
            // Its stack is always aligned.
            Architecture::Aarch64 => {}
        }
    }

    fn slot(&self, index: i64) -> Memory {
        Memory::at(self.architecture.convention().frame_pointer, -8 * (index + 1))
    }

    /// One of the spare words. They follow each other at rising addresses.
    pub fn word(&self, index: i64) -> Memory {
        self.slot(self.saved.len() as i64 + self.words - 1 - index)
    }

    pub fn stack_argument(&self, offset: i64) -> Memory {
        Memory::at(self.architecture.convention().frame_pointer, i64::from(self.link_size()) + offset)
    }

    pub fn restore_registers(&mut self) {
        for (index, &register) in self.saved.iter().enumerate() {
            self.code.copy(register, self.slot(index as i64));
        }
    }

    /// Leaves the stack as it was at the entry.
    pub fn close(&mut self) {
        let (architecture, convention, link_size) =
            (self.architecture, self.architecture.convention(), self.link_size());
        self.code.copy(convention.stack_pointer, convention.frame_pointer);
        self.code.change_row(|row| {
            row.cfa = Cfa::Offset(architecture.column(convention.stack_pointer), link_size);
            self.saved.iter().for_each(|&register| row.set(architecture.column(register), None));
        });
        [convention.frame_pointer].into_iter().chain(convention.link).for_each(|register| self.code.restore(register));
    }
}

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

/// An x86-64 instruction whose operands are a register, or an extension of its opcode, and `[rsp + offset]`.
pub fn on_stack(code: &mut Builder, opcode: &[u8], register: u8, offset: i64) {
    code.encoded(&[opcode, &[0x84 | (register & 7) << 3, 0x24], &(offset as i32).to_le_bytes()].concat());
}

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

/// Saving vector registers and floating-point state, which no neutral operation does.
impl Frame {
    fn vector_registers(&self) -> impl Iterator<Item = u8> + use<> {
        let registers = match self.vectors {
            VectorUse::Low(registers) | VectorUse::LowAndStatus(registers) => registers,
            VectorUse::All => RegisterSet::VECTORS,
        };
        let count = crate::codegen::isa::of(self.architecture).vector_registers;
        registers.iter().map(Register::number).filter(move |&number| number < count)
    }

    fn uses_xsave(&self) -> bool {
        match self.architecture {
            Architecture::X86_64 => self.vectors == VectorUse::All,
            Architecture::Aarch64 => false,
        }
    }

    fn vector_bytes(&self) -> i64 {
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
            on_stack(&mut self.code, &[0x8f], 0, start + XSAVE_SIZE); // pop
            return self.code.encoded(&[0xfc]); // cld
        }
        self.transfer_vectors(true);
    }

    pub fn restore_vectors(&mut self) {
        if self.uses_xsave() {
            self.extended_state(5);
            on_stack(&mut self.code, &[0xff], 6, self.outgoing + XSAVE_SIZE); // push
            return self.code.encoded(&[0x9d]); // popf
        }
        self.transfer_vectors(false);
    }

    /// `xsave64` is extension 4, and `xrstor64` is 5.
    fn extended_state(&mut self, extension: u8) {
        self.code.copy(RAX, COMPONENTS);
        self.code.copy(RDX, 0);
        on_stack(&mut self.code, &[0x48, 0x0f, 0xae], extension, self.outgoing);
    }

    fn transfer_vectors(&mut self, is_store: bool) {
        let mut offset = self.outgoing;
        for number in self.vector_registers() {
            match self.architecture {
                Architecture::X86_64 => {
                    let movups = [0x40 | (number >> 3) << 2, 0x0f, 0x10 | u8::from(is_store)];
                    on_stack(&mut self.code, &movups, number, offset);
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
            // stmxcsr, ldmxcsr
            (_, Architecture::X86_64) => on_stack(&mut self.code, &[0x0f, 0xae], if is_store { 3 } else { 2 }, offset),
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
