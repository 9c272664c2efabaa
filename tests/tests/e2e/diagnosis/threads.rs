//! `regraft threads`.

use std::fs;

use regraft_tests::folder::Folder;
use regraft_tests::scene::Scene;
use regraft_tests::{claims, product, sources};
use serde_json::{Value, json};

use super::{assert_calls, items, procedures, report};

claims![
    stacks_cross_signal_handlers_and_frames_of_any_size: BUILDS,
    a_stripped_program_has_the_frames_that_gdb_finds,
    frames_have_source_lines_even_from_a_separate_debug_file,
    pending_calls_are_resolved_and_left_undisturbed,
    the_process_shows_its_files_locks_and_build_ids,
    threads_with_one_stack_are_grouped,
    only_threads_of_the_process_can_be_chosen,
    without_root_the_gaps_are_marked,
    it_works_through_a_server_and_beside_a_debugger,
];

const BUILDS: [&str; 4] = ["gcc -O2", "gcc -O0 -static", "clang-19 -O2 -fuse-ld=lld", "musl-gcc -O2"];

fn stacks_cross_signal_handlers_and_frames_of_any_size(folder: &Folder, compiler: &str) {
    // Only root sees the kernel's stacks.
    regraft_tests::claim::require_root();
    folder.compile(compiler, "subjects/stuck_threads.c");
    let scene = Scene::play(folder, "./program odd_stacks");
    let report = report(scene.regraft("threads"));
    let [main, handler, deep] = ["main", "handler", "deep"].map(|role| scene.cast.thread(&report, role));
    assert_eq!((&main["state"], &main["status"]), (&json!("ended"), &json!("ended")));
    assert_calls(&handler["stack"], "rest in_handler <signal> take_signal");
    assert_calls(&deep["stack"], "rest descend descend descend descend descend descend");
    assert_eq!((&handler["errno"], &handler["status"]), (&json!(libc::EDOM), &json!("complete")));
    assert_eq!(handler["registers"]["rip"], handler["stack"][0]["address"]);
    assert_eq!((&handler["syscall"], &handler["wait"]["kind"]), (&json!("pause"), &json!("signal")));
    assert_eq!(handler["wait"].get("address"), None);
    assert!(items(&handler["kernel_stack"]).any(|name| name.to_string().contains("pause")), "{handler}");
}

fn a_stripped_program_has_the_frames_that_gdb_finds(folder: &Folder) {
    folder.compile("gcc -O2 -fomit-frame-pointer -s", "subjects/stuck_threads.c");
    let scene = Scene::play(folder, "./program mutexes");
    let report = report(scene.regraft("threads"));
    folder.write("commands", "thread apply all backtrace -frame-info location-and-address -past-main\n");
    let gdb = folder.run(&format!("gdb -nx -batch -p {} -x commands", scene.cast.pid()));
    // Without the C library's debug file it adds no frames for inlined calls.
    let printed = gdb.args(["-iex", "set debug-file-directory ."]).text();
    let address = |line: &str| {
        Some(format!("0x{}", line.strip_prefix('#')?.split_whitespace().nth(1)?.trim_start_matches(['0', 'x'])))
    };
    let mut theirs: Vec<String> = printed.lines().filter_map(address).collect();
    let frames = || items(&report["threads"]).flat_map(|thread| items(&thread["stack"]));
    let mut ours: Vec<&str> =
        frames().filter(|it| it["inlined"] == false).filter_map(|it| it["address"].as_str()).collect();
    ours.sort_unstable();
    theirs.sort_unstable();
    assert_eq!(ours, theirs);
    assert!(frames().all(|frame| frame["guessed"] == false));
    assert!(procedures(&scene.cast.thread(&report, "a")["stack"]).iter().any(|name| name.starts_with("sub_")));
}

fn frames_have_source_lines_even_from_a_separate_debug_file(folder: &Folder) {
    folder.compile("gcc -O2 -g", "subjects/stuck_threads.c");
    folder.child("debug").run("objcopy --only-keep-debug --compress-debug-sections ../program program.debug").succeed();
    folder.run("objcopy --strip-all --add-gnu-debuglink=debug/program.debug program").succeed();
    let scene = Scene::play(folder, "./program odd_stacks");
    let report = report(scene.regraft("threads --debug-dir debug"));
    let stack = &scene.cast.thread(&report, "deep")["stack"];
    let frame = items(stack).find(|frame| frame["procedure"] == "folded_in").expect("an inlined procedure has a frame");
    let source = sources::program("subjects/stuck_threads.c");
    let line =
        fs::read_to_string(&source).unwrap().lines().position(|line| line.contains(r#"rest("deep")"#)).unwrap() + 1;
    assert_eq!((&frame["file"], &frame["line"], &frame["inlined"]), (&json!(source), &json!(line), &json!(true)));
}

fn file<'a>(report: &'a Value, descriptor: &Value) -> &'a Value {
    items(&report["processes"][0]["files"])
        .find(|file| file["descriptor"] == *descriptor)
        .expect("the descriptor is listed")
}

