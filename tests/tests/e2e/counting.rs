//! No count is lost, whatever a program does with threads and processes.

use std::thread;

use regraft_tests::claims;
use regraft_tests::folder::Folder;

claims![
    counts_survive_any_ending: ["return", "_exit", "abort", "crash", "kill", "exec"],
    counts_survive_any_lifestyle: [
        "thread-churn", "thread-crowd", "fork-churn", "fork-in-thread", "exec-self", "chdir", "no-descriptors",
        "daemon",
    ],
    many_processes_share_one_folder: ["count", "count --atomic-counters"],
    counts_can_be_read_while_the_program_runs_and_after_it_is_killed,
    reset_works_while_the_program_runs: ["count", "count --atomic-counters"],
    thread_churn_does_not_grow_the_data,
    robust_mutexes_work_and_cost_no_slots,
];

/// Per-thread counters, locked ones by request, and locked ones because the program is static.
const KINDS_OF_COUNTER: [(&str, &str); 3] =
    [("gcc -O2", "count"), ("gcc -O2", "count --atomic-counters"), ("gcc -O2 -static", "count")];

fn assert_ticks(scratch: &Folder, source: &str, argument: &str, ticks: u64) {
    for (index, (compiler, tool)) in KINDS_OF_COUNTER.into_iter().enumerate() {
        let folder = scratch.child(&index.to_string());
        folder.compile(compiler, source);
        folder.run(&format!("regraft {tool} program -o counted")).succeed();
        let expected = folder.run("./program").arg(argument).attempt();
        folder.run("./counted").arg(argument).attempt().assert_same_as(&expected);
        assert_eq!(folder.report().entries("tick"), ticks, "with `{compiler}` and `{tool}`");
    }
}

fn counts_survive_any_ending(folder: &Folder, ending: &str) {
    assert_ticks(folder, "subjects/ending.c", ending, 4_000_000);
}

fn counts_survive_any_lifestyle(folder: &Folder, lifestyle: &str) {
    assert_ticks(folder, "subjects/lifestyle.c", lifestyle, 600_000);
}

/// They also race to create the folder and its files.
fn many_processes_share_one_folder(folder: &Folder, tool: &str) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    folder.run(&format!("regraft {tool} program -o counted")).succeed();
    let expected = folder.run("./program 200000").succeed();
    let outcomes = thread::scope(|scope| {
        let runs: Vec<_> = (0..24).map(|_| scope.spawn(|| folder.run("./counted 200000").attempt())).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect::<Vec<_>>()
    });
    outcomes.iter().for_each(|outcome| outcome.assert_same_as(&expected));
    assert_eq!(folder.report().entries("tick"), 24 * 200_000);
}

fn counts_can_be_read_while_the_program_runs_and_after_it_is_killed(folder: &Folder) {
    folder.compile_and_count("gcc -O2", "subjects/server.c");
    let mut server = folder.run("./counted").start();
    server.ask("500");
    assert_eq!(folder.report().entries("tick"), 1000);
    server.ask("21");
    drop(server);
    let report = folder.report();
    assert_eq!((report.entries("main"), report.entries("tick")), (1, 1042));
}

fn reset_works_while_the_program_runs(folder: &Folder, tool: &str) {
    folder.compile("gcc -O2", "subjects/server.c");
    folder.run(&format!("regraft {tool} program -o counted")).succeed();
    let mut server = folder.run("./counted").start();
    server.ask("500");
    folder.run("regraft reset regraft.data").succeed();
    assert_eq!(folder.report().entries("tick"), 0);
    server.ask("21");
    assert_eq!(folder.report().entries("tick"), 42);
}

fn thread_churn_does_not_grow_the_data(folder: &Folder) {
    folder.compile_and_count("gcc -O2", "subjects/server.c");
    let size = || {
        let data = folder.child("regraft.data");
        data.files().iter().map(|file| data.path(file).metadata().unwrap().len()).sum::<u64>()
    };
    folder.run("./counted").input("1\n".repeat(10)).succeed();
    let after_few = size();
    folder.run("./counted").input("1\n".repeat(2000)).succeed();
    assert_eq!(folder.report().entries("tick"), 4020);
    assert!(size() <= 4 * after_few, "{after_few} bytes grew to {}", size());
}

/// A slot is freed through the same list as such a mutex.
fn robust_mutexes_work_and_cost_no_slots(folder: &Folder) {
    folder.compile_and_count("gcc -O2", "subjects/robust.c");
    let data = folder.child("regraft.data");
    let sizes = ["1", "2000"].map(|threads| {
        assert_eq!(folder.run("./counted").arg(threads).text(), format!("{threads} owners died\n"));
        data.path(&data.files()[0]).metadata().unwrap().len()
    });
    assert_eq!((sizes[1], folder.report().entries("tick")), (sizes[0], 2001));
}
