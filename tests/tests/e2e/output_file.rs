//! The output appears whole or not at all, and keeps what the input had.

use std::fs;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;

claims![
    output_is_reproducible: ["rewrite", "count"],
    the_input_is_not_changed,
    output_may_replace_the_input,
    output_may_replace_a_running_program,
    a_hard_link_to_the_old_output_is_not_changed,
    a_failed_write_loses_nothing,
    a_missing_output_folder_is_named,
    several_files_go_into_a_folder,
    two_inputs_with_one_name_are_refused,
    permissions_are_kept: ["755", "700", "555", "644", "775"],
    an_appended_payload_is_found_in_every_way,
    code_that_cannot_reach_its_data_works_or_is_refused,
    output_needs_no_further_library,
];

const TICKS: &str = "subjects/ticks.c";

fn output_is_reproducible(folder: &Folder, tool: &str) {
    let outputs = ["1", "2", "7"].map(|threads| {
        let run = folder.run(&format!("regraft {tool} -o out")).arg(installed("libstdc++.so.6"));
        run.env("RAYON_NUM_THREADS", threads).succeed();
        folder.read("out")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

fn the_input_is_not_changed(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let before = folder.read("program");
    folder.run("regraft count program -o counted").succeed();
    assert!(folder.read("program") == before);
    assert_eq!(folder.files(), ["counted", "program"]);
}

fn output_may_replace_the_input(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let expected = folder.run("./program").succeed();
    folder.run("regraft count program -o program").succeed();
    folder.run("./program").attempt().assert_same_as(&expected);
    assert_eq!(folder.report().entries("tick"), 100);
}

fn output_may_replace_a_running_program(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/server.c");
    let mut old = folder.run("./program").start();
    old.ask("1");
    folder.run("regraft count program -o program").succeed();
    assert_eq!(old.ask("1"), "done");
    folder.run("./program").input("4\n").succeed();
    assert_eq!(folder.report().entries("tick"), 8);
}

fn a_hard_link_to_the_old_output_is_not_changed(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let before = folder.read("program");
    fs::hard_link(folder.path("program"), folder.path("link")).unwrap();
    folder.run("regraft count program -o link").succeed();
    assert!(folder.read("program") == before && folder.read("link") != before);
}

/// A limit on file size stands in for a full disk.
fn a_failed_write_loses_nothing(folder: &Folder) {
    folder.copy(installed("gzip"), "gzip");
    let before = folder.read("gzip");
    for output in ["gzip", "fresh"] {
        let limited = folder.run("prlimit --fsize=20000").arg(regraft_tests::product::binary());
        limited.args(["count", "gzip", "-o", output]).attempt().assert_refused(1, &[output]);
        assert_eq!(folder.files(), ["gzip"]);
        assert!(folder.read("gzip") == before);
    }
}

fn a_missing_output_folder_is_named(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    folder.run("regraft count program -o no/such/folder/out").attempt().assert_refused(1, &["no/such/folder"]);
}

fn several_files_go_into_a_folder(folder: &Folder) {
    folder.compiler("gcc -O2", TICKS, "first").succeed();
    folder.child("deep").compiler("gcc -O0", TICKS, "second").succeed();
    assert_eq!(folder.run("regraft count first deep/second -o out").json().components.len(), 2);
    assert_eq!(folder.child("out").files(), ["first", "second"]);
    folder.assert_same_behaviour("./first", "out/first");
    folder.assert_same_behaviour("deep/second", "out/second");
    assert_eq!(folder.report().components.len(), 2);
}

fn two_inputs_with_one_name_are_refused(folder: &Folder) {
    folder.child("a").compile("gcc -O2", TICKS);
    folder.child("b").compile("gcc -O0", TICKS);
    let outcome = folder.run("regraft count a/program b/program -o out").attempt();
    assert!(matches!(outcome.status.code(), Some(1 | 2)) && outcome.stderr.contains("program"), "{outcome}");
    assert!(!folder.path("out/program").exists());
}

fn permissions_are_kept(folder: &Folder, octal: &str) {
    let mode = u32::from_str_radix(octal, 8).unwrap();
    folder.compile("gcc -O2", TICKS);
    folder.set_mode("program", mode);
    folder.run("regraft count program -o counted").succeed();
    assert_eq!(folder.mode("counted"), mode);
}

fn an_appended_payload_is_found_in_every_way(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/payload.c");
    let (program, payload) = (folder.read("program"), payload());
    folder.write_program("archive", &[&program[..], &payload].concat());
    folder.run("regraft rewrite archive -o once").succeed();
    folder.run("regraft count once -o twice").succeed();
    let run = |name| folder.run(&format!("./{name} {}", program.len())).text();
    assert_eq!([run("once"), run("twice")], [run("archive"), run("archive")]);
}

/// What `subjects/payload.c` looks for.
pub fn payload() -> Vec<u8> {
    let (mut random, size) = (fastrand::Rng::with_seed(1), 10_001_u32);
    (0..size).map(|_| random.u8(..)).chain(size.to_le_bytes()).collect()
}

fn code_that_cannot_reach_its_data_works_or_is_refused(folder: &Folder) {
    folder.compile("gcc -O2 -mcmodel=medium", "subjects/huge.c");
    let outcome = folder.run("regraft count program -o counted").attempt();
    if outcome.status.success() {
        folder.assert_same_behaviour("./program", "./counted");
    } else {
        outcome.assert_refused(1, &["program"]);
        assert_eq!(folder.files(), ["program"]);
    }
}

fn output_needs_no_further_library(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    let needed = |file| {
        let tags = folder.run("readelf --dynamic").arg(file).text();
        tags.lines().filter(|tag| tag.contains("(NEEDED)")).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(needed("program").len(), 1);
    assert_eq!(needed("counted"), needed("program"));
}
