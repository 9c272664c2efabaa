//! All that the harness does differently for each instruction set.

use std::ffi::OsString;

use crate::emulator::Cpu;
use crate::folder::Folder;
use crate::oracle::{Executions, callgrind, qemu};
use crate::process::Run;

/// An instruction set whose programs the tests can build and run.
#[derive(Clone, Copy, Debug)]
pub enum Architecture {
    /// Runs natively.
    X86_64,
    /// Runs under qemu-user.
    Aarch64(Cpu),
}

impl Architecture {
    /// AArch64 as every core has it.
    pub const AARCH64: Self = Self::Aarch64(Cpu::CortexA53);

    /// Each of these has a folder of hazards.
    pub const ALL: [Self; 2] = [Self::X86_64, Self::AARCH64];

    /// The name of its tests, and of its own folder of hazards.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64(_) => "aarch64",
        }
    }

    /// The command that does for this instruction set what `command` does for the host. It names
    /// a compiler or one of the binutils.
    pub fn tool(self, command: &str) -> String {
        match self {
            Self::X86_64 => command.to_owned(),
            Self::Aarch64(_) if command.starts_with("clang") => format!("{command} --target=aarch64-linux-gnu"),
            Self::Aarch64(_) => format!("aarch64-linux-gnu-{command}"),
        }
    }

    /// The command that runs a program of `folder`.
    pub fn run(self, folder: &Folder, program: &str) -> Run {
        match self {
            Self::X86_64 => folder.run(&format!("./{program}")),
            Self::Aarch64(cpu) => cpu.emulator(folder).arg(folder.path(program)),
        }
    }

    /// Runs the first of `files` in a simulator, and tells what ran in each of them.
    pub fn simulate(self, folder: &Folder, files: &[String], arguments: &[OsString]) -> Vec<Executions> {
        match self {
            Self::X86_64 => callgrind::simulate(folder, files, arguments),
            Self::Aarch64(cpu) => qemu::simulate(cpu, folder, files, arguments),
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.name())
    }
}
