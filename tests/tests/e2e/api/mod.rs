//! The public API, through the examples and the tool in `tools/tests/scenarios/`.

mod accesses;
mod block_counts;
mod edits;
mod examples;
mod guide;
mod imports;
mod lookup;
mod probes;
mod redirections;
mod sandboxes;

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::product;

/// What `subjects/arithmetic.c` prints for each line.
const USUAL: &str = "hello eight=4326 scale=7.5 price=3707 quote=1239 discount=9 visit=1 keeper=4602 failed=0 errno=77";

const BOTH: [&str; 2] = ["gcc -O2", "aarch64-linux-gnu-gcc -O2"];

pub(crate) fn claims() -> Vec<libtest_mimic::Trial> {
    [
        probes::claims(),
        examples::claims(),
        block_counts::claims(),
        edits::claims(),
        guide::claims(),
        lookup::claims(),
        accesses::claims(),
        imports::claims(),
        redirections::claims(),
        sandboxes::claims(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An example's name and its arguments, with spaces between them.
fn example(folder: &Folder, line: &str) -> Run {
    let mut words = line.split_whitespace();
    Run::new(&product::example(words.next().expect("an example has a name")), folder.root()).args(words)
}

fn architecture(compiler: &str) -> Architecture {
    if compiler.starts_with("aarch64") { Architecture::AARCH64 } else { Architecture::X86_64 }
}

/// The usual line with some fields changed.
fn usual_but(changes: &str) -> String {
    let key = |field: &str| field.split_once('=').map(|(key, _)| key.to_owned());
    let field =
        |usual| changes.split(' ').find(|&change| !change.is_empty() && key(change) == key(usual)).unwrap_or(usual);
    Vec::from_iter(USUAL.split(' ').map(field)).join(" ")
}

/// Compiles the subject, and has an example write it to `changed`.
fn change(folder: &Folder, compiler: &str, line: &str) {
    folder.compile(compiler, "subjects/arithmetic.c");
    example(folder, line).args(["program", "-o", "changed"]).succeed();
}

#[track_caller]
fn assert_answer(folder: &Folder, compiler: &str, changes: &str) {
    assert_eq!(architecture(compiler).run(folder, "changed").input("\n").text().trim_end(), usual_but(changes));
}
