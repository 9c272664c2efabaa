//! No crash and no loss of results passes in silence, whoever ends first.

use std::fs;

use regraft_tests::claim::require_root;
use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, signal, wait_until};
use regraft_tests::{claims, product};

use super::families::{attach, beget, has_patch, start};
use super::{AGENTS, Agent};

claims![
    a_child_that_crashes_at_once_is_a_failure: AGENTS,
    a_zombie_child_is_seen_without_process_events,
    a_child_that_is_reaped_at_once_is_seen,
    a_crash_is_a_failure_where_the_kernel_keeps_no_status: ["", "unshare --net"],
    results_that_end_with_their_process_are_missed_aloud: ["kept exec", "kept exit", "killed exec"],
    results_that_a_descendant_still_has_are_not_lost,
    a_reset_is_refused_while_results_are_in_a_process,
    a_later_filter_is_found_where_the_kernel_counts_none,
];

#[track_caller]
fn assert_only_death(tool: Attached, pid: u32) {
    let (status, log) = tool.interrupt();
    let deaths = Vec::from_iter(log.lines().filter(|line| line.contains("died of SIGSEGV")));
    assert!(status == Some(1) && deaths.len() == 1 && deaths[0].contains(&pid.to_string()), "{log}");
}

fn count_under(folder: &Folder, wrapper: &str, pid: u32) -> Attached {
    Attached::start(folder.run(&format!("{wrapper} {} count -p {pid}", product::binary().display())))
}

/// regraft has no chance to look meanwhile.
fn behind_its_back<T>(tool: &Attached, work: impl FnOnce() -> T) -> T {
    signal(tool.pid(), libc::SIGSTOP);
    let stat = format!("/proc/{}/stat", tool.pid());
    wait_until("regraft has stopped", || fs::read_to_string(&stat).unwrap().contains(") T "));
    let outcome = work();
    signal(tool.pid(), libc::SIGCONT);
    outcome
}

fn a_child_that_crashes_at_once_is_a_failure(folder: &Folder, agent: Agent) {
    let mut parent = start(folder);
    let tool = Attached::start(agent.regraft(folder, &format!("count -p {}", parent.pid)));
    let [patched, _another_program] = beget(&mut parent, ["crash", "crash 1"]);
    assert_only_death(tool, patched);
}

fn a_zombie_child_is_seen_without_process_events(folder: &Folder) {
    let mut parent = start(folder);
    let tool = count_under(folder, "unshare --net", parent.pid);
    let [patched, _another_program] = beget(&mut parent, ["crash", "crash 1"]);
    assert_only_death(tool, patched);
}

fn a_child_that_is_reaped_at_once_is_seen(folder: &Folder) {
    require_root();
    let mut parent = start(folder);
    let tool = attach(folder, &parent, "");
    let [patched, _another_program] = behind_its_back(&tool, || beget(&mut parent, ["vanish", "vanish 1"]));
    assert_only_death(tool, patched);
}

/// Before Linux 6.15 a pidfd has no `ioctl` for the status. Another network namespace has no process events either.
fn a_crash_is_a_failure_where_the_kernel_keeps_no_status(folder: &Folder, wrapper: &str) {
    require_root();
    folder.write("old.c", "int ioctl(void) { return -1; }");
    folder.run("gcc -shared old.c -o old.so").succeed();
    let parent = start(folder);
    let tool = count_under(folder, &format!("env LD_PRELOAD=./old.so {wrapper}"), parent.pid);
    behind_its_back(&tool, || {
        signal(parent.pid, libc::SIGSEGV);
        wait_until("it has died", || !has_patch(parent.pid));
        drop(parent);
    });
    let (status, log) = tool.wait();
    let words = if wrapper.is_empty() { "died of SIGSEGV" } else { "may have crashed" };
    assert!(status == Some(1) && log.contains(words), "{log}");
}

fn results_that_end_with_their_process_are_missed_aloud(folder: &Folder, way: &str) {
    let (mut parent, (how, end)) = (start(folder), way.split_once(' ').unwrap());
    let pid = parent.pid;
    attach(folder, &parent, "").stop();
    match how {
        "kept" => _ = folder.run(&format!("regraft count -p {pid} --keep")).succeed(),
        _ => drop(attach(folder, &parent, "")),
    }
    assert!(folder.run("regraft report").succeed().stderr.contains(&format!("regraft detach -p {pid}")));
    parent.ask(end);
    wait_until("it has left", || !has_patch(pid));
    for command in [&format!("regraft detach -p {pid}"), "regraft report"] {
        let outcome = folder.run(command).attempt();
        assert!(outcome.status.code() == Some(1) && outcome.stderr.contains(&format!("left in {pid}")), "{outcome}");
    }
    folder.run("regraft reset").succeed();
    folder.run("regraft report").succeed();
}

fn results_that_a_descendant_still_has_are_not_lost(folder: &Folder) {
    let mut parent = start(folder);
    folder.run(&format!("regraft count -p {} --keep", parent.pid)).succeed();
    let [orphan] = beget(&mut parent, ["orphan"]);
    parent.ask("tick 5");
    parent.ask("exec");
    assert!(folder.run("regraft report").attempt().stderr.contains(&format!("regraft detach -p {orphan}")));
    folder.run(&format!("regraft detach -p {orphan}")).succeed();
    assert_eq!(folder.report().entries("tick"), 10);
}

fn a_reset_is_refused_while_results_are_in_a_process(folder: &Folder) {
    let parent = start(folder);
    let holder = format!("{} still has results", parent.pid);
    let tool = attach(folder, &parent, "");
    folder.run("regraft reset").attempt().assert_refused(1, &[&holder]);
    assert!(folder.run("regraft report").attempt().stderr.contains(&holder));
    tool.stop();
    folder.run(&format!("regraft count -p {} --keep", parent.pid)).succeed();
    folder.run("regraft reset").attempt().assert_refused(1, &[&holder]);
    folder.run(&format!("regraft detach -p {}", parent.pid)).succeed();
    folder.run("regraft reset").succeed();
}

/// regraft sees the status that Linux before 5.9 would show.
fn a_later_filter_is_found_where_the_kernel_counts_none(folder: &Folder) {
    require_root();
    let mut parent = start(folder);
    parent.ask(&format!("forbid {}", libc::SYS_acct));
    folder.write("status", parent.proc_file("status").replace("Seccomp_filters", "Other"));
    let (pid, tool) = (parent.pid, product::example("log_opens"));
    let line = format!("exec {} --log log -p {pid} --for 20s", tool.display());
    let line = format!("mount --bind status /proc/{pid}/status && {line}");
    let tool = Attached::start(folder.run("unshare --mount /bin/sh -c").arg(line));
    parent.ask(&format!("forbid {}", libc::SYS_sigaltstack));
    let (status, log) = tool.wait();
    assert!(status == Some(1) && log.contains("forbids sigaltstack"), "{log}");
}
