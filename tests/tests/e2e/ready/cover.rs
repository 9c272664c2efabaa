//! `cover`, and the reports of coverage.

use std::collections::BTreeSet;
use std::fs;

use regraft_tests::architecture::Architecture::{self, X86_64};
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, sources, workloads};

use super::{prepare, report};

claims![
    a_stock_programs_coverage_is_what_callgrind_saw: ["mawk", "sed"],
    lines_functions_and_branches_suit_genhtml: Architecture::ALL,
    lines_come_from_a_separate_debug_file_and_outlive_it,
    counts_give_lines_too,
    drcov_lists_the_blocks_that_ran,
    folders_merge_and_minus_leaves_what_only_one_input_reached,
    the_text_gives_shares_and_what_never_ran,
    fail_under_judges_the_chosen_procedures,
    dominators_save_flags,
    a_reset_forgets_what_ran,
    tools_stay_apart_in_one_folder,
    a_format_that_does_not_suit_the_data_is_refused,
];

const PATHS: &str = "subjects/paths.c";

fn run_with(folder: &Folder, choices: &[&str]) {
    choices.iter().for_each(|choice| _ = folder.run("./changed").arg(choice).env("REGRAFT_DATA", choice).succeed());
}

fn a_stock_programs_coverage_is_what_callgrind_saw(folder: &Folder, program: &str) {
    // Programs walk over their own name, so its length must be the same.
    folder.child("old").copy(installed(program), program);
    folder.run(&format!("regraft cover old/{program} -o new/")).succeed();
    let arguments = workloads::short(program, folder);
    let run = |version| folder.run(&format!("{version}/{program}")).args(&arguments).attempt();
    run("new").assert_same_as(&run("old"));
    let truth = X86_64.simulate(folder, &[format!("old/{program}")], &arguments)[0].as_coverage();
    let report = folder.report();
    truth.assert_exact(report.component(program));
    truth.assert_complete(report.component(program));
}

fn source_lines() -> impl Iterator<Item = (String, usize)> {
    let source = fs::read_to_string(sources::program(PATHS)).unwrap();
    Vec::from_iter(source.lines().map(str::to_owned)).into_iter().zip(1..)
}

fn line_with(text: &str) -> usize {
    source_lines().find(|(line, _)| line.contains(text)).unwrap().1
}

#[track_caller]
fn assert_has_lines(text: &str, lines: impl IntoIterator<Item = String>) {
    for line in lines {
        assert!(text.lines().any(|other| other == line), "{line} is missing from {text}");
    }
}

/// What the source's comments say of a run with `choice`.
fn expected_lines(choice: &str) -> Vec<String> {
    let expected = source_lines().filter_map(|(line, number)| {
        Some(format!("DA:{number},{}", u8::from(line.split_once("// runs:")?.1.contains(choice))))
    });
    expected.chain([format!("SF:{}", sources::program(PATHS).display())]).collect()
}

fn lines_functions_and_branches_suit_genhtml(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, ("gcc -O0 -g", PATHS), "cover");
    let branch = format!("BRDA:{},0,", line_with("// branches"));
    for (choice, ways) in [("a", ["0,1", "1,0"]), ("b", ["0,0", "1,1"])] {
        architecture.run(folder, "changed").arg(choice).env("REGRAFT_DATA", choice).succeed();
        let tracefile = report(folder, &format!("{choice} --format lcov"));
        assert_has_lines(&tracefile, expected_lines(choice));
        assert_has_lines(&tracefile, ways.map(|way| format!("{branch}{way}")));
        let functions = [format!("FN:{},never", line_with("void never")), format!("FNDA:1,for_{choice}")];
        assert_has_lines(&tracefile, functions.into_iter().chain(["FNDA:0,never", "FNF:5", "FNH:3"].map(String::from)));
    }
    folder.write("both.info", report(folder, "a b --format lcov"));
    let summary = folder.run("genhtml --branch-coverage both.info -o html").succeed();
    assert!(summary.stderr.is_empty() && summary.text().contains("(4 of 5 functions)"), "{summary}");
    assert!(summary.text().contains("(7 of 8 branches)"), "{summary}");
}

fn lines_come_from_a_separate_debug_file_and_outlive_it(folder: &Folder) {
    folder.compile("gcc -O0 -g", PATHS);
    folder.child("debug");
    folder.run("objcopy --only-keep-debug --compress-debug-sections program debug/program.debug").succeed();
    folder.run("objcopy --strip-all --add-gnu-debuglink=debug/program.debug program").succeed();
    folder.run("regraft cover program --debug-dir debug -o changed").succeed();
    run_with(folder, &["a"]);
    ["program", "changed", "debug/program.debug"].into_iter().for_each(|file| folder.remove(file));
    assert_has_lines(&report(folder, "a --format lcov"), expected_lines("a"));
}

