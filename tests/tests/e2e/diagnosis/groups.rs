//! `regraft hang` across processes.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::scene::Scene;
use serde_json::{Value, json};

use super::{HANG, assert_calls, assert_ring, eventually, items, report};

claims![
    every_kind_of_wait_between_processes_is_followed,
    a_circle_is_a_deadlock_only_if_nobody_else_could_end_it,
    two_that_keep_waking_each_other_are_never_deadlocked,
    members_are_told_apart_by_their_coupling,
    spikes_at_the_same_times_are_pointed_out,
    a_member_that_nobody_waits_for_is_never_stopped,
    a_dump_holds_only_the_waits_of_other_processes,
];

fn member<'a>(report: &'a Value, scene: &Scene<'_>, role: &str) -> &'a Value {
    let found = items(&report["coupled"]).find(|member| member["pid"] == scene.cast.id(role));
    found.unwrap_or_else(|| panic!("{role} is not in {}", report["coupled"]))
}

fn every_kind_of_wait_between_processes_is_followed(folder: &Folder) {
    let scene = Scene::of_processes(folder, "ring");
    let report = report(scene.regraft(HANG));
    let roles = "main b c d e f g h i";
    assert_ring(&report, scene.cast.ids(roles));
    let kinds: Vec<&Value> = roles.split(' ').map(|role| &scene.cast.thread(&report, role)["wait"]["kind"]).collect();
    assert_eq!(kinds, ["pipe", "socket", "socket", "file_lock", "file_lock", "file_lock", "child", "vfork", "mutex"]);
    assert_eq!(
        ["b", "c", "e", "h"].map(|role| &member(&report, &scene, role)["by"]),
        ["pipe", "socket", "file_lock", "child"]
    );
    assert!(items(&report["coupled"]).all(|member| member["strength"] == "strong"));
    assert_calls(&scene.cast.thread(&report, "e")["stack"], "lock_record");
}

fn a_circle_is_a_deadlock_only_if_nobody_else_could_end_it(folder: &Folder) {
    let closed = Scene::of_processes(folder, "closed_circle");
    assert_ring(&report(closed.regraft(HANG)), closed.cast.ids("main b"));
    for name in ["open_circle", "timed_circle"] {
        let scene = Scene::play(folder, &format!("./program {name}"));
        let report = report(scene.regraft(HANG));
        assert_eq!([&report["verdict"], &report["deadlocks"]], [&json!("waiting"), &json!([])], "{name}");
        assert_eq!(report["chains"][0]["way_out"], json!((name == "open_circle").then(|| scene.cast.id("outsider"))));
    }
}

fn two_that_keep_waking_each_other_are_never_deadlocked(folder: &Folder) {
    folder.compile("gcc -O2 -static", "subjects/stuck_processes.c");
    let scene = Scene::play(folder, "./program ping_pong");
    for _ in 0..20 {
        assert_eq!(report(scene.regraft("hang --interval 0"))["deadlocks"], json!([]));
    }
}

fn members_are_told_apart_by_their_coupling(folder: &Folder) {
    let scene = Scene::of_processes(folder, "group");
    let (report, cast) = (report(scene.regraft("hang --interval 500ms")), &scene.cast);
    assert_eq!((&report["verdict"], items(&report["coupled"]).count()), (&json!("healthy"), 3));
    let [writer, signaller, busy] = ["writer", "signaller", "busy"].map(|role| member(&report, &scene, role));
    assert_eq!(
        [&writer["strength"], &writer["by"], &writer["stuck"]],
        [&json!("weak"), &json!("pipe"), &json!(cast.ids("writer"))]
    );
    assert_eq!([&signaller["strength"], &signaller["by"]], ["meaning", "event"]);
    assert_eq!(
        [&busy["by"], &busy["busy"], &busy["awaited"]],
        [&json!("shared_memory"), &json!(cast.ids("busy")), &json!(false)]
    );

    let text = scene.regraft(HANG).args(["-p", &cast.id("stranger").to_string()]).text();
    assert!(
        text.contains(&format!(
            "{} (program): by meaning, with {} through the command line",
            cast.id("stranger"),
            cast.pid()
        )),
        "{text}"
    );
    assert!(text.contains("it is stuck, although nobody here waits for it"), "{text}");
}

fn spikes_at_the_same_times_are_pointed_out(folder: &Folder) {
    let scene = Scene::of_processes(folder, "spikes");
    let mut both = scene.cast.ids("busy_main busy_child");
    both.sort_unstable();
    eventually("both had spikes", || (report(scene.regraft("hang"))["shared_spikes"] == json!([both])).then_some(()));
}

/// A thread that never sleeps gives up its processor only when it is stopped.
fn a_member_that_nobody_waits_for_is_never_stopped(folder: &Folder) {
    let scene = Scene::of_processes(folder, "group");
    let sleeps = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", scene.cast.id("busy"))).unwrap();
        status.lines().find(|line| line.starts_with("voluntary")).unwrap().to_owned()
    };
    let before = sleeps();
    let alone = report(scene.regraft(HANG));
    assert_eq!((sleeps(), &scene.cast.thread(&alone, "busy")["stack"]), (before.clone(), &json!([])));
    let named = report(scene.regraft(HANG).args(["-p", &scene.cast.id("busy").to_string()]));
    assert_calls(&scene.cast.thread(&named, "busy")["stack"], "group");
    assert_ne!(sleeps(), before);
}

fn a_dump_holds_only_the_waits_of_other_processes(folder: &Folder) {
    // The target waits for the writer of its input, but not for the reader of its output.
    let script = "setsid bash -c '
        (exec 3>diary-of-writer; exec -a password-of-writer sleep 1000) | (echo $BASHPID >target; exec env -i cat) |
        (exec -a password-of-reader tail) & echo $$ >main' </dev/null &>/dev/null
        until [[ -s target ]] && grep -q ^0 /proc/$(<target)/syscall && grep -q cat /proc/$(<target)/comm; do sleep .01; done
        echo main $(<main); echo target $(<target)";
    folder.write("scene", script);
    let scene = Scene::play(folder, "bash scene");
    eventually("the writer had started", || {
        folder.run(&format!("regraft dump -p {} -o core", scene.cast.id("target"))).succeed();
        let report = report(folder.run("regraft hang core"));
        items(&report["processes"]).map(|process| &process["name"]).eq(["cat", "sleep"]).then_some(())
    });
    let core = String::from_utf8_lossy(&folder.read("core")).into_owned();
    assert!(!core.contains("password-of") && !core.contains("diary-of"));
}
