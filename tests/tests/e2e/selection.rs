//! `--only`, `--skip` and `--at` choose procedures.

use regraft_tests::architecture::Architecture;
use regraft_tests::document::Document;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, sources};

claims![
    only_takes_globs_and_may_repeat,
    skip_wins_over_only,
    at_chooses_by_address_in_a_stripped_program,
    a_pattern_that_matches_nothing_suggests_near_names,
    an_address_outside_the_code_is_refused,
    an_alias_chooses_its_procedure,
    an_ifunc_means_its_implementation,
    an_ifunc_that_may_lead_out_of_its_file_is_refused,
    a_name_chooses_the_compilers_copies_too,
    what_distant_code_does_to_a_chosen_procedure_is_seen: ["gcc", "gcc -no-pie"],
    a_distant_table_is_found_from_its_page,
    a_partial_rewrite_is_exact: ["--only=*e*", "--skip=*e*", "--only=main", "--skip=main"],
];

const TICKS: &str = "subjects/ticks.c";

fn report_of(folder: &Folder, selection: &str) -> Document {
    folder.run(&format!("regraft count program -o counted {selection}")).succeed();
    folder.assert_same_behaviour("./program", "./counted");
    folder.report()
}

fn only_takes_globs_and_may_repeat(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let report = report_of(folder, "--only t?ck --only nev*");
    assert_eq!(report.names(), ["never", "tick", "tock"]);
    assert_eq!(["never", "tick", "tock"].map(|name| report.entries(name)), [0, 100, 10]);
}

fn skip_wins_over_only(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    assert_eq!(report_of(folder, "--only t?ck --skip tock").names(), ["tick"]);
}

fn at_chooses_by_address_in_a_stripped_program(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let tock = folder.elf("program").address_of("tock");
    folder.run("strip program").succeed();
    let report = report_of(folder, &format!("--at {tock:#x}"));
    assert_eq!(report.names().len(), 1);
    assert_eq!(report.entries(&format!("sub_{tock:x}")), 10);
}

fn a_pattern_that_matches_nothing_suggests_near_names(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    for command in ["count -o out --only tock --only", "count -o out --skip", "inspect --only"] {
        folder.run(&format!("regraft {command} nevr program")).attempt().assert_refused(1, &["nevr", "never"]);
    }
    assert_eq!(folder.files(), ["program"]);
}

fn an_address_outside_the_code_is_refused(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    folder.run("regraft count program -o out --at 0x7654321").attempt().assert_refused(1, &["0x7654321"]);
}

fn an_alias_chooses_its_procedure(folder: &Folder) {
    folder.compile("gcc -O2", TICKS);
    let elf = folder.elf("program");
    let offset = elf.address_of("tick") - elf.text.unwrap().start;
    folder.run(&format!("objcopy program --add-symbol __another_name=.text:{offset},local,function")).succeed();
    assert_eq!(report_of(folder, "--only __another_name").entries("tick"), 100);
}

fn an_ifunc_means_its_implementation(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/ifunc.c");
    let implementation = folder.elf("program").address_of("implementation");
    let report = report_of(folder, "--only chosen");
    assert_eq!(report.components[0].procedure_at(implementation).and_then(|found| found.count), Some(7));
}

fn an_ifunc_that_may_lead_out_of_its_file_is_refused(folder: &Folder) {
    let count = |name| folder.run(&format!("regraft count /lib/x86_64-linux-gnu/libc.so.6 -o out --only {name}"));
    for name in ["time", "gettimeofday"] {
        count(name).attempt().assert_refused(1, &["ifunc", &format!("'{name}.fallback'")]);
    }
    count("time.fallback").succeed();
}

fn a_name_chooses_the_compilers_copies_too(folder: &Folder) {
    let source = "int putchar(int); __attribute__((noinline)) void part(int a, int b) { while (b--) putchar(a); }
                  int main(void) { for (int a = 0; a < 100; a++) part(a, 3); }";
    folder.run("gcc -O3 -g -xc - -o program").input(source).succeed();
    assert_eq!(report_of(folder, "--only part").entries("part.constprop.0"), 100);
    let others = folder.run("regraft count program -o out --skip part").json();
    assert!(!others.names().iter().any(|name| name.starts_with("part")), "{:?}", others.names());
    folder.run("regraft translate program --only part --to aarch64 -o part.o").succeed();
}

/// Calls, tail calls and long jumps cross between moved and unmoved code.
fn a_partial_rewrite_is_exact(folder: &Folder, selection: &str) {
    folder.compile("gcc -O2", "portable/control_flow_is_counted_exactly.c");
    let report = report_of(folder, selection);
    Architecture::X86_64.simulate(folder, &["program".to_owned()], &[])[0].assert_exact(report.component("program"));
}

/// In a large program, the procedures that were not chosen are only skimmed.
fn what_distant_code_does_to_a_chosen_procedure_is_seen(folder: &Folder, compiler: &str) {
    let moved = "jumped_into in_offsets in_addresses in_distances beyond_an_end landed_in run_into tail_caller";
    assert_each_is_exact_alone(folder, Architecture::X86_64, compiler, "subjects/distant.S", moved);
    for name in ["examined", "summed"] {
        let summary = folder.run(&format!("regraft count program -o counted --only {name}")).json();
        assert!(summary.components[0].procedures[0].skipped.is_some(), "{name}");
        folder.assert_same_behaviour("./program", "./counted");
    }
}

fn a_distant_table_is_found_from_its_page(folder: &Folder) {
    assert_each_is_exact_alone(folder, Architecture::AARCH64, "gcc", "subjects/distant_aarch64.S", "in_offsets");
}

fn assert_each_is_exact_alone(folder: &Folder, architecture: Architecture, compiler: &str, source: &str, names: &str) {
    let exercise = sources::program("parts/exercise.c");
    folder.compiler(&architecture.tool(compiler), source, "program").arg(exercise).succeed();
    let truth = &architecture.simulate(folder, &["program".to_owned()], &[])[0];
    let expected = architecture.run(folder, "./program").succeed();
    for name in names.split(' ') {
        for (tool, truth) in [("count", truth), ("cover", &truth.as_coverage())] {
            let _ = std::fs::remove_dir_all(folder.path("regraft.data"));
            let summary = folder.run(&format!("regraft {tool} program -o changed --only {name}")).json();
            assert_eq!(summary.components[0].procedures[0].skipped, None, "{name}");
            architecture.run(folder, "./changed").attempt().assert_same_as(&expected);
            truth.assert_exact(folder.report().component("program"));
        }
    }
}