fn counts_give_lines_too(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O0 -g", PATHS), "count");
    run_with(folder, &["b"]);
    let expected = [format!("DA:{},50", line_with(" for_b();")), "FNDA:50,for_b".to_owned()];
    assert_has_lines(&report(folder, "b --format lcov"), expected);
}

fn drcov_lists_the_blocks_that_ran(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2 -s -no-pie", PATHS), "cover");
    run_with(folder, &["a"]);
    let (file, json) =
        (folder.run("regraft report a --format drcov").succeed().stdout, folder.run("regraft report a").json());
    let ran = json.procedures().flat_map(|procedure| &procedure.blocks).filter(|block| block.count == Some(1));
    let expected: BTreeSet<_> = ran.map(|block| (block.address - 0x40_0000, block.size)).collect();
    let (text, records) = file.split_at(file.len() - 8 * expected.len());
    let text = String::from_utf8_lossy(text);
    assert!(text.starts_with("DRCOV VERSION: 2\n") && text.contains("\n  0, 0x0000000000400000, "), "{text}");
    assert!(text.ends_with(&format!(", program\nBB Table: {} bbs\n", expected.len())), "{text}");
    let records = records.as_chunks().0.iter().map(|&record| u64::from_le_bytes(record));
    assert_eq!(BTreeSet::from_iter(records.map(|record| (record & 0xffff_ffff, record >> 32))), expected);
}

fn folders_merge_and_minus_leaves_what_only_one_input_reached(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", PATHS), "cover");
    run_with(folder, &["a", "b", "b"]);
    let ran = |words| {
        let report = folder.run(&format!("regraft report {words}")).json();
        ["main", "for_a", "for_b", "never"].map(|name| report.entries(name))
    };
    assert_eq!([ran("a b"), ran("b --minus a"), ran("a b --minus b")], [[1, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]]);
}

fn the_text_gives_shares_and_what_never_ran(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O0 -g", PATHS), "cover --only main --only for_? --only never");
    run_with(folder, &["a"]);
    let text = report(folder, "a --blocks");
    let (ran, never_ran) = text.split_once("never ran").unwrap_or_else(|| panic!("{text}"));
    assert!(ran.lines().any(|line| line.starts_with("100.0%") && line.ends_with("for_a")), "{text}");
    assert!(ran.contains(&format!("paths.c:{}\n", line_with(" never();"))), "{text}");
    assert!(never_ran.contains("for_b") && never_ran.contains("% covered; 2 of 4 procedures"), "{text}");
}

fn fail_under_judges_the_chosen_procedures(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", PATHS), "cover");
    run_with(folder, &["a"]);
    let judge = |least| folder.run("regraft report a --only for_? --fail-under").arg(least).attempt();
    assert_eq!(["50%", "50.1", "101%"].map(|least| judge(least).status.code()), [Some(0), Some(3), Some(2)]);
    let failed = judge("80%");
    assert!(failed.stderr.contains("50.0% of the blocks ran") && failed.text().contains("for_b"), "{failed}");
}

fn dominators_save_flags(folder: &Folder) {
    let summary = folder.run("regraft cover -o changed").arg(installed("gzip")).succeed().stderr;
    let flags = summary.split_once("with ").and_then(|(_, rest)| rest.split(' ').next()).unwrap().replace(',', "");
    folder.run("./changed --version").succeed();
    let blocks: usize = folder.report().procedures().map(|procedure| procedure.blocks.len()).sum();
    assert!(flags.parse::<usize>().unwrap() * 10 < blocks * 8, "{flags} flags for {blocks} blocks");
}

fn a_reset_forgets_what_ran(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", "subjects/server.c"), "cover");
    let mut server = folder.run("./changed").start();
    server.ask("1");
    folder.run("regraft reset").succeed();
    assert_eq!(folder.report().entries("tick"), 0);
    server.ask("1");
    assert_eq!(folder.report().entries("tick"), 1);
}

fn tools_stay_apart_in_one_folder(folder: &Folder) {
    for tool in ["count", "cover", "trace"] {
        prepare(X86_64, folder, ("gcc -O2", PATHS), tool);
        run_with(folder, &["b"]);
    }
    let json = folder.run("regraft report b --only for_b").json();
    let found = json.components.iter().map(|it| (it.tool.as_deref().unwrap(), it.procedures[0].count.unwrap()));
    assert_eq!(Vec::from_iter(found), [("count", 50), ("cover", 1), ("trace", 50)]);
    let text = report(folder, "b");
    assert!(["instructions run", "% covered", "call tree"].iter().all(|part| text.contains(part)), "{text}");
}

fn a_format_that_does_not_suit_the_data_is_refused(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", PATHS), "cover");
    run_with(folder, &["a"]);
    for (format, cure) in [("lcov", "drcov"), ("callgrind", "regraft count"), ("flamegraph", "regraft trace")] {
        folder.run("regraft report a --format").arg(format).attempt().assert_refused(1, &[cure]);
    }
}
