//! A live change reaches, and ends for, every process that inherits it.

use std::fs;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service, signal, wait_until};

use super::{AGENTS, AS_NOBODY, Agent, regraft_as_nobody};

claims![
    every_descendant_is_restored_and_counted_once: AGENTS,
    descendants_of_a_parent_that_has_left_are_restored: ["exit", "exec"],
    a_family_that_forks_while_it_is_restored_keeps_nothing,
    processes_that_share_memory_are_stopped_together: ["vfork", "twin"],
    detach_cleans_the_family_of_a_killed_regraft: ["tick 0", "exec"],
    an_ordinary_user_collects_a_family_once,
    descendants_that_end_before_detach_are_counted: ["kept", "killed", "all nobody's", "target nobody's"],
    a_change_is_not_kept_if_results_could_be_lost,
    a_lost_link_restores_the_family,
    a_copy_keeps_the_patch_that_it_inherited,
    a_member_that_cannot_be_restored_is_a_failure,
    existing_descendants_are_patched_from_one_build: AGENTS,
    a_listed_process_that_has_ended_is_a_warning,
    a_death_while_patched_is_a_failure: AGENTS,
    a_family_larger_than_the_limit_on_descriptors_is_restored: ["later", "existing"],
    a_running_tool_says_that_detach_has_its_results,
    watching_calls_leaves_no_page,
    detach_frees_a_thread_that_waits_for_a_killed_watch,
    a_record_is_decoded_once_for_all_that_have_it,
    unwinding_works_after_its_own_look_up_was_probed,
    a_call_of_the_patch_that_a_filter_forbids_is_refused,
    a_filter_that_forbids_unmapping_does_not_keep_the_probes_in,
];

pub(super) fn start(folder: &Folder) -> Service {
    folder.compile("gcc -O2", "live/dynasty.c");
    Service::start(folder.run("./program"))
}

pub(super) fn beget<const N: usize>(parent: &mut Service, kinds: [&str; N]) -> [u32; N] {
    kinds.map(|kind| parent.ask(kind).parse().unwrap())
}

pub(super) fn attach(folder: &Folder, parent: &Service, flags: &str) -> Attached {
    Attached::start(folder.run(&format!("regraft count -p {} {flags}", parent.pid)))
}

pub(super) fn has_patch(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default().contains("regraft-patch")
}

/// None has ended, and none has a patch.
#[track_caller]
fn assert_clean(pids: &[u32]) {
    for &pid in pids {
        assert!(!fs::read(format!("/proc/{pid}/maps")).unwrap().is_empty() && !has_patch(pid), "{pid}");
    }
}

fn every_descendant_is_restored_and_counted_once(folder: &Folder, agent: Agent) {
    let mut parent = start(folder);
    let [elder] = beget(&mut parent, ["child"]);
    let tool = Attached::start(agent.regraft(folder, &format!("count -p {}", parent.pid)));
    let family = beget(&mut parent, ["child", "grandchild", "orphan"]);
    parent.ask("tick 100");
    let list: serde_json::Value = serde_json::from_str(&agent.regraft(folder, "ps --format json").text()).unwrap();
    let is_marked =
        |pid: u32| list["programs"].as_array().unwrap().iter().any(|it| it["pid"] == pid && it["patched"] == true);
    assert!(family.into_iter().all(is_marked) && is_marked(parent.pid) && !is_marked(elder));
    let (status, log) = tool.interrupt();
    assert!(
        status == Some(0) && log.contains(&format!("restored {}", parent.pid)) && log.contains("and 4 descendants"),
        "{log}"
    );
    parent.ask("tick 7");
    parent.assert_unharmed();
    assert_clean(&family);
    assert_eq!(folder.report().entries("tick"), 400);
}

fn descendants_of_a_parent_that_has_left_are_restored(folder: &Folder, way: &str) {
    let mut parent = start(folder);
    let tool = attach(folder, &parent, "");
    let family = beget(&mut parent, ["child", "orphan"]);
    parent.ask("tick 100");
    parent.ask(way);
    wait_until("the parent has left", || !has_patch(parent.pid));
    let (status, log) = tool.interrupt();
    assert!(status == Some(0) && log.contains("restored 2 descendants of"), "{log}");
    assert_clean(&family);
    assert_eq!(folder.report().entries("tick"), 300);
}

