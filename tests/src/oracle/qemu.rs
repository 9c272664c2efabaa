//! Instruction counts of AArch64 programs, from QEMU's log of the blocks that it translates and runs.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::ops::Range;

use super::Executions;
use crate::emulator::Cpu;
use crate::folder::Folder;

const INSTRUCTION_SIZE: u64 = 4;

/// How many instructions a run took.
pub struct Totals {
    /// In the whole process, the loader and libraries included.
    pub process: u64,
    /// In the program's own file.
    pub program: u64,
}

/// Runs `program` and counts its instructions.
pub fn count_instructions(cpu: Cpu, folder: &Folder, program: &str, arguments: &[OsString]) -> Totals {
    let base = load_addresses(cpu, folder, &[program.to_owned()], arguments)[0];
    let elf = folder.elf(program);
    let counts = trace(cpu, folder, &[], program, arguments);
    let own = counts.iter().filter(|(address, _)| elf.maps(address.wrapping_sub(base)));
    Totals { process: counts.values().sum(), program: own.map(|(_, count)| count).sum() }
}

pub(crate) fn simulate(cpu: Cpu, folder: &Folder, files: &[String], arguments: &[OsString]) -> Vec<Executions> {
    // QEMU lays a process out the same way each time, so one run can tell the next what to log.
    let bases = load_addresses(cpu, folder, files, arguments);
    let texts: Vec<_> = files.iter().map(|file| folder.elf(file).text.expect("the file has a .text section")).collect();
    let loaded: Vec<_> = texts.iter().zip(&bases).map(|(text, base)| base + text.start..base + text.end).collect();
    let all = trace(cpu, folder, &loaded, &files[0], arguments);
    (files.iter().zip(texts).zip(bases).zip(loaded))
        .map(|(((file, text), base), loaded)| {
            let counts: BTreeMap<_, _> =
                all.range(loaded).map(|(address, count)| (address - base, Some(*count))).collect();
            assert!(!counts.is_empty(), "QEMU saw nothing run in {file}");
            Executions { text, counts }
        })
        .collect()
}

/// What is added to the addresses of each of `files`. QEMU tells for the program, and glibc's loader for the rest.
fn load_addresses(cpu: Cpu, folder: &Folder, files: &[String], arguments: &[OsString]) -> Vec<u64> {
    let emulator = cpu.emulator(folder).args(["-d", "page", "-E", "LD_DEBUG=files"]);
    let log = emulator.arg(folder.path(&files[0])).args(arguments).succeed().stderr;
    let value_after = |anchor: &str, label: &str| {
        let (_, rest) = log.split_once(anchor)?.1.split_once(label)?;
        hexadecimal(rest.split_whitespace().next()?)
    };
    let elf = folder.elf(&files[0]);
    let code = elf.loads().find(|load| load.flags & libc::PF_X != 0).expect("a program has code");
    let program = value_after("start_brk", "start_code").map(|start| start - code.memory.start);
    let libraries = files[1..].iter().map(|file| value_after(&format!("{file} [0];  generating link map"), "base:"));
    ([program].into_iter().chain(libraries).zip(files))
        .map(|(base, file)| base.unwrap_or_else(|| panic!("the log does not say where {file} was loaded")))
        .collect()
}

/// How often each instruction ran, in `ranges` or else anywhere. The log is too large for a file.
fn trace(
    cpu: Cpu,
    folder: &Folder,
    ranges: &[Range<u64>],
    program: &str,
    arguments: &[OsString],
) -> BTreeMap<u64, u64> {
    let mut emulator = cpu.emulator(folder).args(["-d", "in_asm,exec,nochain"]);
    if !ranges.is_empty() {
        let ranges: Vec<_> = ranges.iter().map(|range| format!("{:#x}..{:#x}", range.start, range.end - 1)).collect();
        emulator = emulator.args(["-dfilter", &ranges.join(",")]);
    }
    let mut log = Log::default();
    emulator.arg(folder.path(program)).args(arguments).succeed_with_log(|line| log.read(line));
    log.instruction_counts()
}

#[derive(Default)]
struct Log {
    /// The block whose instructions are being listed.
    listing: Option<Range<u64>>,
    /// The end of the latest translation at each address.
    ends: HashMap<u64, u64>,
    /// By the addresses of the translation and of the block: its end, and how often it ran.
    /// One block may have several translations, of different lengths.
    runs: HashMap<(u64, u64), (u64, u64)>,
}

impl Log {
    fn read(&mut self, line: &str) {
        if let Some(entry) = line.strip_prefix("Trace ") {
            let key = block_of(entry, 1).unwrap_or_else(|| panic!("cannot read {line:?}"));
            self.runs.entry(key).or_insert_with(|| (self.ends[&key.1], 0)).1 += 1;
        } else if let Some(entry) = line.strip_prefix("Stopped execution") {
            // It was logged, and then a signal came before its first instruction.
            let key = block_of(entry, 0).unwrap_or_else(|| panic!("cannot read {line:?}"));
            self.runs.get_mut(&key).expect("a stopped block was logged").1 -= 1;
        } else if let Some(address) =
            line.split_once(":  ").and_then(|(start, _)| hexadecimal(start.strip_prefix("0x")?))
        {
            let start = self.listing.as_ref().map_or(address, |block| block.start);
            self.listing = Some(start..address + INSTRUCTION_SIZE);
        } else if line.is_empty() {
            self.ends.extend(self.listing.take().map(|block| (block.start, block.end)));
        }
    }

    fn instruction_counts(&self) -> BTreeMap<u64, u64> {
        let mut counts = BTreeMap::new();
        for (&(_, start), &(end, runs)) in self.runs.iter().filter(|(_, (_, runs))| *runs > 0) {
            for address in (start..end).step_by(INSTRUCTION_SIZE as usize) {
                *counts.entry(address).or_default() += runs;
            }
        }
        counts
    }
}

/// Reads `… TRANSLATION [FIELD/FIELD…] …`, where the block's address is one of the fields.
fn block_of(entry: &str, field: usize) -> Option<(u64, u64)> {
    let (before, fields) = entry.split_once(" [")?;
    Some((hexadecimal(before.rsplit(' ').next()?)?, hexadecimal(fields.split(['/', ']']).nth(field)?)?))
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_translation_counts_with_its_own_length_unless_it_was_stopped() {
        let text = "IN: main\n0x100:  d503201f  nop\n0x104:  d65f03c0  ret\n\n\
                    Trace 0: 0xa0 [1/0100/1/200] main\n\
                    IN: main\n0x100:  d503201f  nop\n\n\
                    Trace 1: 0xb0 [1/0100/1/201] main\n\
                    Trace 0: 0xa0 [1/0100/1/200] main\n\
                    Trace 0: 0xa0 [1/0100/1/200] main\n\
                    Stopped execution of TB chain before 0xa0 [0100] main";
        let mut log = Log::default();
        text.lines().for_each(|line| log.read(line));
        assert_eq!(log.instruction_counts(), [(0x100, 3), (0x104, 2)].into());
    }
}
