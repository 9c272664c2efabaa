//! `regraft hang` within one process.

use std::process::Stdio;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::scene::Scene;
use serde_json::json;

use super::{HANG, assert_calls, assert_ring, eventually, items, report};

claims![
    a_deadlock_names_its_locks_and_leaves_out_those_behind_it,
    every_kind_of_lock_is_followed: ["gcc -O2", "gcc -O2 -static -s", "trixie:gcc -O2", "sid:gcc -O2"],
    a_thread_can_wait_for_itself: ["relock", "upgrade"],
    a_chain_ends_at_the_thread_to_blame,
    a_lock_whose_owner_has_ended_is_a_finding,
    a_wait_to_write_is_a_finding: ["full_event", "full_terminal", "no_reader"],
    a_call_that_may_wait_for_more_than_input_is_not_healthy,
    a_circle_with_a_time_limit_is_no_deadlock,
    an_idle_pool_is_no_alarm_and_is_not_woken,
    a_runaway_shows_the_stack_that_it_keeps_returning_to,
    a_stopped_process_is_said_to_be_stopped,
    locks_without_owners_deadlock_when_nobody_else_could_free_them,
    ids_in_another_pid_namespace_are_translated,
    graphviz_draws_the_graph,
];

fn a_deadlock_names_its_locks_and_leaves_out_those_behind_it(folder: &Folder) {
    let scene = Scene::of_threads(folder, "mutexes");
    let (report, cast) = (report(scene.regraft(HANG)), &scene.cast);
    assert_ring(&report, cast.ids("a b c"));
    let symbols = ["c", "a", "b"].map(|role| &cast.thread(&report, role)["wait"]["symbol"]);
    assert_eq!(symbols, ["ledger", "ledger+0x28", "ledger+0x50"]);
    assert_eq!(report["chains"][0]["threads"], json!(cast.ids("behind a")));
    assert_eq!(items(&report["processes"][0]["locks"]).count(), 3);

    let outcome = scene.regraft(HANG).arg("--fail-on-finding").attempt();
    assert!(outcome.status.code() == Some(3) && outcome.text().starts_with("Deadlock: threads"), "{outcome}");
    let held = format!("waits for the mutex ledger+0x28, held by thread {}", cast.id("b"));
    assert!(
        outcome.text().lines().any(|line| line.contains("in take_two (stuck_threads.c:") && line.ends_with(&held)),
        "{outcome}"
    );
}

fn every_kind_of_lock_is_followed(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/stuck_threads.c");
    let scene = Scene::play(folder, "./program locks");
    let report = report(scene.regraft(HANG));
    assert_ring(&report, scene.cast.ids("a b c d e f g"));
    let kinds = ["a", "c", "e", "f"].map(|role| &scene.cast.thread(&report, role)["wait"]["kind"]);
    assert_eq!(kinds, ["mutex", "read_write_lock", "join", "read_write_lock"]);
}

fn a_thread_can_wait_for_itself(folder: &Folder, name: &str) {
    let scene = Scene::of_threads(folder, name);
    assert_ring(&report(scene.regraft(HANG)), scene.cast.ids("main"));
}

fn a_chain_ends_at_the_thread_to_blame(folder: &Folder) {
    let scene = Scene::of_threads(folder, "chain");
    let report = report(scene.regraft(HANG));
    assert_eq!((&report["verdict"], items(&report["chains"]).count()), (&json!("blocked"), 1));
    assert_eq!(report["chains"][0]["threads"], json!(scene.cast.ids("main waiter holder")));
    assert_eq!(report["chains"][0]["others"], json!(scene.cast.ids("other")));
    let summary = report["summary"].to_string();
    assert!(summary.contains(&format!("thread {} (program) in doze_with_lock", scene.cast.id("holder"))), "{summary}");
}

fn a_lock_whose_owner_has_ended_is_a_finding(folder: &Folder) {
    let text = Scene::of_threads(folder, "abandoned").regraft(HANG).text();
    assert!(text.starts_with("Blocked: ") && text.contains("no longer in the process"), "{text}");
}

fn a_wait_to_write_is_a_finding(folder: &Folder, name: &str) {
    assert_eq!(report(Scene::of_threads(folder, name).regraft(HANG))["verdict"], "blocked");
}

fn a_call_that_may_wait_for_more_than_input_is_not_healthy(folder: &Folder) {
    assert_eq!(report(Scene::of_threads(folder, "no_writer").regraft(HANG))["verdict"], "unknown");
}