fn a_family_that_forks_while_it_is_restored_keeps_nothing(folder: &Folder) {
    for _ in 0..3 {
        let mut parent = start(folder);
        let tool = attach(folder, &parent, "");
        parent.ask("relay 20");
        parent.ask("latest");
        tool.stop();
        for _ in 0..5 {
            assert!(!has_patch(parent.ask("latest").parse().unwrap()));
        }
        parent.assert_unharmed();
    }
}

fn processes_that_share_memory_are_stopped_together(folder: &Folder, kind: &str) {
    let mut parent = start(folder);
    for round in 0..4 {
        let tool = attach(folder, &parent, "--children");
        if round == 0 || kind == "vfork" {
            parent.ask(kind);
        }
        tool.stop();
        assert_clean(&[parent.pid]);
        parent.assert_unharmed();
    }
    if kind == "twin" {
        assert_clean(&beget(&mut parent, ["latest"]));
    }
    assert!(folder.report().entries("mix") > 0);
}

fn detach_cleans_the_family_of_a_killed_regraft(folder: &Folder, meanwhile: &str) {
    let (mut parent, bystander) = (start(folder), Service::start(folder.run("./program")));
    folder.run(&format!("regraft count -p {} --keep", bystander.pid)).succeed();
    let [elder] = beget(&mut parent, ["child"]);
    let tool = attach(folder, &parent, "--children");
    let [child] = beget(&mut parent, ["child"]);
    drop(tool);
    let [orphan] = beget(&mut parent, ["orphan"]);
    parent.ask("tick 100");
    parent.ask(meanwhile);
    folder.run(&format!("regraft detach -p {}", parent.pid)).succeed();
    assert_clean(&[parent.pid, elder, child, orphan]);
    assert!(has_patch(bystander.pid));
    assert_eq!(folder.report().entries("tick"), 400);
}

fn an_ordinary_user_collects_a_family_once(folder: &Folder) {
    folder.compile("gcc -O2", "live/dynasty.c");
    folder.set_mode("", 0o777);
    let mut parent = Service::start(folder.run(&format!("{AS_NOBODY} ./program")));
    regraft_as_nobody(folder, &format!("count -p {} --keep", parent.pid)).succeed();
    let family = beget(&mut parent, ["child", "orphan"]);
    parent.ask("tick 100");
    regraft_as_nobody(folder, &format!("detach -p {}", family[1])).succeed();
    assert_clean(&[parent.pid, family[0], family[1]]);
    assert_eq!(folder.report().entries("tick"), 300);
}

fn descendants_that_end_before_detach_are_counted(folder: &Folder, way: &str) {
    folder.compile("gcc -O2", "live/dynasty.c");
    folder.set_mode("", 0o777);
    let user = if way.ends_with("nobody's") { AS_NOBODY } else { "" };
    let mut parent = Service::start(folder.run(&format!("{user} ./program")));
    let pid = parent.pid;
    let regraft = |arguments: &str| match way {
        "all nobody's" => regraft_as_nobody(folder, &format!("{arguments} -p {pid}")),
        _ => folder.run(&format!("regraft {arguments} -p {pid}")),
    };
    let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let [first, second, survivor] = beget(&mut parent, ["child", "child", "child"]);
    let before = (parent.ask("mappings"), descriptors());
    match way {
        "killed" => drop(Attached::start(regraft("count --children"))),
        _ => _ = regraft("count --children --keep").succeed(),
    }
    assert_eq!(descriptors(), before.1);
    let [later] = beget(&mut parent, ["child"]);
    parent.ask("tick 100");
    for child in [first, second] {
        signal(child, libc::SIGKILL);
        wait_until("the child has ended", || !has_patch(child));
    }
    for _ in 0..2 {
        regraft("detach").succeed();
        assert_eq!(folder.report().entries("tick"), 500);
    }
    assert_clean(&[pid, survivor, later]);
    assert_eq!((parent.ask("mappings"), descriptors()), before);
}

fn a_change_is_not_kept_if_results_could_be_lost(folder: &Folder) {
    regraft_tests::claim::require_root();
    let mut parent = start(folder);
    let [child] = beget(&mut parent, ["child"]);
    let descriptors = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = descriptors(parent.pid);
    for call in [libc::SYS_openat, libc::SYS_recvmsg] {
        parent.ask(&format!("forbid {call}"));
    }
    let outcome = folder.run(&format!("regraft count -p {} --children --keep", parent.pid)).attempt();
    outcome.assert_refused(1, &["recvmsg", "--keep"]);
    assert_clean(&[parent.pid, child]);
    assert_eq!(descriptors(parent.pid), before);
    parent.assert_unharmed();
}

