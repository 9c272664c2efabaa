//! Procedures of one instruction set, emitted for the other.

mod adoption;
mod instructions;
mod probes;
mod procedures;
mod refusals;

use std::fmt;

use libtest_mimic::Trial;
use regraft_tests::architecture::Architecture;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;

pub fn claims() -> Vec<Trial> {
    [adoption::claims(), instructions::claims(), probes::claims(), procedures::claims(), refusals::claims()]
        .into_iter()
        .flatten()
        .collect()
}

/// Code for one instruction set becomes code for the other.
#[derive(Clone, Copy)]
struct Direction {
    source: Architecture,
    target: Architecture,
}

/// The source may use any extension, and what is written for AArch64 needs none.
const FROM_AARCH64: Direction = Direction { source: Architecture::Aarch64(Cpu::Max), target: Architecture::X86_64 };
const FROM_X86_64: Direction = Direction { source: Architecture::X86_64, target: Architecture::AARCH64 };
const DIRECTIONS: [Direction; 2] = [FROM_X86_64, FROM_AARCH64];

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {}", self.source.name())
    }
}

impl Direction {
    /// The command that translates `file` to `translated.o`.
    fn translate(self, folder: &Folder, file: &str) -> regraft_tests::process::Run {
        folder.run(&format!("regraft translate {file} --to {} -o translated.o", self.target.name()))
    }

    /// Links a driver with the original library and with its translation, and compares what the two print.
    #[track_caller]
    fn assert_same_results(self, folder: &Folder, driver: &str, flags: &str, library: &str) {
        let output = |architecture: Architecture, routines: &str| {
            let compiler = format!("{} -O1 -fwrapv -ffp-contract=off -DDRIVER -I. {flags}", architecture.tool("gcc"));
            let link = folder.compiler(&compiler, &format!("translation/{driver}"), architecture.name());
            link.args([routines, "-lm", "-Wl,-rpath,$ORIGIN,--fatal-warnings"]).succeed();
            architecture.run(folder, architecture.name()).text()
        };
        let (expected, actual) = (output(self.source, library), output(self.target, "translated.o"));
        let differences: Vec<_> = expected.lines().zip(actual.lines()).filter(|(wanted, got)| wanted != got).collect();
        let shown: Vec<_> = differences.iter().take(30).map(|(wanted, got)| format!("{wanted}\n{got}")).collect();
        assert!(differences.is_empty(), "{} lines differ:\n{}", differences.len(), shown.join("\n"));
        assert!(!expected.is_empty() && expected.len() == actual.len());
    }
}
