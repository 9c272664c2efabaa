//! Windows files that regraft does not support, and damaged ones.

use std::mem::offset_of;

use fastrand::Rng;
use object::pe::{self, ImageNtHeaders64};
use regraft_tests::folder::Folder;
use regraft_tests::pe::Pe;
use regraft_tests::{claims, sources, wine};

use super::{STRUCTURED, compile};
use crate::bad_input::assert_no_crash;

claims![
    a_file_for_another_processor_is_refused_by_name: ["i686 32-bit", "aarch64 ARM64"],
    other_kinds_of_file_are_refused_by_name: [".NET", "driver", "MS-DOS", "cut short"],
    a_damaged_file_never_crashes_regraft: ["program.exe", "program.pdb", "counted.exe"],
];

fn assert_refused(folder: &Folder, word: &str) {
    folder.run("regraft count program.exe -o counted.exe").attempt().assert_refused(1, &["program.exe", word]);
    assert!(!folder.files().iter().any(|file| file.starts_with("counted")));
}

fn a_file_for_another_processor_is_refused_by_name(folder: &Folder, case: &str) {
    let (processor, word) = case.split_once(' ').expect("a case has two words");
    folder.write("program.c", "int start(void) { return 0; }");
    let flags = "-fuse-ld=lld -nostdlib -Wl,/entry:start,/subsystem:console program.c -o program.exe";
    folder.run(&format!("clang-19 --target={processor}-pc-windows-msvc {flags}")).succeed();
    assert_refused(folder, word);
}

fn other_kinds_of_file_are_refused_by_name(folder: &Folder, kind: &str) {
    compile(folder, "msvc -O2", STRUCTURED);
    let mut file = Pe::parse(folder.read("program.exe"));
    let headers = file.headers_offset();
    match kind {
        ".NET" => file.set_directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR, 0x2000, 72),
        "driver" => file.bytes[headers + offset_of!(ImageNtHeaders64, optional_header.subsystem)] = 1,
        "MS-DOS" => file.bytes[headers] = 0,
        _ => file.bytes.truncate(file.bytes.len() / 2),
    }
    folder.write("program.exe", file.bytes);
    assert_refused(folder, kind);
}

/// Most of both kinds of file is zeros that nothing reads, so the damage goes near other bytes.
fn a_damaged_file_never_crashes_regraft(folder: &Folder, victim: &str) {
    let inputs = [sources::program("windows/compact_exception_tables_keep_their_meaning.S"), wine::part("catcher.cpp")];
    wine::compile(folder, "msvc -O1", &inputs, "program.exe");
    folder.run("regraft count program.exe -o counted.exe").succeed();
    let whole = folder.read(victim);
    let places: Vec<usize> = (0..whole.len() - 4).filter(|&place| !matches!(whole[place], 0 | 0xff)).collect();
    for seed in 0..200 {
        let (mut random, mut damaged) = (Rng::with_seed(seed), whole.clone());
        for _ in 0..[1, 3, 12][random.usize(..3)] {
            damaged[places[random.usize(..places.len())] + random.usize(..4)] =
                [0, 255, random.u8(..)][random.usize(..3)];
        }
        folder.write(victim, damaged);
        assert_no_crash(folder, &format!("count {} -o output.exe", victim.replace(".pdb", ".exe")), seed);
    }
}