fn a_lost_link_restores_the_family(folder: &Folder) {
    let mut parent = start(folder);
    let tool = Attached::start(Agent::Served.regraft(folder, &format!("trace -p {}", parent.pid)));
    let family = beget(&mut parent, ["child", "orphan"]);
    drop(tool);
    wait_until("the far side has restored them", || !family.into_iter().chain([parent.pid]).any(has_patch));
    parent.ask("tick 100");
    parent.assert_unharmed();
}

fn a_copy_keeps_the_patch_that_it_inherited(folder: &Folder) {
    let mut parent = start(folder);
    let tool = attach(folder, &parent, "");
    let original = regraft::live::System::local().open(parent.pid).unwrap();
    let (running, held) =
        (original.reflect(&regraft::reflect::ReflectOptions::default()).unwrap(), original.snapshot().unwrap());
    parent.ask("tick 100");
    let (status, log) = tool.interrupt();
    assert!(status == Some(0) && !log.contains("descendant"), "{log}");
    assert_eq!(folder.report().entries("tick"), 100);
    drop(held);
    assert_clean(&[parent.pid]);
    drop(running);
    folder
        .run(&format!("regraft count -p {} --children --reflect", parent.pid))
        .attempt()
        .assert_refused(2, &["--children"]);
}

fn a_member_that_cannot_be_restored_is_a_failure(folder: &Folder) {
    let (mut tracer, mut parent) = (Service::with(&folder.child("tracer"), ""), start(folder));
    let tool = attach(folder, &parent, "");
    let [child] = beget(&mut parent, ["child"]);
    parent.ask("tick 100");
    assert_eq!(tracer.ask(&format!("trace {child}")), "done");
    let (status, log) = tool.interrupt();
    assert!(
        status == Some(1) && log.contains(&format!("cannot restore {child}")) && !log.contains("restored"),
        "{log}"
    );
    drop(tracer);
    folder.run(&format!("regraft detach -p {}", parent.pid)).succeed();
    assert_clean(&[parent.pid, child]);
    assert_eq!(folder.report().entries("tick"), 200);
}

fn existing_descendants_are_patched_from_one_build(folder: &Folder, agent: Agent) {
    let mut parent = start(folder);
    let family = beget(&mut parent, ["child", "grandchild", "anew", "stranger"]);
    let tool =
        Attached::start(agent.regraft(folder, &format!("count -p {} --children --only tick --only main", parent.pid)));
    assert!(tool.log.matches("moved").count() == 1 && tool.log.contains("and 4 descendants"), "{}", tool.log);
    assert_eq!(family.map(has_patch), [true, true, true, false]);
    parent.ask("tick 100");
    tool.stop();
    assert_clean(&family);
    assert_eq!(folder.report().entries("tick"), 300);
}

fn a_listed_process_that_has_ended_is_a_warning(folder: &Folder) {
    let mut pair = [start(folder), Service::start(folder.run("./program"))];
    let mut tool = attach(folder, &pair[0], &format!("-p 999999999 -p {}", pair[1].pid));
    tool.await_attachment();
    assert!(tool.log.contains("999999999") && tool.log.matches("moved").count() == 1, "{}", tool.log);
    pair.iter_mut().for_each(|service| _ = service.ask("tick 21"));
    tool.stop();
    assert_eq!(folder.report().entries("tick"), 42);
}

fn a_death_while_patched_is_a_failure(folder: &Folder, agent: Agent) {
    for (fatal, status, words) in [(libc::SIGSEGV, 1, "died of SIGSEGV"), (libc::SIGTERM, 0, "ended by SIGTERM")] {
        let mut parent = start(folder);
        let tool = Attached::start(agent.regraft(folder, &format!("count -p {}", parent.pid)));
        parent.ask("tick 5");
        signal(parent.pid, fatal);
        let (found, log) = tool.wait();
        assert!(found == Some(status) && log.contains(words), "{log}");
    }
    assert_eq!(folder.report().entries("tick"), 10);
}

