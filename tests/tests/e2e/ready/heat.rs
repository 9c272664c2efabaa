//! Counts in other programs' formats, and on the IR.

use regraft_tests::architecture::Architecture::X86_64;
use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{prepare, report};

claims![
    callgrind_annotate_shows_the_costs_that_callgrind_measures: ["gcc -O1 -g", "gcc -O1"],
    inspect_shows_counts_and_heat,
];

const TICKS: &str = "subjects/ticks.c";

fn callgrind_annotate_shows_the_costs_that_callgrind_measures(folder: &Folder, compiler: &str) {
    prepare(X86_64, folder, (compiler, TICKS), "count");
    folder.run("./changed 700").succeed();
    folder.write("ours", report(folder, "--format callgrind"));
    folder.run("valgrind --tool=callgrind --vgdb=no --callgrind-out-file=theirs ./program 700").succeed();
    let [ours, theirs] =
        ["ours", "theirs"].map(|file| folder.run("callgrind_annotate --threshold=100").arg(file).succeed());
    assert!(ours.stderr.is_empty(), "{ours}");
    let lines: &[&str] = if compiler.contains("-g") { &["void tick(void)", "void tock(void)"] } else { &[] };
    for wanted in [":tick [", ":tock ["].iter().chain(lines) {
        let cost =
            |text: String| Some(text.lines().find(|line| line.contains(wanted))?.split_whitespace().next()?.to_owned());
        assert_eq!(cost(ours.text()), Some(cost(theirs.text()).unwrap()), "{wanted} in {}", ours.text());
    }
}

fn inspect_shows_counts_and_heat(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", TICKS), "count");
    folder.run("./changed 1200").succeed();
    let inspect = |file: &str| folder.run(&format!("regraft inspect {file} --data regraft.data --only main"));
    let text = inspect("program").text();
    assert!(
        ["ran 1 time:", "ran 120 times:", "ran 1,200 times:", "never ran:"].iter().all(|it| text.contains(it)),
        "{text}"
    );
    let picture = folder.run("dot -Tsvg").input(inspect("program --format dot").text()).text();
    let fills: std::collections::BTreeSet<_> = picture.split("fill=\"#").skip(1).map(|rest| &rest[..6]).collect();
    assert!(fills.len() >= 3 && picture.contains("ran 1,200 times"), "{fills:?}");

    folder.compile("gcc -O1", TICKS);
    inspect("program").attempt().assert_refused(1, &["different build"]);
}
