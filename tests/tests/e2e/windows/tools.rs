//! The other ready tools, and a user's own.

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::{claims, product, sources, wine};

use super::{STRUCTURED, compile};

claims![
    probes_see_and_change_windows_arguments_and_results,
    a_panic_is_reported_even_if_the_tool_has_no_results,
    probes_see_floats_on_the_stack,
    pushed_registers_unwind_from_every_instruction,
    replacements_take_and_make_windows_calls,
    imports_and_exports_are_added_by_name_and_by_ordinal,
    an_elf_file_takes_no_export,
    lines_come_from_a_pdb_or_from_dwarf: ["msvc -O0", "gcc -O0 -g"],
    a_pdb_shows_which_functions_were_folded,
    tracing_is_refused,
];

fn tool(folder: &Folder, arguments: &str) -> Run {
    Run::new(&product::example("windows_tool"), folder.root()).args(arguments.split(' '))
}

fn lines(folder: &Folder, program: &str) -> Vec<String> {
    wine::run(folder, program).text().lines().map(str::to_owned).collect()
}

fn compile_calls(folder: &Folder) {
    wine::compile(folder, "msvc -O2", &[wine::part("thrower.cpp")], "thrower.dll");
    wine::compile(
        folder,
        "msvc -O2",
        &[sources::program("subjects/windows/calls.cpp"), folder.path("thrower.lib")],
        "program.exe",
    );
    assert_eq!(lines(folder, "program.exe"), ["654321 1654321", "10", "caught 6 with 3"]);
}

/// The probe of the second return panics.
fn probes_see_and_change_windows_arguments_and_results(folder: &Folder) {
    compile_calls(folder);
    tool(folder, "--case probes program.exe -o probed.exe").succeed();
    assert_eq!(lines(folder, "probed.exe"), ["-754321 1754321", "10", "caught 6 with 3"]);
    let report = tool(folder, "report regraft.data").succeed();
    assert!(report.text() == "22 0 0\n" && report.stderr.contains("on_return"), "{report}");
}

fn a_panic_is_reported_even_if_the_tool_has_no_results(folder: &Folder) {
    compile_calls(folder);
    tool(folder, "--case panic program.exe -o probed.exe").succeed();
    assert_eq!(lines(folder, "probed.exe")[0], "-654321 1654321");
    let report = tool(folder, "report regraft.data").succeed();
    assert!(report.stderr.contains("on_return panicked"), "{report}");
}

fn probes_see_floats_on_the_stack(folder: &Folder) {
    compile(folder, "gcc -O0", "subjects/windows/floats.c");
    tool(folder, "--case floats program.exe -o probed.exe").succeed();
    assert_eq!(lines(folder, "probed.exe"), ["21"]);
    assert_eq!(tool(folder, "report regraft.data").text(), "456 0 0\n");
}

fn pushed_registers_unwind_from_every_instruction(folder: &Folder) {
    compile(folder, "gcc -O2", "windows/compiled_code_unwinds_from_every_instruction.c");
    tool(folder, "--case pushes program.exe -o pushed.exe").succeed();
    assert_eq!(lines(folder, "pushed.exe"), lines(folder, "program.exe"));
}

fn replacements_take_and_make_windows_calls(folder: &Folder) {
    compile_calls(folder);
    tool(folder, "--case replacements program.exe -o replaced.exe").succeed();
    assert_eq!(lines(folder, "replaced.exe"), ["562146 662146", "20", "caught 6 with 3"]);
}

/// The library wants the program's address, and so is relocated.
fn imports_and_exports_are_added_by_name_and_by_ordinal(folder: &Folder) {
    wine::compile(folder, "msvc -O0", &[sources::program("subjects/windows/numbers.c")], "numbers.dll");
    let flags = "msvc -O2 -Wl,/base:0x140000000,/export:forwarded=numbers.triple";
    wine::compile(folder, flags, &[wine::part("plugin.c")], "plugin.dll");
    compile(folder, "msvc -O2", "subjects/windows/loader.c");
    tool(folder, "--case linkage plugin.dll -o plugin.dll").succeed();
    assert_eq!(lines(folder, "program.exe"), ["16", "25", "15", "15", "relocated"]);
    assert_eq!(tool(folder, "report regraft.data").text(), "0 0 101\n");
}

fn an_elf_file_takes_no_export(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    tool(folder, "--case export program -o out").attempt().assert_refused(1, &["only Windows files"]);
}

fn lines_come_from_a_pdb_or_from_dwarf(folder: &Folder, build: &str) {
    compile(folder, &format!("{build} -DTICKS=123"), "subjects/windows/killed.c");
    folder.run("regraft count program.exe -o counted.exe").succeed();
    wine::run(folder, "counted.exe").attempt();
    let lcov = folder.run("regraft report regraft.data --format lcov").text();
    let record = lcov.split("end_of_record").find(|record| record.contains("killed.c"));
    assert!(record.is_some_and(|record| record.contains("\nDA:9,123\n")), "{lcov}");
}

fn a_pdb_shows_which_functions_were_folded(folder: &Folder) {
    compile(folder, "msvc -O1 -ffunction-sections -Wl,/opt:icf", "subjects/folded.c");
    let summary = folder.run("regraft cover program.exe -o covered.exe").json();
    assert!(summary.procedure("one").skipped.as_ref().is_some_and(|reason| reason.contains("folded")));
    assert_eq!(summary.procedure("main").skipped, None);
}

fn tracing_is_refused(folder: &Folder) {
    compile(folder, "msvc -O2", STRUCTURED);
    folder.run("regraft trace program.exe -o traced.exe").attempt().assert_refused(1, &["events", "Windows"]);
}
