//! What AArch64 needs beyond its hazards.

mod cores;
mod kernel;
mod listing;
mod native;
mod pages;
mod stock;

use libtest_mimic::Trial;
use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;

const AARCH64: Architecture = Architecture::AARCH64;

pub(crate) fn claims() -> Vec<Trial> {
    [native::claims(), stock::claims(), kernel::claims(), cores::claims(), listing::claims(), pages::claims()]
        .into_iter()
        .flatten()
        .collect()
}

/// Compiles `source` and `parts` to `program`.
#[track_caller]
fn compile(folder: &Folder, compiler: &str, source: &str, parts: &[&str]) {
    let parts = parts.iter().map(|part| regraft_tests::sources::program("parts").join(part));
    folder.compiler(&AARCH64.tool(compiler), source, "program").args(parts).succeed();
}
