//! Diagnosis on a real AArch64 kernel, and of its dumps on this machine.

use regraft_tests::architecture::Architecture;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::scene::Cast;
use regraft_tests::{claims, product, virtual_machine};
use serde_json::Value;

use super::{assert_calls, assert_ring, report};

claims![it_all_works_on_a_real_kernel];

const SCRIPT: &str = r#"
set -e
play() { ./$1 $2 >$2.cast; pid=$(awk '$1 == "main" { print $2 }' $2.cast); }
play threads locks; regraft hang --interval 0 --format json -p $pid >locks.json; regraft dump -p $pid -o locks.core
play threads odd_stacks; regraft threads --format json -p $pid >odd_stacks.json
play processes ring; regraft hang --interval 0 --format json -p $(awk '$1 == "c" { print $2 }' ring.cast) >ring.json
regraft watch --on-crash --on-return parse_order=error --data caught -- ./watched parse=1 parse=-1 stir fault || echo $? >status
"#;

fn it_all_works_on_a_real_kernel(folder: &Folder) {
    let compiler = Architecture::AARCH64.tool("gcc -O2 -fomit-frame-pointer -mbranch-protection=pac-ret");
    for (source, name) in [("stuck_threads", "threads"), ("stuck_processes", "processes"), ("watched", "watched")] {
        folder.compiler(&compiler, &format!("subjects/{source}.c"), name).succeed();
    }
    folder.write("script", SCRIPT);
    let endings = virtual_machine::run_with(&[product::aarch64_binary()], Cpu::Max, folder, &["sh script".to_owned()]);
    assert_eq!(endings[0].status, 0, "{endings:?}");
    let results = |scene: &str| -> (Cast, Value) {
        let cast = Cast::parse(&String::from_utf8_lossy(&folder.read(&format!("{scene}.cast"))));
        (cast, serde_json::from_slice(&folder.read(&format!("{scene}.json"))).expect("the report is JSON"))
    };

    let (cast, live) = results("locks");
    let libraries = regraft_tests::packages::arm64("libc.so.6").with_file_name("");
    let dumped = report(folder.run("regraft hang locks.core --binary threads --debug-dir").arg(libraries));
    for report in [live, dumped] {
        assert_ring(&report, cast.ids("a b c d e f g"));
        assert_calls(&cast.thread(&report, "c")["stack"], "pthread_rwlock_rdlock link_of_ring");
        assert_eq!(cast.thread(&report, "c")["wait"]["symbol"], "catalogue");
    }

    let (cast, report) = results("odd_stacks");
    let handler = cast.thread(&report, "handler");
    assert_calls(&handler["stack"], "pause rest in_handler <signal> raise take_signal");
    assert_calls(&cast.thread(&report, "deep")["stack"], "rest descend descend descend descend descend descend");
    assert!(handler["errno"] == libc::EDOM && handler["registers"]["x30"].is_string(), "{handler}");

    let (cast, report) = results("ring");
    // This machine lacks the kernel module that names a Unix socket's peer, so the ring is open there.
    assert_eq!(report["chains"][0]["threads"], Value::from(cast.ids("c d e f g h i main b")));

    assert_eq!(folder.read("status"), b"139\n");
    let saved = |end| {
        let name = folder.files().into_iter().find(|name| name.ends_with(end)).expect("it was caught");
        String::from_utf8_lossy(&folder.read(&name)).into_owned()
    };
    assert!(saved("crash.hang.txt").contains("in fault was killed by SIGSEGV"));
    assert!(["parse_order returned -22", " obey in "].iter().all(|words| saved("return.hang.txt").contains(words)));
}