fn pending_calls_are_resolved_and_left_undisturbed(folder: &Folder) {
    let scene = Scene::of_processes(folder, "pending");
    // The process ends as soon as any of its calls returns.
    let [first, report] = [(); 2].map(|()| report(scene.regraft("threads")));
    let awaited = |role| {
        items(&scene.cast.thread(&report, role)["wait"]["descriptors"]).map(|it| file(&report, it)).collect::<Vec<_>>()
    };
    assert_eq!(items(&report["threads"]).count(), 5);
    assert_eq!(
        (&awaited("main")[0]["kind"], &awaited("main")[0]["peers"]),
        (&json!("pipe"), &json!([scene.cast.pid()]))
    );
    let [pipe, socket] = awaited("poller")[..] else { panic!("the epoll set has two descriptors") };
    assert_eq!((&pipe["kind"], &socket["connection"]["protocol"]), (&json!("pipe"), &json!("tcp")));
    assert!(socket["connection"]["remote"].as_str().is_some_and(|peer| peer.starts_with("127.0.0.1:")), "{socket}");
    assert_eq!(awaited("ring")[0]["pending"], json!(["recv"]));

    let [writer, spawner] = ["writer", "spawner"].map(|role| scene.cast.thread(&report, role));
    assert_eq!((&writer["arguments"][2], &writer["status"]), (&json!("0x100000"), &json!("partial")));
    assert_eq!(
        (&spawner["state"], &spawner["wait"]["processes"]),
        (&json!("uninterruptible"), &json!(scene.cast.ids("spawned")))
    );
    assert_calls(&writer["stack"], "write overfill");
    assert_calls(&spawner["stack"], "vfork spawn_slowly");
    let waited = |report| scene.cast.thread(report, "spawner")["waiting_seconds"].as_f64().expect("it has waited");
    assert!(0.0 < waited(&first) && waited(&first) < waited(&report));
}

fn the_process_shows_its_files_locks_and_build_ids(folder: &Folder) {
    let scene = Scene::of_processes(folder, "pending");
    let report = report(scene.regraft("threads"));
    let process = &report["processes"][0];
    let null = file(&report, &json!(0));
    assert_eq!([&null["kind"], &null["name"], &null["driver"]], ["device", "/dev/null", "mem"]);
    let locked = file(&report, &process["locks"][0]["descriptor"]);
    assert_eq!(locked["name"], json!(folder.path("flocked")));
    assert!(locked["file_system"].is_string(), "{locked}");
    let program =
        items(&process["components"]).find(|it| it["path"] == json!(folder.path("program"))).expect("it is listed");
    let build_id = program["build_id"].as_str().expect("it has a build id");
    assert!(folder.run("readelf -n program").text().contains(&format!("Build ID: {build_id}\n")));
    assert_eq!(
        items(&report["kernel_modules"]).count(),
        fs::read_to_string("/proc/modules").unwrap_or_default().lines().count()
    );
}

fn threads_with_one_stack_are_grouped(folder: &Folder) {
    folder.compiler("gcc -O2", "subjects/stuck_threads.c", "odd\x1b[31m").succeed();
    let text = Scene::play(folder, "./odd\x1b[31m crowd").regraft("threads").text();
    assert!(text.contains("498 threads with one stack") && text.matches("await_work").count() == 1, "{text}");
    assert!(text.lines().count() < 100 && !text.contains('\x1b'), "{text}");
}

fn only_threads_of_the_process_can_be_chosen(folder: &Folder) {
    let scene = Scene::of_threads(folder, "mutexes");
    let chosen = format!("threads --thread {}", scene.cast.id("b"));
    let tids: Vec<Value> =
        items(&report(scene.regraft(&chosen))["threads"]).map(|thread| thread["tid"].clone()).collect();
    assert_eq!(tids, scene.cast.ids("b"));
    assert!(scene.regraft(&chosen).text().contains(" rsp "));
    let stranger = std::process::id().to_string();
    scene.regraft(&chosen).args(["--thread", &stranger]).attempt().assert_refused(1, &[&stranger, "not a thread"]);
    folder.run("regraft threads").attempt().assert_refused(2, &["-p PID"]);
}

fn without_root_the_gaps_are_marked(folder: &Folder) {
    const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    folder.compile("gcc -O2", "subjects/stuck_threads.c");
    folder.copy(product::binary(), "regraft");
    folder.set_mode(".", 0o777);
    let scene = Scene::play(folder, &format!("{AS_NOBODY} ./program mutexes"));
    let report = report(folder.run(&format!("{AS_NOBODY} ./regraft threads -p {}", scene.cast.pid())));
    let thread = scene.cast.thread(&report, "a");
    assert!(thread["status"] == "partial" && thread["gaps"].to_string().contains("root"), "{thread}");
    assert_eq!(thread["wait"]["threads"], json!(scene.cast.ids("b")));
    assert_calls(&thread["stack"], "take_two");
}

fn it_works_through_a_server_and_beside_a_debugger(folder: &Folder) {
    let scene = Scene::of_threads(folder, "mutexes");
    let line = format!("threads --via env --remote-command {}", product::binary().display());
    let far = report(scene.regraft(&line).env("XDG_CACHE_HOME", folder.root()));
    assert_eq!(
        scene.cast.thread(&far, "a")["stack"],
        scene.cast.thread(&report(scene.regraft("threads")), "a")["stack"]
    );

    let _tracer = super::watch::Watcher::start(scene.regraft("watch --on-crash"));
    let traced = report(scene.regraft("threads"));
    let thread = scene.cast.thread(&traced, "a");
    assert!(thread["gaps"].to_string().contains("is tracing it"), "{thread}");
    assert_calls(&thread["stack"], "take_two");
}
