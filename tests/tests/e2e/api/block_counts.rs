//! `Program::count_blocks`, alone and beside other probes.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{BOTH, assert_answer, change, example};

claims![derived_counts_equal_those_of_a_counter_in_each_block: BOTH, a_launched_command_reports_derived_counts];

fn counted_sites(report: &str) -> Vec<&str> {
    let mut sites = Vec::from_iter(report.lines().filter(|line| line.contains(" x")));
    sites.sort_unstable();
    sites
}

fn derived_counts_equal_those_of_a_counter_in_each_block(folder: &Folder, compiler: &str) {
    let report = |data: &str, scenarios: &str| {
        change(folder, compiler, &format!("scenarios --only fill --only price --data {data} --do {scenarios}"));
        assert_answer(folder, compiler, "");
        example(folder, &format!("scenarios report {data}")).text()
    };
    let (derived, each) = (report("derived", "blocks"), report("each", "blocks --then flag-visit"));
    let mut expected = counted_sites(&derived);
    assert!(expected.contains(&"fill x250"), "{derived}");
    expected.push("visit x1");
    assert_eq!(counted_sites(&each), expected);
    assert!(folder.run("regraft report derived").text().contains("fill"));
}

fn a_launched_command_reports_derived_counts(folder: &Folder) {
    folder.compile(BOTH[0], "subjects/arithmetic.c");
    let output = example(folder, "scenarios --only fill --do blocks -- ./program").input("\n").text();
    assert!(counted_sites(&output).contains(&"fill x250"), "{output}");
}
