//! The instruction sets.

use std::fmt;

mirror! {
    /// An instruction set. It displays as `x86-64` or `aarch64`.
    pub enum Architecture = Architecture {
        /// x86-64, also called AMD64.
        X86_64,
        /// AArch64, also called ARM64.
        Aarch64,
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_ir().fmt(f)
    }
}
