//! Where counts go, and what happens when they cannot.

use std::os::unix::fs::chown;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::process::Outcome;

claims![
    the_default_is_in_the_folder_where_the_program_starts,
    the_option_is_remembered_as_an_absolute_path,
    the_variable_overrides_the_option,
    an_empty_variable_is_unset,
    an_empty_environment_is_no_obstacle: ["gcc -O2", "gcc -O2 -static"],
    a_set_uid_program_ignores_the_variable: ["gcc -O2", "gcc -O2 -static"],
    runs_add_up_and_outlive_the_binary,
    different_builds_are_kept_apart,
    different_selections_do_not_mix_their_counters,
    an_unusable_folder_costs_one_warning: ["gcc -O2", "gcc -O2 -static"],
    a_limit_on_file_size_costs_one_warning: ["gcc -O2", "gcc -O2 -static"],
    files_that_are_cut_short_do_not_harm_the_program,
    closed_standard_streams_stay_closed,
    rewrite_records_nothing,
    reset_zeroes_the_counts_and_keeps_other_files,
];

const TICKS: &str = "subjects/ticks.c";

fn ticks_in(folder: &Folder, data: &str) -> u64 {
    folder.run("regraft report").arg(data).json().entries("tick")
}

#[track_caller]
fn assert_only_warns(changed: &Outcome, original: &Outcome) {
    assert!(changed.status == original.status && changed.stdout == original.stdout, "{changed}");
    assert!(changed.stderr.lines().count() == 1 && changed.stderr.contains("regraft"), "{changed}");
}

fn the_default_is_in_the_folder_where_the_program_starts(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.child("elsewhere").run("../counted 7").succeed();
    assert_eq!(ticks_in(folder, "elsewhere/regraft.data"), 7);
    assert!(!folder.path("regraft.data").exists());
}

fn the_option_is_remembered_as_an_absolute_path(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    folder.run("regraft count program -o counted --data chosen").succeed();
    let elsewhere = folder.child("elsewhere");
    elsewhere.run("../counted 7").succeed();
    assert_eq!(ticks_in(folder, "chosen"), 7);
    assert!(elsewhere.files().is_empty());
}

fn the_variable_overrides_the_option(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    folder.run("regraft count program -o counted --data chosen").succeed();
    folder.run("./counted 5").env("REGRAFT_DATABASE", "wrong").env("MY_REGRAFT_DATA", "wrong").succeed();
    folder.run("./counted 7").env("REGRAFT_DATA", "my data ü").succeed();
    assert_eq!((ticks_in(folder, "chosen"), ticks_in(folder, "my data ü")), (5, 7));
}

fn an_empty_variable_is_unset(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("./counted 7").env("REGRAFT_DATA", "").succeed();
    assert_eq!(folder.report().entries("tick"), 7);
}

fn an_empty_environment_is_no_obstacle(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, TICKS);
    folder.run("env -i ./counted 7").succeed();
    assert_eq!(folder.report().entries("tick"), 7);
}

fn make_privileged(folder: &Folder, file: &str) {
    const NOBODY: u32 = 65534;
    regraft_tests::claim::require_root();
    chown(folder.path(file), Some(NOBODY), None).unwrap();
    folder.set_mode(file, 0o4755);
}

fn a_set_uid_program_ignores_the_variable(folder: &Folder, compiler: &str) {
    let unwanted = folder.child("unwanted");
    folder.child("chosen");
    for (name, mode) in [(".", 0o755), ("chosen", 0o777), ("unwanted", 0o777)] {
        folder.set_mode(name, mode);
    }
    folder.compile(compiler, "subjects/privileged.c");
    folder.run("regraft count program -o counted --data chosen").succeed();
    make_privileged(folder, "counted");
    let output = folder.run("./counted").env("REGRAFT_DATA", unwanted.root()).text();
    assert_eq!(output, "secure 1\n", "is the temporary folder mounted nosuid?");
    assert!(unwanted.files().is_empty());
    assert_eq!(folder.run("regraft report chosen").json().entries("main"), 1);
}

