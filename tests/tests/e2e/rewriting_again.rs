//! An output is a valid input, and its procedures keep their identity.

use regraft_tests::claims;
use regraft_tests::document::{Document, Origin};
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;

claims![
    procedures_keep_their_names_and_addresses: ["g++ -O1", "g++ -O1 -s", "g++ -O1 -static"],
    a_stripped_output_can_be_rewritten,
    what_moved_once_moves_again,
    a_counted_program_can_be_moved_and_still_counts,
    counting_twice_counts_right_or_is_refused,
    a_partly_rewritten_program_can_be_finished,
];

const UNWINDING: &str = "portable/unwinding_passes_through_moved_code.cpp";

fn originals(document: &Document) -> Vec<(u64, &str)> {
    let original = document.procedures().filter(|procedure| procedure.origin == Origin::Original);
    let mut found: Vec<_> = original.map(|procedure| (procedure.address, procedure.name.as_str())).collect();
    found.sort_unstable();
    found
}

fn procedures_keep_their_names_and_addresses(folder: &Folder, compiler: &str) {
    folder.compile(compiler, UNWINDING);
    for step in ["rewrite program -o once", "rewrite once -o twice", "count twice -o thrice"] {
        folder.run(&format!("regraft {step}")).succeed();
    }
    folder.assert_same_behaviour("./program", "./thrice");
    let (first, last) = (folder.run("regraft inspect program").json(), folder.run("regraft inspect thrice").json());
    let (before, after) = (originals(&first), originals(&last));
    assert_eq!(before.iter().zip(&after).find(|(before, after)| before != after), None);
    assert_eq!(before.len(), after.len());
    assert!(first.procedures().all(|procedure| procedure.origin == Origin::Original));
    assert!(last.procedures().any(|procedure| procedure.origin == Origin::Added));
}

/// Git has procedures that only return, and short strings that look like distances to the new code.
fn what_moved_once_moves_again(folder: &Folder) {
    folder.copy(installed("git"), "git");
    let skipped = |step| {
        let summary = folder.run(&format!("regraft rewrite {step}")).json();
        Vec::from_iter(summary.procedures().filter(|it| it.skipped.is_some()).map(|it| it.address))
    };
    assert_eq!(skipped("git -o once"), skipped("once -o git"));
    assert!(folder.run("./git --version").text().starts_with("git version"));
}

fn a_stripped_output_can_be_rewritten(folder: &Folder) {
    folder.compile("g++ -O1", UNWINDING);
    for step in ["regraft rewrite program -o once", "strip once", "regraft count once -o twice"] {
        folder.run(step).succeed();
    }
    folder.assert_same_behaviour("./program", "./twice");
    let address = folder.elf("program").address_of("innermost");
    assert_eq!(folder.report().components[0].procedure_at(address).unwrap().count, Some(1));
}

fn a_counted_program_can_be_moved_and_still_counts(folder: &Folder) {
    folder.compile_and_count("g++ -O1", UNWINDING);
    folder.run("regraft rewrite counted -o moved").succeed();
    folder.assert_same_behaviour("./program", "./moved");
    assert_eq!(folder.report().entries("innermost"), 1);
}

fn counting_twice_counts_right_or_is_refused(folder: &Folder) {
    folder.compile_and_count("gcc -O2", "subjects/server.c");
    let outcome = folder.run("regraft count counted -o twice").attempt();
    if !outcome.status.success() {
        return outcome.assert_refused(1, &["counted", "already"]);
    }
    assert_eq!(folder.run("./twice").input("100000\n").text(), "done\n");
    let report = folder.report();
    let ticks: Vec<_> = report.procedures().filter(|found| found.name == "tick").map(|tick| tick.count).collect();
    assert!(!ticks.is_empty() && ticks.iter().all(|&count| count == Some(200_000)), "{ticks:?}");
}

fn a_partly_rewritten_program_can_be_finished(folder: &Folder) {
    folder.compile("g++ -O1", UNWINDING);
    folder.run("regraft rewrite program --only middle -o once").succeed();
    folder.run("regraft count once -o twice").succeed();
    folder.assert_same_behaviour("./program", "./twice");
    let report = folder.report();
    assert_eq!(["outermost", "middle", "innermost"].map(|name| report.entries(name)), [1, 1, 1]);
}
