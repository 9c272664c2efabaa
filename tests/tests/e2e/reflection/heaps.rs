//! `leaks`.

use std::collections::BTreeMap;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use serde_json::Value;

use super::{Started, list, query};

claims![
    exactly_the_lost_blocks_are_found: ["g++ -O0", "g++ -O2 -s", "g++ -O2 -static", "clang++-19 -O2 -fno-rtti"],
    a_core_of_gdbs_gives_the_same_leaks,
    a_heap_that_is_in_use_does_not_seem_damaged,
    another_allocator_is_refused_by_name,
];

/// How many blocks of each size.
fn lost(document: &Value) -> BTreeMap<u64, u32> {
    let mut counts = BTreeMap::new();
    list(document, "leaks").iter().for_each(|leak| *counts.entry(leak["size"].as_u64().unwrap()).or_default() += 1);
    counts
}

const PLANTED: [(u64, u32); 5] = [(56, 40), (88, 10), (200, 25), (5000, 30), (1_052_656, 1)];

fn exactly_the_lost_blocks_are_found(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "reflection/leaky.cpp");
    let target =
        Started::until(folder.run(if compiler == "g++ -O0" { "./program wide" } else { "./program" }), folder, "ready");
    let report = query(folder, &format!("regraft leaks -p {}", target.pid()));
    assert_eq!(lost(&report), PLANTED.into());
    assert!(list(&report, "damage").is_empty() && list(&report, "warnings").is_empty(), "{report}");
    assert_eq!(list(&report, "leaks").iter().filter(|leak| leak["indirect"] == true).count(), 9);
    assert!(
        list(&report, "groups").iter().any(|group| group["class"] == "shop::Order" && group["lost"] == 40),
        "{}",
        report["groups"]
    );
}

fn a_core_of_gdbs_gives_the_same_leaks(folder: &Folder) {
    folder.compile("g++ -O1", "reflection/leaky.cpp");
    let target = Started::until(folder.run("./program"), folder, "ready");
    folder.run(&format!("gdb -nx -batch -readnever -p {} -ex", target.pid())).arg("gcore core").succeed();
    assert_eq!(lost(&query(folder, "regraft leaks core")), PLANTED.into());
    folder.run("regraft resume core").attempt().assert_refused(1, &["regraft dump"]);
}

fn a_heap_that_is_in_use_does_not_seem_damaged(folder: &Folder) {
    let script = "t = {} io.open('ready', 'w') while true do t[math.random(2000)] = ('x'):rep(math.random(3000)) end";
    let target = Started::until(folder.run("lua5.4 -e").arg(script), folder, "ready");
    for _ in 0..5 {
        let report = query(folder, &format!("regraft leaks -p {}", target.pid()));
        assert!(list(&report, "damage").is_empty() && !list(&report, "groups").is_empty(), "{}", report["damage"]);
    }
}

fn another_allocator_is_refused_by_name(folder: &Folder) {
    let refuse = |pid: &str, cause| {
        folder.run(&format!("regraft leaks -p {pid}")).attempt().assert_refused(1, &[cause, "only glibc's allocator"]);
    };
    folder.compile("gcc -O2", "reflection/heavy.c");
    let mut preloaded = folder.run("./program 1").env("LD_PRELOAD", installed("libjemalloc.so.2")).start();
    refuse(&preloaded.ask("pid"), "libjemalloc");
    folder.compiler("musl-gcc -O2 -static", "reflection/heavy.c", "musl").succeed();
    let mut musl = folder.run("./musl 1").start();
    refuse(&musl.ask("pid"), "another allocator");
    let mut go = folder.run("fzf --filter x").into_command();
    let go = Started(go.stdin(std::process::Stdio::piped()).spawn().unwrap());
    refuse(&go.pid().to_string(), "Go program");
}
