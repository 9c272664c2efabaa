//! AArch64. An emulator's time says little about a real core's, so its instructions are counted instead.

use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::oracle::qemu;
use regraft_tests::packages::{arm64, installed};
use regraft_tests::workloads;

use crate::rewriting::per_mebibyte;
use crate::table::Table;

const TOOLS: [&str; 3] = ["rewrite", "cover", "count"];

pub fn rows(table: &mut Table) {
    for tool in TOOLS {
        for program in ["bc", "lua5.4"] {
            table.row(&format!("aarch64 run: {tool} {program}"), |folder| added_instructions(folder, tool, program));
        }
    }
    for tool in TOOLS {
        table.row(&format!("aarch64 rewriting: {tool} python3.11"), |folder| beside_x86_64(folder, tool));
    }
}

fn added_instructions(folder: &Folder, tool: &str, program: &str) -> String {
    let arguments = workloads::brief(program, folder);
    folder.copy(arm64(program), "old");
    folder.run(&format!("regraft {tool} old -o new")).succeed();
    let [old, new] = ["old", "new"].map(|file| qemu::count_instructions(Cpu::CortexA53, folder, file, &arguments));
    assert!(tool == "rewrite" || folder.report().executed_blocks() > 500, "the probes recorded too little");
    format!(
        "{:.4}x of {:.1} million instructions; {:.4}x of the {:.1} million in the program itself",
        new.process as f64 / old.process as f64,
        old.process as f64 / 1e6,
        new.program as f64 / old.program as f64,
        old.program as f64 / 1e6,
    )
}

fn beside_x86_64(folder: &Folder, tool: &str) -> String {
    folder.copy(arm64("python3.11"), "aarch64");
    folder.copy(installed("python3.11"), "x86-64");
    let [aarch64, x86_64] = per_mebibyte(folder, tool, ["aarch64", "x86-64"]).map(|cost| 1e3 * cost.wall_seconds);
    format!("{:.2}x of x86-64's time ({aarch64:.0} ms, {x86_64:.0} ms for a MiB of code)", aarch64 / x86_64)
}
