//! Runs AArch64 programs under qemu-user, with Debian's arm64 libraries.

use std::fmt;

use crate::folder::Folder;
use crate::packages::{arm64_root, installed};
use crate::process::Run;

/// An emulated core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cpu {
    /// ARMv8.0, so LSE atomics and all other extensions are illegal instructions.
    CortexA53,
    /// All that QEMU has: LSE, SVE, BTI and pointer authentication among them.
    Max,
}

impl Cpu {
    /// The value of QEMU's `-cpu`.
    pub fn option(self) -> &'static str {
        match self {
            Self::CortexA53 => "cortex-a53",
            // The architected signing algorithm is very slow to emulate.
            Self::Max => "max,pauth-impdef=on",
        }
    }

    /// QEMU, ready for more options and then a program.
    pub fn emulator(self, folder: &Folder) -> Run {
        // QEMU writes core files itself.
        let run = folder.run("prlimit --core=0").arg(installed("qemu-aarch64"));
        run.args(["-cpu", self.option(), "-L"]).arg(arm64_root())
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.option())
    }
}
