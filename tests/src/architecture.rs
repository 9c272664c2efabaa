//! All that the harness does differently for each instruction set.

use std::ffi::OsString;

use crate::folder::Folder;
use crate::oracle::{Executions, callgrind};
use crate::process::Run;

/// An instruction set whose programs the tests can build and run.
#[derive(Clone, Copy, Debug)]
pub enum Architecture {
    /// Runs natively.
    X86_64,
}

impl Architecture {
    /// Every hazard of `programs/portable/` is tested on each of these.
    pub const ALL: [Self; 1] = [Self::X86_64];

    /// The name of its tests, and of its own folder of hazards.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
        }
    }

    /// The command that does for this instruction set what `compiler` does for the host.
    pub fn compiler(self, compiler: &str) -> String {
        match self {
            Self::X86_64 => compiler.to_owned(),
        }
    }

    /// The command that runs a program of `folder`.
    pub fn run(self, folder: &Folder, program: &str) -> Run {
        match self {
            Self::X86_64 => folder.run(&format!("./{program}")),
        }
    }

    /// Runs the first of `files` in a simulator, and tells what ran in each of them.
    pub fn simulate(self, folder: &Folder, files: &[String], arguments: &[OsString]) -> Vec<Executions> {
        match self {
            Self::X86_64 => callgrind::simulate(folder, files, arguments),
        }
    }
}
