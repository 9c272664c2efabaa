//! The code around a probe makes no system call in a program that may have forbidden it.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::example;
use super::guide::rustc;

claims![a_sandboxed_program_survives_a_probe_and_a_panic: ["gcc -O2", "gcc -O2 -static"], a_panic_keeps_a_shadow_stack_in_step, a_sandboxed_program_survives_a_probe_in_a_library];

fn a_sandboxed_program_survives_a_probe_and_a_panic(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/sandboxed_work.c");
    example(folder, "scenarios --do sandboxed program -o changed").succeed();
    folder.run("./changed").succeed();
    let report = example(folder, "scenarios report").succeed();
    assert!(report.text() == "tally [0, 0, 0, 2]\n" && report.stderr.contains("doomed panicked"), "{report}");
    assert_eq!(example(folder, "scenarios --do sandboxed -- ./program").text(), report.text());
}

fn a_panic_keeps_a_shadow_stack_in_step(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/shadowed.c");
    example(folder, "scenarios --do sandboxed program -o changed").succeed();
    assert!(folder.run("./changed").succeed().stderr.contains("doomed panicked"));
}

fn a_sandboxed_program_survives_a_probe_in_a_library(folder: &Folder) {
    let library = r#"regraft::shared!(pub static SUM: regraft::Counter);
        #[regraft::probe(library = "libsizes.so")]
        pub fn on_work(n: u64) { SUM.add(n) }"#;
    let tool = r#"use regraft::prelude::*;
        fn main() -> ExitCode {
            Tool::new(|program| program.procedure("work")?.add_call(At::Entry, sizes::on_work, (Argument(0),)))
                .report(|results| println!("{}", results.read(&sizes::SUM)))
                .main()
        }"#;
    rustc(folder, library, "--crate-type=cdylib,lib");
    rustc(folder, tool, "--extern=sizes=libsizes.rlib");
    folder.compile("gcc -O2", "subjects/sandboxed_work.c");
    folder.run("./sizes program -o changed").succeed();
    folder.run("./changed").succeed();
    assert_eq!(folder.run("./sizes report").text(), "3\n");
    assert_eq!(folder.run("./sizes -- ./program").text(), "3\n");
}