fn runs_add_up_and_outlive_the_binary(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    for ticks in ["10", "20", "5"] {
        folder.run("./counted").arg(ticks).succeed();
    }
    folder.remove("program");
    folder.remove("counted");
    let report = folder.report();
    assert_eq!(["main", "tick", "tock", "never"].map(|name| report.entries(name)), [3, 35, 3, 0]);
}

fn ticks_by_component(folder: &Folder) -> Vec<u64> {
    let report = folder.report();
    let mut ticks: Vec<_> = report.procedures().filter(|found| found.name == "tick").flat_map(|it| it.count).collect();
    ticks.sort_unstable();
    ticks
}

/// They have the same path, and no build id tells them apart.
fn different_builds_are_kept_apart(folder: &Folder) {
    for (level, ticks) in [("-O0", "3"), ("-O2", "40")] {
        folder.compile_and_count(&format!("gcc {level} -Wl,--build-id=none"), TICKS);
        folder.run("./counted").arg(ticks).succeed();
    }
    assert_eq!(ticks_by_component(folder), [3, 40]);
}

fn different_selections_do_not_mix_their_counters(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    for (selection, ticks) in [("--only tick", "3"), ("--only tock", "500"), ("--skip main", "40")] {
        folder.run(&format!("regraft count program -o counted {selection}")).succeed();
        folder.run("./counted").arg(ticks).succeed();
    }
    assert_eq!(ticks_by_component(folder).iter().sum::<u64>(), 43);
}

fn an_unusable_folder_costs_one_warning(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, "subjects/lifestyle.c");
    folder.write("a-file", "");
    let expected = folder.run("./program fork-in-thread").succeed();
    for data in ["a-file", "a-file/data", &"long/".repeat(2000)] {
        assert_only_warns(&folder.run("./counted fork-in-thread").env("REGRAFT_DATA", data).attempt(), &expected);
    }
}

/// Growing a file past the limit raises `SIGXFSZ`, which would kill the program.
fn a_limit_on_file_size_costs_one_warning(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, TICKS);
    let expected = folder.run("./program").succeed();
    for limit in ["--fsize=0", "--fsize=100"] {
        assert_only_warns(&folder.run("prlimit").args([limit, "./counted"]).attempt(), &expected);
    }
    folder.run("./counted").attempt().assert_same_as(&expected);
    assert_eq!(folder.report().entries("tick"), 100);
}

/// Touching a mapping past the end of its file raises `SIGBUS`.
fn files_that_are_cut_short_do_not_harm_the_program(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    let expected = folder.run("./counted").text();
    let data = folder.child("regraft.data");
    assert!(!data.files().is_empty());
    for length in [10, 0] {
        for file in data.files() {
            data.write(&file, data.read(&file).into_iter().take(length).collect::<Vec<_>>());
        }
        assert_eq!(folder.run("./counted").text(), expected);
    }
}

/// A data file that took descriptor 1 would receive the program's output.
fn closed_standard_streams_stay_closed(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("bash -c").arg("./counted 7 <&- >&- 2>&-").succeed();
    assert_eq!(folder.report().entries("tick"), 7);
}

fn rewrite_records_nothing(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    folder.run("regraft rewrite program -o moved").succeed();
    folder.assert_same_behaviour("./program", "./moved");
    assert_eq!(folder.files(), ["moved", "program"]);
}

fn reset_zeroes_the_counts_and_keeps_other_files(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("./counted 50").succeed();
    folder.write("regraft.data/notes.txt", "precious");
    folder.run("regraft reset regraft.data").succeed();
    let report = folder.report();
    assert_eq!((report.entries("tick"), report.executed_blocks()), (0, 0));
    folder.run("./counted 7").succeed();
    assert_eq!(folder.report().entries("tick"), 7);
    assert_eq!(folder.read("regraft.data/notes.txt"), b"precious");
}
