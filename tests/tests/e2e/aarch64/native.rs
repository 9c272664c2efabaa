//! regraft's own build for AArch64.

use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, product, virtual_machine};

use super::compile;

claims![it_writes_and_reports_what_the_hosts_build_does, a_wait_that_was_not_seen_to_begin_goes_on];

fn it_writes_and_reports_what_the_hosts_build_does(folder: &Folder) {
    compile(folder, "gcc -O2", "subjects/ticks.c", &[]);
    folder.compiler("gcc -O2", "subjects/ticks.c", "foreign").succeed();
    folder.run("regraft count program foreign -o host").succeed();
    let commands = ["regraft count program foreign -o own", "own/program 1234", "regraft report --format json"];
    let endings =
        virtual_machine::run_with(&[product::aarch64_binary()], Cpu::CortexA53, folder, &commands.map(String::from));
    assert!(endings.iter().all(|ending| ending.status == 0), "{endings:?}");
    for file in ["program", "foreign"] {
        assert!(folder.read(&format!("own/{file}")) == folder.read(&format!("host/{file}")), "{file} differs");
    }
    assert_eq!(endings[2].output, folder.run("regraft report --format json").text());
    assert_eq!(folder.report().entries("tick"), 1234);
}

/// The kernel has replaced the call's first argument by the time that the thread stops.
fn a_wait_that_was_not_seen_to_begin_goes_on(folder: &Folder) {
    compile(folder, "gcc -O2", "subjects/ignored_signal.c", &[]);
    let commands = ["./program", "regraft count --only main --child program -- ./program"].map(String::from);
    for ending in virtual_machine::run_with(&[product::aarch64_binary()], Cpu::CortexA53, folder, &commands) {
        assert!(ending.status == 0 && ending.output.contains("1 event\n"), "{ending:?}");
    }
}
