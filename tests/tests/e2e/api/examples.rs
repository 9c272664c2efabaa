//! Each example does what it says.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::sources::workspace;

use super::{BOTH, USUAL, assert_answer, change, example, usual_but};

claims![
    count_blocks_counts_in_at_most_fifteen_lines,
    allocation_sizes_sees_the_c_library_of_a_command,
    bytes_written_adds_up_the_stores_of_a_static_program,
    fail_malloc_fails_one_call: ["gcc -O2", "gcc -O2 -fno-plt -no-pie"],
    redirect_sends_every_call_elsewhere: BOTH,
    set_constant_patches_in_place_or_says_that_it_cannot: BOTH,
    specialize_changes_only_the_chosen_callers: BOTH,
    log_opens_travels_with_its_library,
    log_opens_loads_its_library_into_a_running_process,
    a_missing_option_is_wrong_usage,
];

fn count_blocks_counts_in_at_most_fifteen_lines(folder: &Folder) {
    let source = std::fs::read_to_string(workspace().join("tools/examples/count_blocks.rs")).unwrap();
    assert!(source.lines().count() <= 15);
    change(folder, "gcc -O2", "count_blocks --only fill");
    example(folder, "count_blocks report").attempt().assert_refused(1, &["regraft.data"]);
    (0..2).for_each(|_| assert_answer(folder, "gcc", ""));
    let report = example(folder, "count_blocks report").text();
    assert!(report.lines().all(|line| line.starts_with("fill 0x")) && report.contains(": 500\n"), "{report}");
    example(folder, "bytes_written report").attempt().assert_refused(1, &["no results of bytes_written"]);
}

fn allocation_sizes_sees_the_c_library_of_a_command(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/arithmetic.c");
    let output = example(folder, "allocation_sizes -- ./program").input("\n\n").text();
    assert_eq!(output, format!("{USUAL}\n{USUAL}\n1000: 6\n100000: 6\n"));
}

fn bytes_written_adds_up_the_stores_of_a_static_program(folder: &Folder) {
    change(folder, "gcc -O2 -static-pie", "bytes_written --only fill");
    assert_answer(folder, "gcc", "");
    assert_eq!(example(folder, "bytes_written report").text(), "1000 bytes, 0 unaligned stores\n");
}

fn fail_malloc_fails_one_call(folder: &Folder, compiler: &str) {
    change(folder, compiler, "fail_malloc --nth 4");
    assert_eq!(folder.run("./changed").input("\n\n").text(), format!("{}\n{USUAL}\n", usual_but("failed=4")));
}

fn redirect_sends_every_call_elsewhere(folder: &Folder, compiler: &str) {
    change(folder, compiler, "redirect --from price --to discount");
    assert_answer(folder, compiler, "price=2 quote=0");
}

fn set_constant_patches_in_place_or_says_that_it_cannot(folder: &Folder, compiler: &str) {
    change(folder, compiler, "set_constant --only price --from 1234 --to 2000");
    assert_answer(folder, compiler, "price=6005 quote=2005");
    assert_eq!(folder.read("changed").len(), folder.read("program").len());
    let too_large = example(folder, "set_constant --only price --from 1234 --to 1099511627777 program -o never");
    too_large.attempt().assert_refused(1, &["does not fit", "price"]);
    assert!(!folder.path("never").exists());
}

fn specialize_changes_only_the_chosen_callers(folder: &Folder, compiler: &str) {
    change(folder, compiler, "specialize --only quote --callee price --from 1234 --to 70000");
    assert_answer(folder, compiler, "quote=70005");
}

fn log_opens_travels_with_its_library(folder: &Folder) {
    change(folder, "gcc -O2", "log_opens --log log");
    let elsewhere = folder.child("elsewhere");
    for name in ["changed", "liblog_opens_probes.so"] {
        std::fs::rename(folder.path(name), elsewhere.path(name)).unwrap();
    }
    assert_answer(&elsewhere, "gcc", "");
    assert_eq!(folder.read("log"), b"/dev/null\n");

    // Now the probe's own `open` fails, so it sets `errno` and panics.
    folder.remove("log");
    std::fs::create_dir(folder.path("log")).unwrap();
    let outcome = elsewhere.run("./changed").input("\n\n").succeed();
    assert_eq!(outcome.text(), format!("{USUAL}\n{USUAL}\n"));
    assert_eq!(outcome.stderr.matches("switched off").count(), 1, "{outcome}");
}

fn log_opens_loads_its_library_into_a_running_process(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/arithmetic.c");
    let mut program = folder.run("./program").start();
    let pid = program.ask("?").split(' ').next().unwrap().to_owned();
    example(folder, &format!("log_opens --log log --keep -p {pid}")).succeed();
    assert_eq!(program.ask(""), USUAL);
    example(folder, &format!("log_opens detach -p {pid}")).succeed();
    assert_eq!(program.ask(""), USUAL);
    assert_eq!(folder.read("log"), b"/dev/null\n");
}

fn a_missing_option_is_wrong_usage(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/arithmetic.c");
    example(folder, "redirect --from price program -o never").attempt().assert_refused(2, &["--to is required"]);
    example(folder, "fail_malloc --nth many program -o never").attempt().assert_refused(2, &["--nth many"]);
    example(folder, "redirect --from prise --to quote program -o never").attempt().assert_refused(1, &["'price'"]);
}
