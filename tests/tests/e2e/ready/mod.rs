//! The ready tools beyond `count`, and the formats of their reports. Every hazard goes through them too.

mod cover;
mod heat;
mod live;
mod optimize;
mod trace;
mod trace_reports;
mod tracefiles;

use libtest_mimic::Trial;
use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;

pub(crate) fn claims() -> Vec<Trial> {
    [
        optimize::claims(),
        trace::claims(),
        trace_reports::claims(),
        cover::claims(),
        tracefiles::claims(),
        heat::claims(),
        live::claims(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The standard output of `regraft report` with these words.
#[track_caller]
fn report(folder: &Folder, words: &str) -> String {
    folder.run(&format!("regraft report {words}")).text()
}

/// Compiles `source` to `program`, and makes `changed` of that with `tool`.
#[track_caller]
fn prepare(architecture: Architecture, folder: &Folder, (compiler, source): (&str, &str), tool: &str) {
    folder.compile(&architecture.tool(compiler), source);
    folder.run(&format!("regraft {tool} program -o changed")).succeed();
}