fn a_circle_with_a_time_limit_is_no_deadlock(folder: &Folder) {
    let scene = Scene::of_threads(folder, "timed");
    // After a stop, the kernel no longer says which call a timed wait is.
    scene.regraft("threads").succeed();
    let report =
        eventually("the waits went on", || Some(report(scene.regraft(HANG))).filter(|it| it["verdict"] == "blocked"));
    assert_eq!((&report["deadlocks"], items(&report["chains"]).count()), (&json!([]), 1));
    assert_eq!(
        (&report["chains"][0]["circular"], &scene.cast.thread(&report, "main")["wait"]["kind"]),
        (&json!(true), &json!("mutex"))
    );
}

fn an_idle_pool_is_no_alarm_and_is_not_woken(folder: &Folder) {
    let scene = Scene::of_threads(folder, "pool");
    let turns =
        || std::fs::read_to_string(format!("/proc/{}/schedstat", scene.cast.id("worker"))).expect("it is alive");
    let before = turns();
    let report = report(scene.regraft(HANG).arg("--fail-on-finding"));
    assert_eq!(
        [&report["verdict"], &report["deadlocks"], &report["runaway"]],
        [&json!("healthy"), &json!([]), &json!([])]
    );
    assert_calls(&scene.cast.thread(&report, "worker")["stack"], "pthread_cond_wait await_work");
    assert_eq!(turns(), before);
}

fn a_runaway_shows_the_stack_that_it_keeps_returning_to(folder: &Folder) {
    let scene = Scene::of_threads(folder, "runaway");
    let report = report(scene.regraft("hang --interval 500ms"));
    assert_eq!((&report["verdict"], &report["runaway"]), (&json!("runaway"), &json!(scene.cast.ids("busy"))));
    let commonest = &report["busy"][0]["stacks"][0];
    assert_calls(&commonest["stack"], "churn burn");
    assert!(commonest["count"].as_u64() > Some(10), "{commonest}");
}

fn a_stopped_process_is_said_to_be_stopped(folder: &Folder) {
    let scene = Scene::of_threads(folder, "pool");
    scene.signal(libc::SIGSTOP);
    let is_stopped = || items(&report(scene.regraft("threads"))["threads"]).all(|thread| thread["state"] == "stopped");
    eventually("it stopped", || is_stopped().then_some(()));
    eventually("hang said so", || scene.regraft(HANG).text().lines().next()?.contains("is stopped").then_some(()));
    eventually("it stayed stopped", || is_stopped().then_some(()));
}

fn locks_without_owners_deadlock_when_nobody_else_could_free_them(folder: &Folder) {
    folder.compile("rustc -O", "subjects/stuck.rs");
    let mut command = folder.run("./program").into_command();
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("it starts");
    let hang = || {
        Some(report(folder.run(&format!("regraft {HANG} -p {}", child.id())))).filter(|it| it["verdict"] == "deadlock")
    };
    let report = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| eventually("it deadlocked", hang)));
    _ = (child.kill(), child.wait());
    let report = report.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    assert_eq!(items(&report["deadlocks"][0]).count(), 2);
    assert_eq!(report["threads"][1]["wait"]["symbol"], "program::ACCOUNTS");
    assert_calls(&report["threads"][1]["stack"], "program::transfer");
}

fn ids_in_another_pid_namespace_are_translated(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/stuck_threads.c");
    folder.write("script", "./program locks >/dev/null; touch ready; sleep 200");
    let mut command = folder.run("unshare --pid --fork --mount-proc --kill-child bash script").into_command();
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("it starts");
    eventually("the scene settled", || folder.path("ready").exists().then_some(()));
    let children =
        |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).expect("it is alive");
    let is_scene =
        |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "program\n");
    let inside = children(children(&child.id().to_string()).trim());
    let outcome =
        folder.run(&format!("regraft {HANG} -p {}", inside.split(' ').find(is_scene).unwrap_or("none"))).attempt();
    _ = (child.kill(), child.wait());
    assert!(
        outcome.text().starts_with("Deadlock") && outcome.text().matches("held by thread").count() >= 6,
        "{outcome}"
    );
}

fn graphviz_draws_the_graph(folder: &Folder) {
    folder.compiler("gcc -O2", "subjects/stuck_threads.c", "a\"]<b>\\").succeed();
    let scene = Scene::play(folder, "./a\"]<b>\\ mutexes");
    let drawn = folder.run("dot -Tplain").input(scene.regraft(HANG).args(["--format", "dot"]).text()).text();
    for (from, to, colour) in [("a", "b", "red"), ("c", "a", "red"), ("behind", "a", "black")] {
        let start = format!("edge t{} t{} ", scene.cast.id(from), scene.cast.id(to));
        assert!(drawn.lines().any(|line| line.starts_with(&start) && line.ends_with(colour)), "{drawn}");
    }
}
