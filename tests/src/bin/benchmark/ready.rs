//! What `trace` costs, and what `optimize` gains.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::workloads;

use crate::measure::best;
use crate::table::Table;

const CALLS: u64 = 3_000_000;

pub fn rows(table: &mut Table) {
    table.row("trace: a call, beside uftrace", beside_uftrace);
    table.row("optimize: cc1", optimized_compiler);
}

/// Both launch the program, and all of their own work counts.
fn beside_uftrace(folder: &Folder) -> String {
    folder.compile("gcc -O2", "subjects/hot.c");
    let commands = ["regraft trace --only hot -- ./program", "uftrace record -P hot ./program"];
    let costs = best(3, commands, |command| folder.run(command).arg(CALLS.to_string()));
    assert_eq!(folder.report().entries("hot"), 3 * CALLS);
    let [ours, uftrace] = costs.map(|cost| 1e9 * cost.cpu_seconds / CALLS as f64);
    format!("1/{:.1} of its cost ({ours:.0} ns, {uftrace:.0} ns)", uftrace / ours)
}

fn optimized_compiler(folder: &Folder) -> String {
    folder.copy(installed("cc1"), "old");
    folder.run("regraft count old -o counted").succeed();
    folder.run("./counted").args(workloads::training(folder)).succeed();
    folder.run("regraft optimize old -o new").succeed();
    let arguments = workloads::long("cc1", folder);
    let [old, new] = best(9, ["./old", "./new"], |path| folder.run(path).args(&arguments));
    format!("{:.3}x of {:.2} s", new.cpu_seconds / old.cpu_seconds, old.cpu_seconds)
}
