//! What code that edits compiled procedures must know of how each instruction set is used.

use crate::{Architecture, Register};

#[derive(Debug)]
pub struct Idioms {
    /// The register that a linker's stubs may change on the way to a callee.
    pub stub_register: Register,
    /// Every processor has this many general registers, and as many vector registers.
    pub baseline_registers: u8,
    /// Whether instructions other than loads can read memory.
    pub has_memory_operands: bool,
    /// Whether one load can fill two registers, and advance its base.
    pub has_paired_loads: bool,
    /// Whether compiled code can change more of a vector register than its low 128 bits.
    pub has_wide_vectors: bool,
    /// The name of the folders where Linux distributions and cross compilers keep libraries.
    pub multiarch_name: &'static str,
}

impl Architecture {
    pub fn idioms(self) -> Idioms {
        match self {
            Self::X86_64 => Idioms {
                stub_register: Register::general(11),
                baseline_registers: 16,
                has_memory_operands: true,
                has_paired_loads: false,
                has_wide_vectors: true,
                multiarch_name: "x86_64-linux-gnu",
            },
            Self::Aarch64 => Idioms {
                stub_register: Register::general(16),
                baseline_registers: 32,
                has_memory_operands: false,
                has_paired_loads: true,
                has_wide_vectors: false,
                multiarch_name: "aarch64-linux-gnu",
            },
        }
    }
}
