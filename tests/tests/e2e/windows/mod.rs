//! Windows files, run under Wine. Hazards of their code are in `programs/windows/`.

mod bad_input;
mod data_folder;
mod file;
mod pdb;
mod stock;
mod tools;

use libtest_mimic::Trial;
use regraft_tests::folder::Folder;
use regraft_tests::{sources, wine};

pub(crate) fn claims() -> Vec<Trial> {
    [stock::claims(), bad_input::claims(), data_folder::claims(), file::claims(), pdb::claims(), tools::claims()]
        .into_iter()
        .flatten()
        .collect()
}

/// Builds `program.exe` from a path below `programs/`.
fn compile(folder: &Folder, build: &str, source: &str) {
    wine::compile(folder, build, &[sources::program(source)], "program.exe");
}

/// Its procedures `fail` and `guarded` each run 6 times.
const STRUCTURED: &str = "windows/structured_exceptions_keep_their_meaning.c";

fn assert_same_behaviour(folder: &Folder, changed: &str) {
    wine::run(folder, changed).attempt().assert_same_as(&wine::run(folder, "program.exe").succeed());
}
