//! Instruction counts of x86-64 programs, from Valgrind's callgrind.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::Executions;
use crate::folder::Folder;

const COMMAND: &str = "valgrind --tool=callgrind --vgdb=no --dump-instr=yes --dump-line=no --skip-plt=no \
                       --compress-pos=no --compress-strings=no --callgrind-out-file=callgrind.out";

pub(crate) fn simulate(folder: &Folder, files: &[String], arguments: &[OsString]) -> Vec<Executions> {
    folder.run(COMMAND).arg(folder.path(&files[0])).args(arguments).succeed();
    let profile = String::from_utf8_lossy(&folder.read("callgrind.out")).into_owned();
    files.iter().map(|file| executions(folder, file, &profile)).collect()
}

fn executions(folder: &Folder, file: &str, profile: &str) -> Executions {
    let text = folder.elf(file).text.expect("the file has a .text section");
    let mut counts: BTreeMap<_, _> = (instruction_counts(profile, &folder.path(file)).into_iter())
        .filter(|(address, count)| text.contains(address) && *count > 0)
        .map(|(address, count)| (address, Some(count)))
        .collect();
    assert!(!counts.is_empty(), "callgrind saw nothing run in {file}");
    // Callgrind counts each round of a repeated string instruction.
    for address in repeated_instructions(folder, file) {
        counts.entry(address).and_modify(|count| *count = None);
    }
    Executions { text, counts }
}

fn instruction_counts(profile: &str, file: &Path) -> BTreeMap<u64, u64> {
    let mut counts = BTreeMap::new();
    let (mut in_file, mut after_call) = (false, false);
    for line in profile.lines() {
        if let Some(object) = line.strip_prefix("ob=") {
            in_file = Path::new(object) == file;
        } else if let Some((address, count)) = line.strip_prefix("0x").and_then(|rest| rest.split_once(' ')) {
            // The line after `calls=` holds the cost of the callee.
            if in_file && !after_call {
                let address = u64::from_str_radix(address, 16).expect("an address is hexadecimal");
                *counts.entry(address).or_default() += count.parse::<u64>().expect("a cost is a number");
            }
        }
        after_call = line.starts_with("calls=");
    }
    counts
}

fn repeated_instructions(folder: &Folder, file: &str) -> Vec<u64> {
    (folder.run("objdump --disassemble --no-show-raw-insn").arg(file).text().lines())
        .filter_map(|line| line.split_once(":\t"))
        .filter(|(_, instruction)| instruction.starts_with("rep") && !instruction.contains("ret"))
        .filter_map(|(address, _)| u64::from_str_radix(address.trim(), 16).ok())
        .collect()
}
