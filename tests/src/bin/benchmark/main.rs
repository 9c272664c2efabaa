//! Prints what regraft costs, as ratios to baselines that are measured in the same run.
//!
//! `cargo run --release -p regraft-tests --bin benchmark [FILTER]` measures the rows whose name
//! has FILTER in it. Use an idle machine.

use std::process::{ExitCode, Stdio};
use std::time::Instant;
use std::{env, mem};

use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::oracle::qemu;
use regraft_tests::packages::{arm64, installed};
use regraft_tests::process::Run;
use regraft_tests::workloads;

const PROGRAMS: [&str; 4] = ["lua5.4", "python3.11", "zstd", "cc1"];
const EMULATED_PROGRAMS: [&str; 2] = ["bc", "lua5.4"];
const TOOL_ROW: &str = "counting cc1, beside BOLT";
const START_UP_ROW: &str = "start-up";

#[derive(Clone, Copy)]
struct Cost {
    cpu_seconds: f64,
    wall_seconds: f64,
    peak_mib: f64,
}

fn main() -> ExitCode {
    let filter = env::args().nth(1).unwrap_or_default();
    let scratch = tempfile::tempdir().expect("a scratch folder can be made");
    let folder = Folder::at(scratch.path());
    let mut measured = false;
    let mut wanted = |row: &str| {
        measured |= row.contains(&filter);
        row.contains(&filter)
    };
    for tool in ["rewrite", "count"] {
        let chosen = PROGRAMS.iter().filter(|program| wanted(&format!("run time: {tool} {program}")));
        let ratios: Vec<_> = chosen.map(|program| slowdown(&folder, tool, program)).collect();
        if ratios.len() == PROGRAMS.len() {
            let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            println!("{:<34}{mean:.3}x", format!("run time: {tool}, geometric mean"));
        }
    }
    if wanted(TOOL_ROW) {
        beside_bolt(&folder);
    }
    if wanted(START_UP_ROW) {
        start_up(&folder);
    }
    for tool in ["rewrite", "count"] {
        for program in EMULATED_PROGRAMS {
            let row = format!("aarch64 run: {tool} {program}");
            if wanted(&row) {
                added_instructions(&folder, &row, tool, program);
            }
        }
    }
    for tool in ["rewrite", "count"] {
        let row = format!("aarch64 tool: {tool} python3.11");
        if wanted(&row) {
            beside_x86_64(&folder, &row, tool);
        }
    }
    if measured {
        return ExitCode::SUCCESS;
    }
    eprintln!("no row has {filter:?} in its name; try \"run time\", \"count lua\", \"BOLT\" or \"aarch64\"");
    ExitCode::from(2)
}

fn slowdown(scratch: &Folder, tool: &str, program: &str) -> f64 {
    let folder = scratch.child(&format!("{tool}-{program}"));
    let arguments = workloads::long(program, &folder);
    folder.copy(installed(program), "old");
    folder.run(&format!("regraft {tool} old -o new")).succeed();
    let [old, new] = best(7, ["./old", "./new"], |path| folder.run(path).args(&arguments).env("PYTHONHASHSEED", "0"));
    assert!(tool == "rewrite" || folder.report().executed_blocks() > 500, "the counters recorded too little");
    let ratio = new.cpu_seconds / old.cpu_seconds;
    println!("{:<34}{ratio:.3}x of {:.2} s", format!("run time: {tool} {program}"), old.cpu_seconds);
    ratio
}

/// regraft adds a counter to every block, where BOLT only rewrites.
fn beside_bolt(folder: &Folder) {
    let on_cc1 = |command| folder.run(command).arg(installed("cc1"));
    let [ours] = best(3, ["regraft count -o ours"], on_cc1);
    let [bolt] = best(1, ["llvm-bolt-19 --allow-stripped -o bolt"], on_cc1);
    println!(
        "{TOOL_ROW:<34}{:.1}x faster ({:.2} s, {:.2} s), in 1/{:.1} of the memory ({:.0} MiB, {:.0} MiB)",
        bolt.wall_seconds / ours.wall_seconds,
        ours.wall_seconds,
        bolt.wall_seconds,
        bolt.peak_mib / ours.peak_mib,
        ours.peak_mib,
        bolt.peak_mib,
    );
}

