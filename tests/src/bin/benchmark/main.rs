//! Prints what regraft costs, as ratios to baselines that are measured in the same run.
//!
//! `cargo run --release -p regraft-tests --bin benchmark [FILTER]` measures the rows whose name
//! has FILTER in it. Use an idle machine. Each subject has a file, whose `rows` fills the table.

mod aarch64;
mod diagnosis;
mod live;
mod measure;
mod probes;
mod ready;
mod reflection;
mod rewriting;
mod run_time;
mod table;
mod translation;
mod windows;

use std::env;
use std::process::ExitCode;

use table::Table;

const SUBJECTS: &[fn(&mut Table)] = &[
    run_time::rows,
    rewriting::rows,
    probes::rows,
    ready::rows,
    live::rows,
    aarch64::rows,
    windows::rows,
    reflection::rows,
    diagnosis::rows,
    translation::rows,
];

fn main() -> ExitCode {
    let mut table = Table::new(env::args().nth(1).unwrap_or_default());
    SUBJECTS.iter().for_each(|rows| rows(&mut table));
    table.finish()
}
