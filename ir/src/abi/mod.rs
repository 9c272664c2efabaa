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

/// How a program calls its kernel.
#[derive(Debug)]
pub struct SystemCallConvention {
    pub number: Register,
    pub arguments: [Register; 6],
    pub clobbers: RegisterSet,
}