fn a_family_larger_than_the_limit_on_descriptors_is_restored(folder: &Folder, when: &str) {
    let mut parent = start(folder);
    let line = format!(
        "prlimit --nofile=56 {} count -p {} --children",
        regraft_tests::product::binary().display(),
        parent.pid
    );
    let early = (when == "later").then(|| Attached::start(folder.run(&line)));
    let family = beget(&mut parent, ["child"; 60]);
    let tool = early.unwrap_or_else(|| Attached::start(folder.run(&line)));
    let has_handles = || fs::read_dir(format!("/proc/{}/fd", tool.pid())).unwrap().count() >= 26;
    wait_until("regraft has seen the children", has_handles);
    parent.ask("tick 1");
    let (status, log) = tool.interrupt();
    assert!(log.contains("restored") && !log.contains("Too many open files"), "{log}");
    assert_clean(&family);
    assert_clean(&[parent.pid]);
    match when {
        "later" => assert_eq!((status, folder.report().entries("tick")), (Some(0), 61), "{log}"),
        _ => assert!(status == Some(1) && log.contains("ulimit -n"), "{log}"),
    }
}

fn a_running_tool_says_that_detach_has_its_results(folder: &Folder) {
    let mut parent = start(folder);
    let tool = attach(folder, &parent, "--data unused");
    parent.ask("tick 5");
    folder.run(&format!("regraft detach -p {}", parent.pid)).succeed();
    let (status, log) = tool.interrupt();
    assert!(status == Some(0) && log.contains("another regraft") && !folder.path("unused").exists(), "{log}");
    assert_eq!(folder.report().entries("tick"), 5);
}

fn unwinding_works_after_its_own_look_up_was_probed(folder: &Folder) {
    let mut parent = start(folder);
    let frames = parent.ask("unwind");
    let outer = attach(folder, &parent, "--only tick");
    let inner = attach(folder, &parent, "--component libc.so.6 --only _dl_find_object");
    for tool in [outer, inner] {
        tool.stop();
        assert_eq!(parent.ask("unwind"), frames);
    }
    assert!(folder.report().entries("_dl_find_object") > 0);
}

fn watching_calls_leaves_no_page(folder: &Folder) {
    let mut parent = start(folder);
    parent.ask("tick 1");
    let before = parent.proc_file("maps");
    folder.run(&format!("regraft watch -p {} --on-call tick --for 1ms", parent.pid)).succeed();
    assert_eq!(parent.proc_file("maps"), before);
    parent.assert_unharmed();
}

fn detach_frees_a_thread_that_waits_for_a_killed_watch(folder: &Folder) {
    let mut parent = start(folder);
    let (pid, before) = (parent.pid, parent.proc_file("maps"));
    let watch = Attached::start(folder.run(&format!("regraft watch -p {pid} --on-call tick")));
    let [child] = beget(&mut parent, ["child"]);
    drop(watch);
    std::thread::scope(|scope| {
        scope.spawn(|| parent.ask("tick 1"));
        let futex = format!("{} ", libc::SYS_futex);
        wait_until("it waits", || fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&futex));
        folder.run(&format!("regraft detach -p {pid}")).succeed();
    });
    assert_eq!(parent.proc_file("maps"), before);
    assert_clean(&[child]);
    parent.assert_unharmed();
}

fn a_record_is_decoded_once_for_all_that_have_it(folder: &Folder) {
    let mut parent = start(folder);
    let [one, other] = beget(&mut parent, ["child", "child"]);
    let command = format!("regraft count --for 1ms -p {} -p {one} -p {other}", parent.pid);
    let log = folder.run(&command).env("REGRAFT_LOG", "debug").succeed().stderr;
    assert_eq!(log.matches("decoding a patch's record").count(), 1, "{log}");
}

fn a_call_of_the_patch_that_a_filter_forbids_is_refused(folder: &Folder) {
    regraft_tests::claim::require_root();
    let mut parent = start(folder);
    parent.ask(&format!("forbid {}", libc::SYS_futex));
    let outcome = folder.run(&format!("regraft watch -p {} --on-call tick --for 10ms", parent.pid)).attempt();
    outcome.assert_refused(1, &["seccomp", "futex"]);
    parent.ask("tick 1");
    assert_clean(&[parent.pid]);
}

fn a_filter_that_forbids_unmapping_does_not_keep_the_probes_in(folder: &Folder) {
    regraft_tests::claim::require_root();
    let mut parent = start(folder);
    let tool = attach(folder, &parent, "");
    parent.ask(&format!("forbid {}", libc::SYS_munmap));
    parent.ask("tick 5");
    let (status, log) = tool.interrupt();
    assert!(status == Some(0) && log.contains("restored") && log.contains("--override-seccomp"), "{log}");
    parent.ask("tick 7");
    folder.run(&format!("regraft detach -p {} --override-seccomp", parent.pid)).succeed();
    assert_clean(&[parent.pid]);
    assert_eq!(folder.report().entries("tick"), 5);
}