fn start_up(scratch: &Folder) {
    let folder = scratch.child("start-up");
    folder.compile_and_count("gcc -O2", "subjects/ticks.c");
    let [old, new] = best(300, ["./program 1", "./counted 1"], |command| folder.run(command));
    assert_eq!(folder.report().entries("tick"), 300);
    let (old, new) = (old.wall_seconds * 1e6, new.wall_seconds * 1e6);
    println!("{START_UP_ROW:<34}{:.2}x of {old:.0} µs, for a small counted program", new / old);
}

/// An emulator's time says little about a real core's, so this counts instructions.
fn added_instructions(scratch: &Folder, row: &str, tool: &str, program: &str) {
    let folder = scratch.child(&format!("aarch64-{tool}-{program}"));
    let arguments = workloads::brief(program, &folder);
    folder.copy(arm64(program), "old");
    folder.run(&format!("regraft {tool} old -o new")).succeed();
    let [old, new] = ["old", "new"].map(|file| qemu::count_instructions(Cpu::CortexA53, &folder, file, &arguments));
    assert!(tool == "rewrite" || folder.report().executed_blocks() > 500, "the counters recorded too little");
    println!(
        "{row:<34}{:.4}x of {:.1} million instructions; {:.4}x of the {:.1} million in the program itself",
        new.process as f64 / old.process as f64,
        old.process as f64 / 1e6,
        new.program as f64 / old.program as f64,
        old.program as f64 / 1e6,
    );
}

/// The time to rewrite a mebibyte of `.text`.
fn beside_x86_64(scratch: &Folder, row: &str, tool: &str) {
    let folder = scratch.child(&format!("aarch64-{tool}"));
    folder.copy(arm64("python3.11"), "aarch64");
    folder.copy(installed("python3.11"), "x86-64");
    let files = ["aarch64", "x86-64"];
    let costs = best(7, files, |file| folder.run(&format!("regraft {tool} {file} -o output")));
    let [aarch64, x86_64] = [0, 1].map(|index| {
        let text = folder.elf(files[index]).text.expect("the file has a .text section");
        costs[index].wall_seconds * 1e3 / ((text.end - text.start) as f64 / f64::from(1 << 20))
    });
    println!("{row:<34}{:.2}x of x86-64's time ({aarch64:.0} ms, {x86_64:.0} ms for a MiB of code)", aarch64 / x86_64);
}

/// The lowest costs of each command. They take turns, so that noise hits all alike.
fn best<'a, const N: usize>(turns: u32, commands: [&'a str; N], prepare: impl Fn(&'a str) -> Run) -> [Cost; N] {
    let mut lowest = commands.map(|command| cost(prepare(command)));
    for _ in 1..turns {
        for (lowest, command) in lowest.iter_mut().zip(commands) {
            let next = cost(prepare(command));
            lowest.cpu_seconds = lowest.cpu_seconds.min(next.cpu_seconds);
            lowest.wall_seconds = lowest.wall_seconds.min(next.wall_seconds);
            lowest.peak_mib = lowest.peak_mib.min(next.peak_mib);
        }
    }
    lowest
}

fn cost(run: Run) -> Cost {
    let mut command = run.into_command();
    let began = Instant::now();
    let id = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("the command starts").id();
    let pid = libc::pid_t::try_from(id).expect("a process id fits its type");
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the right types.
    let waited = unsafe { libc::wait4(pid, &raw mut status, 0, &raw mut usage) };
    let wall_seconds = began.elapsed().as_secs_f64();
    assert!(waited == pid && status == 0, "{command:?} failed with wait status {status}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Cost {
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        wall_seconds,
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
    }
}
