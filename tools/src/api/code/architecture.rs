//! The instruction sets.

use std::fmt;

use super::mirror::mirror;
use crate::store::profile::Profile;
use crate::store::results::ComponentResults;
use crate::text::formats;

mirror! {
    /// An instruction set. It displays as `x86-64` or `aarch64`.
    pub enum Architecture = Architecture {
        /// x86-64, also called AMD64.
        X86_64,
        /// AArch64, also called ARM64.
        Aarch64,
    }
}

formats!(Display for Architecture, |it, f| fmt::Display::fmt(&it.to_ir(), f));

impl ComponentResults {
    /// Its instruction set.
    pub fn architecture(&self) -> Architecture {
        Architecture::from_ir(self.heading().architecture)
    }
}

impl Profile {
    /// The component's instruction set.
    pub fn architecture(&self) -> Architecture {
        Architecture::from_ir(self.architecture)
    }
}
