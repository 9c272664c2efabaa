//! `threads` and `hang` on core files.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::scene::Scene;
use serde_json::json;

use super::{assert_calls, assert_ring, eventually, items, report};

claims![
    a_dump_shows_what_the_process_did,
    a_core_of_gdbs_shows_the_locks,
    one_dump_shows_a_ring_of_processes_and_more_add_their_stacks,
    dumps_of_one_process_are_compared,
    a_program_that_has_moved_is_named_or_missed,
    a_damaged_dump_is_survived,
];

fn a_dump_shows_what_the_process_did(folder: &Folder) {
    let scene = Scene::of_threads(folder, "locks");
    scene.regraft("dump -o core").succeed();
    let (live, dumped) = (report(scene.regraft("threads")), report(folder.run("regraft threads core")));
    for field in ["name", "syscall", "wait", "errno", "kernel_stack", "stack"] {
        assert_eq!(scene.cast.thread(&dumped, "c")[field], scene.cast.thread(&live, "c")[field]);
    }
    for field in ["files", "locks", "components"] {
        assert_eq!(dumped["processes"][0][field], live["processes"][0][field]);
    }
    assert_ring(&report(folder.run("regraft hang core")), scene.cast.ids("a b c d e f g"));
}

fn a_core_of_gdbs_shows_the_locks(folder: &Folder) {
    let scene = Scene::of_threads(folder, "mutexes");
    folder.write("commands", "generate-core-file core\n");
    folder.run(&format!("gdb -nx -batch -readnever -p {} -x commands", scene.cast.pid())).succeed();
    let report = report(folder.run("regraft hang core"));
    assert_ring(&report, scene.cast.ids("a b c"));
    assert_calls(&scene.cast.thread(&report, "a")["stack"], "pthread_mutex_lock take_two");
    assert!(report["processes"][0]["gaps"].to_string().contains("kernel stacks"));
}

fn one_dump_shows_a_ring_of_processes_and_more_add_their_stacks(folder: &Folder) {
    let scene = Scene::of_processes(folder, "ring");
    scene.regraft("dump -o first").succeed();
    let alone = report(folder.run("regraft hang first"));
    assert_ring(&alone, scene.cast.ids("main b c d e f g h i"));
    assert_eq!(scene.cast.thread(&alone, "b")["status"], "partial");
    folder.run(&format!("regraft dump -p {} -o second", scene.cast.id("b"))).succeed();
    assert_calls(&scene.cast.thread(&report(folder.run("regraft hang first second")), "b")["stack"], "read await_byte");
}

fn dumps_of_one_process_are_compared(folder: &Folder) {
    let scene = Scene::of_threads(folder, "runaway");
    scene.regraft("dump -o early").succeed();
    let report = eventually("the later dump showed the runaway", || {
        scene.regraft("dump -o late").succeed();
        Some(report(folder.run("regraft hang late early"))).filter(|report| report["verdict"] == "runaway")
    });
    assert_eq!(report["runaway"], json!(scene.cast.ids("busy")));
    assert_eq!(report["comparisons"][0]["moved"], json!(scene.cast.ids("busy")));
    assert_eq!(report["comparisons"][0]["unchanged"], json!(scene.cast.ids("main worker")));
    assert_eq!(items(&report["busy"][0]["stacks"]).filter_map(|stack| stack["count"].as_u64()).sum::<u64>(), 2);
}

fn a_program_that_has_moved_is_named_or_missed(folder: &Folder) {
    let scene = Scene::of_threads(folder, "mutexes");
    scene.regraft("dump -o core").succeed();
    std::fs::rename(folder.path("program"), folder.path("old")).expect("the file is ours");
    folder.compile("gcc -O1", "subjects/stuck_threads.c");
    let text = folder.run("regraft hang core").text();
    assert!(text.starts_with("Deadlock") && text.contains("is another build") && !text.contains("take_two"), "{text}");
    assert!(folder.run("regraft hang core --binary old").text().contains("take_two"));
    folder.run("regraft hang old").attempt().assert_refused(1, &["old"]);
}

fn a_damaged_dump_is_survived(folder: &Folder) {
    folder.compile("gcc -O2 -static", "subjects/stuck_processes.c");
    let scene = Scene::play(folder, "./program closed_circle");
    scene.regraft("dump -o core").succeed();
    let (core, mut random) = (folder.read("core"), fastrand::Rng::with_seed(7));
    let note = core.windows(9).position(|bytes| bytes == b"/dev/null").expect("the notes name its files");
    for _ in 0..40 {
        let mut damaged = core.clone();
        (0..3).for_each(|_| damaged[note - 500 + random.usize(..3000)] ^= 1 << random.u8(..8));
        folder.write("damaged", damaged);
        let outcome = folder.run("regraft hang damaged").attempt();
        assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
    }
}
