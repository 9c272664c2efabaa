//! What a copy costs the original, and how fast it is dumped and searched.

use std::process::Stdio;
use std::time::Duration;

use regraft_tests::folder::Folder;
use regraft_tests::process::Running;

use crate::measure::{best, cost};
use crate::table::Table;

pub fn rows(table: &mut Table) {
    table.row("reflection: pause for 1 GiB", pause);
    table.row("reflection: dump of 1 GiB", dump);
    table.row("reflection: leaks in 10 million blocks", leaks);
}

/// Also gives the two commands that dump it.
fn gibibyte(folder: &Folder) -> (Running, [String; 2]) {
    folder.compile("gcc -O2 -DPLAIN", "reflection/heavy.c");
    let mut target = folder.run("./program 1024").start();
    let pid = target.ask("pid");
    (target, [format!("regraft dump -p {pid} -o ours"), format!("gcore -o theirs {pid}")])
}

/// The longest gap between two beats of a thread of the target.
fn pause(folder: &Folder) -> String {
    let (mut target, commands) = gibibyte(folder);
    let mut milliseconds = |question| target.ask(question).parse::<f64>().expect("the answer is a number") / 1e6;
    let fork = (0..5).map(|_| milliseconds("fork")).fold(f64::MAX, f64::min);
    let [ours, gcore] = commands.map(|command| {
        let gap = |_| {
            milliseconds("gap");
            cost(folder.run(&command));
            milliseconds("gap")
        };
        (0..5).map(gap).fold(f64::MAX, f64::min)
    });
    format!("{ours:.1} ms: 1/{:.0} of gcore's, and {:.2}x a bare fork", gcore / ours, ours / fork)
}

fn dump(folder: &Folder) -> String {
    let (_target, [ours, gcore]) = gibibyte(folder);
    let [ours, gcore] = best(3, [&ours, &gcore], |command| {
        folder.files().iter().filter(|file| *file != "program").for_each(|file| folder.remove(file));
        folder.run(command)
    });
    let ratio = ours.wall_seconds / gcore.wall_seconds;
    format!("{ratio:.2}x gcore's time ({:.2} s), in {:.0} MiB", ours.wall_seconds, ours.peak_mib)
}

/// Linear growth makes the ratio 1.
fn leaks(folder: &Folder) -> String {
    folder.compile("g++ -O2", "reflection/leaky.cpp");
    let [small, large] = [1_000_000, 10_000_000].map(|blocks| {
        let mut command = folder.run(&format!("./program many {blocks}")).into_command();
        let mut target = command.stdout(Stdio::null()).spawn().expect("the program starts");
        while !folder.path("ready").exists() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let [cost] = best(3, [&format!("regraft leaks -p {}", target.id())], |command| folder.run(command));
        _ = (target.kill(), target.wait());
        folder.remove("ready");
        cost
    });
    let growth = large.wall_seconds / small.wall_seconds / 10.0;
    format!(
        "{:.2} s in {:.0} MiB; a block takes {growth:.2}x its time among 1 million",
        large.wall_seconds, large.peak_mib
    )
}
