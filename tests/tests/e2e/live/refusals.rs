//! What cannot be done is found before anything changes, and the error names the cure.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::live::Service;

use super::{AGENTS, AS_NOBODY, Agent, regraft_as_nobody};

claims![
    a_wrong_id_or_name_is_refused: AGENTS,
    another_tracer_is_named,
    results_are_not_fetched_for_a_folder_that_cannot_take_them,
    a_missing_permission_is_named,
    a_filter_that_would_kill_the_target_is_found,
    a_sleeper_whose_filter_forbids_restarts_survives,
    flags_of_different_targets_do_not_mix,
];

fn a_wrong_id_or_name_is_refused(folder: &Folder, agent: Agent) {
    let mut service = Service::with(folder, "busy");
    let (pid, code) = (service.pid, service.ask("code"));
    let thread = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().last().unwrap().unwrap().file_name();
    for (flags, words) in [
        ("-p 999999999".to_owned(), ["999999999", "regraft ps"]),
        (format!("-p {}", thread.display()), ["thread of", &pid.to_string()]),
        ("--process-name no-such-name-at-all".to_owned(), ["no-such-name-at-all", "regraft ps"]),
        (format!("-p {pid} --only tock"), ["tock", "tick"]),
        (format!("-p {pid} --component libz*"), ["libz*", "libc.so.6"]),
    ] {
        agent.regraft(folder, &format!("count {flags}")).attempt().assert_refused(1, &words);
    }
    assert_eq!(service.ask("code"), code);
    assert!(!folder.path("regraft.data").exists());
}

fn results_are_not_fetched_for_a_folder_that_cannot_take_them(folder: &Folder) {
    let service = Service::with(folder, "busy");
    let refuses = |command| {
        let outcome = folder.run(&format!("regraft {command} -p {} --data program/data", service.pid)).attempt();
        outcome.assert_refused(1, &["cannot write in", "program/data"]);
    };
    refuses("count --for 1ms");
    assert!(!service.proc_file("maps").contains("regraft-patch"));
    folder.run(&format!("regraft count -p {} --keep", service.pid)).succeed();
    refuses("detach");
    assert!(folder.run(&format!("regraft detach -p {}", service.pid)).succeed().stderr.contains("took a patch"));
    assert!(folder.report().procedure("tick").count.is_some());
}

fn another_tracer_is_named(folder: &Folder) {
    let service = Service::with(folder, "");
    let mut tracer = Service::start(folder.run("./program"));
    assert_eq!(tracer.ask(&format!("trace {}", service.pid)), "done");
    let outcome = folder.run(&format!("regraft count -p {} --for 1ms", service.pid)).attempt();
    outcome.assert_refused(1, &[&format!("program ({}) is tracing it", tracer.pid)]);
}

fn a_missing_permission_is_named(folder: &Folder) {
    let of_root = Service::with(folder, "");
    regraft_as_nobody(folder, &format!("count -p {}", of_root.pid))
        .attempt()
        .assert_refused(1, &["user 0", "CAP_SYS_PTRACE"]);
    let hidden = Service::start(folder.run(&format!("{AS_NOBODY} ./program undumpable")));
    regraft_as_nobody(folder, &format!("count -p {}", hidden.pid))
        .attempt()
        .assert_refused(1, &["undumpable", "as root"]);
}

fn a_filter_that_would_kill_the_target_is_found(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    folder.set_mode("", 0o777);
    let mut service = Service::start(folder.run(&format!("{AS_NOBODY} ./program deadly-filter busy")));
    let count = format!("count -p {} --for 1ms", service.pid);
    folder
        .run(&format!("regraft {count}"))
        .attempt()
        .assert_refused(1, &["would kill it at memfd_create", "--override-seccomp"]);
    regraft_as_nobody(folder, &count).attempt().assert_refused(1, &["seccomp filter", "as root"]);
    service.assert_unharmed();
    folder.run(&format!("regraft {count} --override-seccomp")).succeed();
    service.assert_unharmed();
}

fn a_sleeper_whose_filter_forbids_restarts_survives(folder: &Folder) {
    regraft_tests::claim::require_root();
    let mut service = Service::with(folder, "no-restarts 4 busy");
    folder.run(&format!("regraft count -p {} --for 1ms", service.pid)).succeed();
    service.assert_unharmed();
}

fn flags_of_different_targets_do_not_mix(folder: &Folder) {
    for flags in [
        "",
        "file -p 999999999",
        "-p 999999999 -o out",
        "-p 999999999 -- true",
        "--for 1s -- true",
        "-p 999999999 --child x",
        "file -o out --via env",
    ] {
        let status = if flags.ends_with("-- true") { 125 } else { 2 };
        folder.run(&format!("regraft count {flags}")).attempt().assert_refused(status, &[]);
    }
}
