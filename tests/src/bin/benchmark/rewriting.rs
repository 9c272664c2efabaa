//! The time and memory that regraft itself takes.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;

use crate::measure::{Cost, best};
use crate::table::Table;

pub fn rows(table: &mut Table) {
    table.row("rewriting: count cc1, beside BOLT", beside_bolt);
    table.row("rewriting: one procedure of cc1", one_procedure);
    table.row("rewriting: libLLVM, beside cc1", growth);
    table.row("rewriting: one huge procedure", huge_procedure);
}

/// regraft adds a counter to every block, where BOLT only rewrites.
fn beside_bolt(folder: &Folder) -> String {
    let on_cc1 = |command| folder.run(command).arg(installed("cc1"));
    let [ours] = best(3, ["regraft count -o ours"], on_cc1);
    let [bolt] = best(1, ["llvm-bolt-19 --allow-stripped -o bolt"], on_cc1);
    format!(
        "{:.1}x faster ({:.2} s, {:.2} s), in 1/{:.1} of the memory ({:.0} MiB, {:.0} MiB)",
        bolt.wall_seconds / ours.wall_seconds,
        ours.wall_seconds,
        bolt.wall_seconds,
        bolt.peak_mib / ours.peak_mib,
        ours.peak_mib,
        bolt.peak_mib,
    )
}

fn one_procedure(folder: &Folder) -> String {
    let commands = ["regraft count --only main -o one", "regraft count -o all"];
    let [one, all] = best(3, commands, |command| folder.run(command).arg(installed("cc1")));
    format!("1/{:.1} of the processor time for all ({:.2} s)", all.cpu_seconds / one.cpu_seconds, one.cpu_seconds)
}

/// Linear growth makes both ratios 1.
fn growth(folder: &Folder) -> String {
    let files = ["libLLVM.so.19.1", "cc1"];
    files.iter().for_each(|file| folder.copy(installed(file), file));
    let [large, small] = per_mebibyte(folder, "count", files);
    let (time, memory) = (large.wall_seconds / small.wall_seconds, large.peak_mib / small.peak_mib);
    format!("{time:.2}x of the time and {memory:.2}x of the memory, for a MiB of code")
}

/// Linear growth makes both ratios 1.
fn huge_procedure(folder: &Folder) -> String {
    for (name, blocks) in [("large", 400_000), ("small", 100_000)] {
        folder.write("tangle.s", tangle(blocks));
        folder.run("gcc tangle.s -o").arg(name).succeed();
    }
    let [large, small] = per_mebibyte(folder, "count", ["large", "small"]);
    let (time, memory) = (large.wall_seconds / small.wall_seconds, large.peak_mib / small.peak_mib);
    format!("{time:.2}x of the time and {memory:.2}x of the memory for each of 400,000 blocks, as of 100,000")
}

/// A `main` with calls, loops, and branches near and far.
fn tangle(blocks: usize) -> String {
    let block = |index: usize| {
        let end = match index % 8 {
            0 => "call leaf".to_owned(),
            3 => format!("js .L{}", index.saturating_sub(index % 37)),
            7 => format!("jo .L{}", index * 7919 % blocks),
            _ => format!("jne .L{}", blocks.min(index + 2 + index % 5)),
        };
        format!(".L{index}: add $1, %eax\ncmp ${index}, %eax\n{end}\n")
    };
    let body = String::from_iter((0..blocks).map(block));
    let end = ".size main, . - main\n.section .note.GNU-stack, \"\", @progbits";
    format!(".globl main\n.type main, @function\nleaf: ret\nmain:\n{body}.L{blocks}: ret\n{end}\n")
}

/// What `tool` costs for each mebibyte of a file's `.text`.
pub fn per_mebibyte(folder: &Folder, tool: &str, files: [&str; 2]) -> [Cost; 2] {
    let costs = best(3, files, |file| folder.run(&format!("regraft {tool} {file} -o output")));
    [0, 1].map(|index| {
        let text = folder.elf(files[index]).text.expect("the file has a .text section");
        let size = (text.end - text.start) as f64 / f64::from(1 << 20);
        let Cost { cpu_seconds, wall_seconds, peak_mib } = costs[index];
        Cost { cpu_seconds: cpu_seconds / size, wall_seconds: wall_seconds / size, peak_mib: peak_mib / size }
    })
}
