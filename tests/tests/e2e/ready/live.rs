//! The ready tools on commands and running processes.

use std::collections::BTreeSet;

use regraft_tests::folder::Folder;
use regraft_tests::{claims, product};

claims![
    a_command_is_recorded_with_its_streams_untouched: ["cover", "trace"],
    a_running_process_is_recorded: ["cover", "trace"],
    a_sandboxed_process_is_traced_with_its_ids_and_times,
    a_live_count_shows_its_hottest_procedures_on_a_terminal,
];

fn expected(tool: &str, calls: u64) -> u64 {
    if tool == "cover" { 1 } else { calls }
}

fn a_command_is_recorded_with_its_streams_untouched(folder: &Folder, tool: &str) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    for _ in 0..2 {
        assert_eq!(folder.run(&format!("regraft {tool} -- ./program 700")).text(), folder.run("./program 700").text());
    }
    assert_eq!(["tick", "never"].map(|name| folder.report().entries(name)), [expected(tool, 1400), 0]);
}

fn a_running_process_is_recorded(folder: &Folder, tool: &str) {
    folder.compile("gcc -O2", "subjects/server.c");
    let mut server = folder.run("./program").start();
    for calls in ["5000", "21"] {
        server.ask("3");
        folder.run(&format!("regraft {tool} --keep -p {}", server.id())).succeed();
        server.ask(calls);
        folder.run(&format!("regraft detach -p {}", server.id())).succeed();
    }
    assert_eq!(["tick", "main"].map(|name| folder.report().entries(name)), [expected(tool, 10_042), 0]);
}

fn a_sandboxed_process_is_traced_with_its_ids_and_times(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/confined.c");
    let mut server = folder.run("./program").start();
    server.ask("");
    folder.run(&format!("regraft trace --only nap --keep -p {}", server.id())).succeed();
    let began = std::time::Instant::now();
    let child = server.ask("");
    let elapsed = began.elapsed().as_nanos() as u64;
    folder.run(&format!("regraft detach -p {}", server.id())).succeed();
    server.ask("");

    let json = folder.report();
    let napped = json.procedure("nap").total_nanoseconds.unwrap();
    assert!(
        json.entries("nap") == 2 && (39_000_000..elapsed + elapsed / 10).contains(&napped),
        "{napped} of {elapsed}"
    );
    let chrome: serde_json::Value = serde_json::from_str(&super::report(folder, "--format chrome")).unwrap();
    let calls = chrome["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "nap");
    let ids: BTreeSet<_> = calls.map(|event| ["pid", "tid"].map(|id| event[id].to_string())).collect();
    assert_eq!(ids, [child, server.id().to_string()].map(|id| [id.clone(), id]).into());
}

fn a_live_count_shows_its_hottest_procedures_on_a_terminal(folder: &Folder) {
    const WATCH: &str = "import os, pty, subprocess, sys
server = subprocess.Popen('./program', stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
def ask(line): server.stdin.write(line); server.stdout.readline()
ours, theirs = pty.openpty()
def wait_for(text, seen=b''):
    while text not in seen: seen += os.read(ours, 4096)
ask(b'1\\n')
tool = subprocess.Popen([sys.argv[1], 'count', '-p', str(server.pid)], stderr=theirs)
os.close(theirs)
wait_for(b'attached')
ask(b'617\\n')
wait_for(b' 1,234  tick')
server.stdin.close()
wait_for(b'results are in')
sys.exit(tool.wait())";
    folder.compile("gcc -O2", "subjects/server.c");
    folder.run("python3.11 -c").arg(WATCH).arg(product::binary()).env("TERM", "xterm").succeed();
}
