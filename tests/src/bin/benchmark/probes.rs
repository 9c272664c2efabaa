//! What a call of a probe in Rust costs.

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::product;

use crate::measure::best;
use crate::table::Table;

const CALLS: u64 = 100_000_000;
const TURNS: u32 = 5;

pub fn rows(table: &mut Table) {
    table.row("probe: a call that adds its argument to a shared counter", small_probe);
}

fn small_probe(folder: &Folder) -> String {
    let tool = || Run::new(&product::example("scenarios"), folder.root());
    folder.compile("gcc -O2", "subjects/hot.c");
    tool().args(["--do", "small", "program", "-o", "probed"]).succeed();
    let [old, new] = best(TURNS, ["./program", "./probed"], |program| folder.run(program).arg(CALLS.to_string()));
    let sum = u64::from(TURNS) * (CALLS * (CALLS - 1) / 2);
    assert_eq!(tool().arg("report").text().trim(), format!("tally [{sum}, 0, 0, 0]"));
    format!("{:.1} ns", (new.cpu_seconds - old.cpu_seconds) * 1e9 / CALLS as f64)
}
