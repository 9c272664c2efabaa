//! The target `-- COMMAND`. Each x86-64 hazard is launched too.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, product, workloads};

use super::{AGENTS, Agent};

claims![
    streams_and_status_pass_through: AGENTS,
    a_fatal_signal_passes_through: AGENTS,
    our_own_failures_have_the_statuses_of_env: AGENTS,
    descendants_are_probed: AGENTS,
    a_descendant_that_is_built_anew_is_read_anew: ["gcc -O2", "gcc -O2 -Wl,--build-id=none"],
    a_library_is_probed_each_time_it_is_loaded: AGENTS,
    a_stock_program_behaves_the_same: ["lua5.4", "bash", "perl", "rg"],
    the_commands_signal_dispositions_are_its_own,
];

fn streams_and_status_pass_through(folder: &Folder, agent: Agent) {
    let (script, input) =
        ("{ print length($0) } END { print \"oops\" > \"/dev/stderr\"; exit 7 }", "abc\n".repeat(100_000));
    let expected = folder.run("mawk").arg(script).input(input.clone()).attempt();
    let outcome = agent.regraft(folder, "count --").arg(installed("mawk")).arg(script).input(input).attempt();
    assert!(
        outcome.status.code() == Some(7) && outcome.stdout == expected.stdout && outcome.stderr.ends_with("\noops\n"),
        "{outcome}"
    );
    assert!(folder.report().executed_blocks() > 100);
}

fn a_fatal_signal_passes_through(folder: &Folder, agent: Agent) {
    let outcome = agent.regraft(folder, "count -- /bin/sh -c").arg("kill -USR1 $$").attempt();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&outcome.status), Some(libc::SIGUSR1));
    assert!(folder.report().executed_blocks() > 100);
}

fn our_own_failures_have_the_statuses_of_env(folder: &Folder, agent: Agent) {
    folder.write("plain", "");
    agent.regraft(folder, "count -- ./absent").attempt().assert_refused(127, &["./absent"]);
    agent.regraft(folder, "count -- ./plain").attempt().assert_refused(126, &["./plain"]);
    agent
        .regraft(folder, "count --only nothing_such -- /bin/echo ran")
        .attempt()
        .assert_refused(125, &["nothing_such"]);
    let flags = "--component libc.so.6 --only nothing_such";
    agent.regraft(folder, &format!("count {flags} -- /bin/echo ran")).attempt().assert_refused(125, &["nothing_such"]);
}

fn descendants_are_probed(folder: &Folder, agent: Agent) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    let script = "for n in 1 20; do env -i ./program $n; done; ./program 300 & ./program 4000 & wait";
    let outcome = agent.regraft(folder, "count --child prog* -- /bin/sh -c").arg(script).succeed();
    assert_eq!(outcome.stderr.matches("program: moved").count(), 1, "{outcome}");
    let report = folder.report();
    assert_eq!((report.components.len(), report.entries("tick"), report.entries("main")), (1, 4321, 4));
    assert!(
        agent.regraft(folder, "count --child absent -- /bin/true").succeed().stderr.contains("nothing named absent")
    );
}

fn a_descendant_that_is_built_anew_is_read_anew(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/ticks.c");
    folder.compiler(&format!("{compiler} -O0"), "subjects/ticks.c", "other").succeed();
    folder
        .run("regraft count --child program -- /bin/sh -c")
        .arg("./program 1; cat other >program; ./program 20")
        .succeed();
    let report = folder.report();
    let ticks =
        report.procedures().filter(|procedure| procedure.name == "tick").filter_map(|procedure| procedure.count);
    assert_eq!((report.components.len(), ticks.sum::<u64>()), (2, 21));
}

fn a_library_is_probed_each_time_it_is_loaded(folder: &Folder, agent: Agent) {
    folder.compile("gcc -O2", "live/late_loader.c");
    folder.compiler("gcc -O2 -shared -fPIC", "live/helper.c", "libhelper.so").succeed();
    let outcome = agent.regraft(folder, "count --component libhelper.so --component program -- ./program").succeed();
    assert_eq!(outcome.text(), folder.run("./program").text());
    let report = folder.report();
    assert_eq!(["main", "prepare", "helper"].map(|name| report.entries(name)), [1, 2, 10]);
}

fn a_stock_program_behaves_the_same(folder: &Folder, program: &str) {
    let arguments = workloads::short(program, folder);
    let expected = folder.run(program).args(&arguments).attempt();
    let outcome = folder.run("regraft count --").arg(installed(program)).args(&arguments).attempt();
    assert!((outcome.status, &outcome.stdout) == (expected.status, &expected.stdout), "{outcome}");
    let report = folder.report();
    let skipped = report.procedures().filter(|procedure| procedure.skipped.is_some()).count();
    assert!(skipped * 50 < report.procedures().count() && report.executed_blocks() > 500, "{}", outcome.stderr);
}

fn the_commands_signal_dispositions_are_its_own(folder: &Folder) {
    // The C library keeps the next two signals for itself.
    let script = ["-nE", r"s/^(Sig[BI]).*(.{8})$/\1 \2/p", "/proc/self/status"];
    let ignoring = || folder.run("env --ignore-signal=INT,HUP --default-signal=TERM");
    let launched = ignoring().arg(product::binary()).args(["count", "--"]).arg(installed("sed")).args(script).text();
    assert_eq!(launched, ignoring().arg(installed("sed")).args(script).text());
}
