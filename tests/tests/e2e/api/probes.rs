//! Probes in Rust. Those for AArch64 come from a cross-built, stripped and unoptimised copy of the tool.

use regraft_tests::architecture::Architecture;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, product};

use super::{BOTH, USUAL, architecture, assert_answer, example};

claims![
    a_probe_gets_and_changes_values_and_never_enters_itself: BOTH,
    a_probe_can_use_core_helpers_and_statics: ["gcc -O2", "aarch64-linux-gnu-gcc -O2 -static"],
    a_probe_that_panics_is_switched_off_and_reported: BOTH,
    a_probe_before_every_instruction_changes_nothing: [
        "gcc x86_64/flags_survive_probes.S",
        "gcc x86_64/registers_and_the_red_zone_survive_probes.S",
        "gcc -O2 -march=native x86_64/vector_and_floating_state_survives_probes.c",
        "aarch64-linux-gnu-gcc aarch64/registers_and_flags_survive_probes.S",
    ],
    a_probe_that_cannot_be_carried_is_refused_with_the_reason,
    sve_registers_and_streaming_mode_survive_probes_and_panics_on_aarch64: ["translated", "cross-built"],
    a_signal_handler_skips_the_probe_that_it_interrupted,
    probes_go_on_the_edges_of_tables_and_exceptions: ["g++ -O2", "g++ -O1 -fno-pie -no-pie", "aarch64-linux-gnu-g++ -O2"],
    a_library_is_probed_each_time_that_it_is_loaded_and_unloaded: BOTH,
];

fn add_probes(folder: &Folder, compiler: &str, scenario: &str) {
    let copy = compiler.starts_with("aarch64").then(|| ["--probes".as_ref(), product::aarch64_scenarios()]);
    example(folder, &format!("scenarios --do {scenario} program -o changed")).args(copy.iter().flatten()).succeed();
}

fn a_probe_gets_and_changes_values_and_never_enters_itself(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/arithmetic.c");
    add_probes(folder, compiler, "values");
    assert_answer(folder, compiler, "eight=5327 scale=22.5 discount=-9");
    let report = example(folder, "scenarios report").succeed();
    assert_eq!(report.text(), "emit [2, 2, 3, 5, 101, 0]\nemit [25]\ntally [249, 1, 1, 0]\n");
    assert!(report.stderr.contains("1 call skipped"), "{report}");
}

fn a_probe_can_use_core_helpers_and_statics(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/arithmetic.c");
    add_probes(folder, compiler, "core");
    assert_answer(folder, compiler, "");
    let events = "emit [1, 3, 96, 35, 100]\nemit [1, 2, 13, 12, 101]\n";
    assert_eq!(example(folder, "scenarios report").text(), format!("{events}tally [0, 0, 0, 0]\n"));
}

fn a_probe_that_panics_is_switched_off_and_reported(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/arithmetic.c");
    add_probes(folder, compiler, "panic");
    let run = architecture(compiler).run(folder, "changed").input("\n\n").succeed();
    assert_eq!(run.text(), format!("{USUAL}\n{USUAL}\n"));
    let report = example(folder, "scenarios report").succeed();
    assert_eq!(report.text(), "tally [2, 9, 2, 0]\n");
    for told in [run.stderr, report.stderr] {
        assert!(
            ["::fragile panicked", "::fragile_discount panicked"].map(|words| told.matches(words).count()) == [1, 1],
            "{told}"
        );
    }
}

fn a_probe_before_every_instruction_changes_nothing(folder: &Folder, command: &str) {
    let (compiler, source) = command.rsplit_once(' ').unwrap();
    let main = source.ends_with(".S").then(|| regraft_tests::sources::program("parts/exercise.c"));
    folder.compiler(compiler, source, "program").args(main).arg("-lm").succeed();
    add_probes(folder, compiler, "everywhere");
    let [old, new] = ["program", "changed"].map(|program| architecture(compiler).run(folder, program).succeed());
    new.assert_same_as(&old);
    let report = example(folder, "scenarios report").text();
    assert!(report.trim_end().len() > "tally [0, 0, 0, 99]".len(), "too few probes ran: {report}");
}

/// On the same stack or another, and whether it returns or leaves by `siglongjmp`. Later calls are probed again.
fn a_signal_handler_skips_the_probe_that_it_interrupted(folder: &Folder) {
    folder.compile(BOTH[0], "subjects/detours.c");
    add_probes(folder, BOTH[0], "visits");
    folder.run("./changed").input("\n").succeed();
    let report = example(folder, "scenarios report").succeed();
    assert_eq!(report.text(), "tally [0, 0, 8, 0]\n");
    assert!(report.stderr.contains("4 calls skipped"), "{report}");
}

fn probes_go_on_the_edges_of_tables_and_exceptions(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/edges.cpp");
    add_probes(folder, compiler, "edges");
    let [old, new] = ["program", "changed"].map(|program| architecture(compiler).run(folder, program).succeed());
    new.assert_same_as(&old);
    // For AArch64, GCC makes comparisons of this switch.
    let cases = if compiler.starts_with("aarch64") { 0 } else { 10 };
    let expected = format!("{}survive x4\ntally [{cases}, 4, 0, 0]\n", "choose x1\n".repeat(cases));
    assert_eq!(example(folder, "scenarios report").text(), expected);
}

fn a_library_is_probed_each_time_that_it_is_loaded_and_unloaded(folder: &Folder, compiler: &str) {
    let library = "int calls; void noted(void) { calls++; } __attribute__((destructor)) void last(void) { noted(); }";
    let user = "#include <dlfcn.h>
                int main(void) { dlclose(dlopen(\"./changed\", RTLD_NOW)); return !dlopen(\"./changed\", RTLD_NOW); }";
    folder.run(&format!("{compiler} -fPIC -shared -xc - -o program")).input(library).succeed();
    folder.run(&format!("{compiler} -xc - -o user")).input(user).succeed();
    add_probes(folder, compiler, "lifetime");
    architecture(compiler).run(folder, "user").succeed();
    assert_eq!(
        example(folder, "scenarios report").text(),
        "emit [1]\nemit [2]\nemit [3]\n".repeat(2) + "tally [0, 0, 0, 0]\n"
    );
}

fn a_probe_that_cannot_be_carried_is_refused_with_the_reason(folder: &Folder) {
    let refusal = |scenario| example(folder, &format!("scenarios --do {scenario} program -o never")).attempt();
    folder.compile(BOTH[0], "subjects/arithmetic.c");
    refusal("thread-local").assert_refused(1, &["uses_thread_local", "thread-local storage"]);
    refusal("inverted-thread-local").assert_refused(1, &["inverts_thread_local", "thread-local storage"]);
    refusal("c-library").assert_refused(1, &["uses_c_library", "`getpid`"]);
    refusal("core --probes program").assert_refused(1, &["not a regraft tool"]);
}

fn sve_registers_and_streaming_mode_survive_probes_and_panics_on_aarch64(folder: &Folder, kind: &str) {
    folder.compile(BOTH[1], "subjects/scalable.S");
    add_probes(folder, if kind == "translated" { "" } else { BOTH[1] }, "scalable");
    let [_, new] = ["program", "changed"].map(|program| Architecture::Aarch64(Cpu::Max).run(folder, program).succeed());
    assert!(new.stderr.contains("doomed panicked"), "{new}");
    assert_eq!(example(folder, "scenarios report").text(), "tally [0, 0, 0, 2]\n");
}
