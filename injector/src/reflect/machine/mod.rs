//! What making a copy needs to know of the instruction set.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// How far before a system call the instruction that loads its number is looked for.
const LOOK_BACK: u64 = 48;
