//! The three axes, and the only tables of registers, calling conventions and system call numbers.
//!
//! [`Architecture`], [`OperatingSystem`] and [`Format`] vary apart from each other. Neutral code never tests them: it
//! reads a field of one of the tables here, which each instruction set and system fills in in a file of its own.

mod aarch64;
mod architecture;
mod format;
pub mod linux;
mod os;
mod register;
mod windows;
mod x86_64;

pub use architecture::Architecture;
pub use format::{Format, Unwinding};
pub use os::OperatingSystem;
pub use register::{Register, RegisterSet};

macro_rules! general {
    ($($number:literal),*) => { [$(Register::general($number)),*] };
}
use general;

/// How procedures call each other.
#[derive(Debug)]
pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// Where a call leaves its return address, unless that is the stack.
    pub link: Option<Register>,
    pub arguments: &'static [Register],
    pub results: &'static [Register],
    /// How many vector registers, from the first on, can hold a result.
    pub vector_results: u8,
    /// General registers that a callee restores.
    pub preserved: &'static [Register],
    /// Registers and flags that carry nothing into a conforming procedure, and nothing out of it.
    pub scratch: RegisterSet,
    /// Whether some procedures that are called through pointers, such as TLS descriptors, keep scratch registers too.
    pub has_preserving_helpers: bool,
    /// How many bytes below the stack pointer a procedure may use.
    pub red_zone: u32,
    /// How many bytes above its return address a callee may use. The caller leaves room for them.
    pub home_area: u32,
    /// How far a push moves the stack pointer.
    pub stack_slot: i32,
}

impl Convention {
    /// How many bytes a call pushes.
    pub fn return_address_bytes(&self) -> i32 {
        if self.link.is_some() { 0 } else { 8 }
    }
}

/// How compilers and linkers use an instruction set, as far as code that edits their output must know.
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
    /// Whether a switch adds its table's entry to the address of a label, and not to that of the table.
    pub switches_from_labels: bool,
    /// What a disassembly shows where an instruction addresses memory through the thread pointer, if any can.
    pub thread_segment: Option<&'static str>,
    /// The name of the folders where Linux distributions and cross compilers keep libraries.
    pub multiarch_name: &'static str,
}

/// How a program calls its kernel.
#[derive(Debug)]
pub struct SystemCallConvention {
    pub number: Register,
    pub arguments: [Register; 6],
    pub clobbers: RegisterSet,
}
