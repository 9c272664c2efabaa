//! How much slower a rewritten program is.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::workloads;

use crate::measure::best;
use crate::table::Table;

const TOOLS: [&str; 3] = ["rewrite", "cover", "count"];
const PROGRAMS: [&str; 4] = ["lua5.4", "python3.11", "zstd", "cc1"];

pub fn rows(table: &mut Table) {
    for tool in TOOLS {
        let mut ratios = Vec::new();
        for program in PROGRAMS {
            table.row(&format!("run time: {tool} {program}"), |folder| {
                let [old, new] = seconds_before_and_after(folder, tool, program);
                ratios.push(new / old);
                format!("{:.3}x of {old:.2} s", new / old)
            });
        }
        if ratios.len() == PROGRAMS.len() {
            let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            table.row(&format!("run time: {tool} (geometric mean)"), |_| format!("{mean:.3}x"));
        }
    }
    table.row("run time: count in two threads", two_threads);
    table.row("run time: start-up", start_up);
}

fn seconds_before_and_after(folder: &Folder, tool: &str, program: &str) -> [f64; 2] {
    let arguments = workloads::long(program, folder);
    folder.copy(installed(program), "old");
    folder.run(&format!("regraft {tool} old -o new")).succeed();
    let costs = best(7, ["./old", "./new"], |path| folder.run(path).args(&arguments).env("PYTHONHASHSEED", "0"));
    assert!(tool == "rewrite" || folder.report().executed_blocks() > 500, "the probes recorded too little");
    costs.map(|cost| cost.cpu_seconds)
}

fn two_threads(folder: &Folder) -> String {
    folder.compile_and_count("gcc -O2", "subjects/hot.c");
    let commands = ["./program 200000000 1", "./counted 200000000 1", "./program 100000000 2", "./counted 100000000 2"];
    let [old_one, new_one, old_two, new_two] = best(5, commands, |line| folder.run(line)).map(|cost| cost.cpu_seconds);
    assert_eq!(folder.report().entries("hot"), 2_000_000_000);
    format!("{:.2}x of its cost in one", (new_two / old_two) / (new_one / old_one))
}

fn start_up(folder: &Folder) -> String {
    folder.compile_and_count("gcc -O2", "subjects/ticks.c");
    let [old, new] = best(300, ["./program 1", "./counted 1"], |command| folder.run(command));
    assert_eq!(folder.report().entries("tick"), 300);
    let (old, new) = (old.wall_seconds * 1e6, new.wall_seconds * 1e6);
    format!("{:.0} µs more than {old:.0} µs, for a small counted program", new - old)
}
