//! Input that is wrong or damaged gets an error, and never a crash.

use fastrand::Rng;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::process::Outcome;
use regraft_tests::{claims, product};

claims![
    a_damaged_program_never_crashes_regraft: ["g++ -O2 -g", "clang++-19 -O2 -fuse-ld=lld -no-pie -s"],
    a_damaged_output_never_crashes_regraft,
    damaged_data_never_crashes_regraft,
    the_error_names_the_file_and_the_output_is_kept: [
        "empty", "script", "header-only", "cut-short", "other-machine", "32-bit", "big-endian", "core",
    ],
    an_object_file_is_refused,
    a_debug_file_is_refused,
    a_folder_or_a_missing_file_is_refused,
    a_folder_without_data_is_refused,
];

const UNWINDING: &str = "portable/unwinding_passes_through_moved_code.cpp";

/// As after a broken download or a bad disk. The tables at both ends are hit most.
fn damaged(content: &[u8], random: &mut Rng) -> Vec<u8> {
    if random.u32(..5) == 0 {
        return content[..random.usize(..content.len())].to_vec();
    }
    let mut changed = content.to_vec();
    for _ in 0..[1, 4, 32][random.usize(..3)] {
        let reach = [64, 4096, content.len()][random.usize(..3)].min(content.len());
        let distance = random.usize(..reach);
        let index = if random.bool() { distance } else { content.len() - 1 - distance };
        changed[index] = [0, 255, random.u8(..)][random.usize(..3)];
    }
    changed
}

/// The limits turn a huge allocation, a huge output or an endless loop into a prompt end.
pub(crate) fn limited(folder: &Folder, arguments: &str) -> Outcome {
    let limited = folder.run("prlimit --data=2147483648 --fsize=268435456 --cpu=20 --core=0").arg(product::binary());
    limited.args(arguments.split(' ')).attempt()
}

pub(crate) fn assert_no_crash(folder: &Folder, arguments: &str, seed: u64) {
    let outcome = limited(folder, arguments);
    let orderly = matches!(outcome.status.code(), Some(0 | 1)) && !outcome.stderr.contains("panicked");
    assert!(orderly, "seed {seed}: {outcome}");
}

fn damage_repeatedly(folder: &Folder, file: &str, seeds: u64) {
    let whole = folder.read(file);
    for seed in 0..seeds {
        folder.write("damaged", damaged(&whole, &mut Rng::with_seed(seed)));
        let command = if seed % 4 == 0 { "inspect damaged" } else { "count damaged -o out" };
        assert_no_crash(folder, command, seed);
    }
}

fn a_damaged_program_never_crashes_regraft(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, UNWINDING);
    damage_repeatedly(folder, "program", 300);
}

fn a_damaged_output_never_crashes_regraft(folder: &Folder) {
    folder.compile("g++ -O2", UNWINDING);
    folder.run("regraft rewrite program -o moved").succeed();
    damage_repeatedly(folder, "moved", 200);
}

fn damaged_data_never_crashes_regraft(folder: &Folder) {
    folder.compile_and_count("g++ -O2", UNWINDING);
    folder.run("./counted").succeed();
    let data = folder.child("regraft.data");
    let files: Vec<_> = data.files().into_iter().map(|file| (data.read(&file), file)).collect();
    let files: Vec<_> = files.into_iter().filter(|(content, _)| !content.is_empty()).collect();
    for seed in 0..120 {
        let mut random = Rng::with_seed(seed);
        let (whole, file) = &files[random.usize(..files.len())];
        data.write(file, damaged(whole, &mut random));
        assert_no_crash(folder, "report regraft.data", seed);
        assert_no_crash(folder, "reset regraft.data", seed);
        data.write(file, whole);
    }
}

fn assert_every_command_refuses(folder: &Folder, file: &str) {
    folder.write("out", "precious");
    for command in ["regraft count -o out", "regraft rewrite -o out", "regraft inspect"] {
        folder.run(command).arg(file).attempt().assert_refused(1, &[file]);
    }
    assert_eq!(folder.read("out"), b"precious");
}

fn the_error_names_the_file_and_the_output_is_kept(folder: &Folder, fault: &str) {
    let mut bytes = std::fs::read(installed("gzip")).unwrap();
    match fault {
        "empty" => bytes.clear(),
        "script" => bytes = b"#!/bin/sh\n".to_vec(),
        "header-only" => bytes.truncate(64),
        "cut-short" => bytes.truncate(bytes.len() / 2),
        "other-machine" => bytes[18] = 243,
        "32-bit" => bytes[4] = 1,
        "big-endian" => bytes[5] = 2,
        "core" => bytes[16] = 4,
        _ => unreachable!(),
    }
    folder.write("suspect", bytes);
    assert_every_command_refuses(folder, "suspect");
}

fn an_object_file_is_refused(folder: &Folder) {
    folder.compiler("gcc -c", "subjects/ticks.c", "ticks.o").succeed();
    assert_every_command_refuses(folder, "ticks.o");
}

/// It has the headers of a program, and none of the code.
fn a_debug_file_is_refused(folder: &Folder) {
    folder.compile("gcc -g", "subjects/ticks.c");
    folder.run("objcopy --only-keep-debug program program.debug").succeed();
    folder.run("regraft count program.debug -o out").attempt().assert_refused(1, &["program.debug"]);
}

fn a_folder_or_a_missing_file_is_refused(folder: &Folder) {
    folder.child("somewhere");
    assert_every_command_refuses(folder, "absent");
    folder.run("regraft count somewhere -o out").attempt().assert_refused(1, &["somewhere", "directory"]);
}

fn a_folder_without_data_is_refused(folder: &Folder) {
    folder.child("vacant");
    for command in ["regraft report nowhere", "regraft report vacant", "regraft reset nowhere"] {
        let (_, name) = command.rsplit_once(' ').unwrap();
        folder.run(command).attempt().assert_refused(1, &[name]);
    }
}
