//! `leaks`.

use std::collections::{BTreeMap, BTreeSet};

use regraft_tests::architecture::Architecture;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::release::Release;
use regraft_tests::{claims, virtual_machine};
use serde_json::Value;

use super::{Started, await_file, list, query};

claims![
    exactly_the_lost_blocks_are_found: [
        "g++ -O0",
        "g++ -O2 -s",
        "g++ -O2 -static",
        "clang++-19 -O2 -fno-rtti",
        "trixie:g++ -O2",
        "sid:g++ -O2",
    ],
    a_core_of_gdbs_gives_the_same_leaks,
    a_heap_that_is_in_use_does_not_seem_damaged: [Release::Bookworm, Release::Sid],
    another_allocator_is_refused_by_name,
    dead_stacks_and_large_blocks_hide_no_leak: ["gcc", "gcc -static", "trixie:gcc", "sid:gcc", "sid:gcc -static"],
    dead_stacks_hide_no_leak_in_a_core_of_aarch64,
    an_ended_main_thread_keeps_nothing: ["gcc", "sid:gcc"],
    an_unknown_layout_is_neither_sound_nor_damaged: ["large", "first", "arena", "cache"],
    growth_outside_the_heap_is_shown,
    a_block_that_only_the_kernel_points_to_is_not_lost,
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
    // Since glibc 2.43, a large block holds a word less.
    let planted =
        PLANTED.map(|(size, count)| (size - 8 * u64::from(size > 1 << 20 && compiler.starts_with("sid")), count));
    assert_eq!(lost(&report), planted.into());
    assert!(list(&report, "damage").is_empty() && report["complete"] == true, "{report}");
    // The program keeps one pointer in shared memory, which is read after the pause.
    let warnings = list(&report, "warnings");
    assert!(warnings.len() == 1 && warnings[0].to_string().contains("memory that is shared"), "{report}");
    assert_eq!(list(&report, "leaks").iter().filter(|leak| leak["indirect"] == true).count(), 9);
    assert!(
        list(&report, "groups").iter().any(|group| group["class"] == "shop::Order" && group["lost"] == 40),
        "{}",
        report["groups"]
    );
}

fn a_block_that_only_the_kernel_points_to_is_not_lost(folder: &Folder) {
    let source = r#"#include <fcntl.h>
        #include <signal.h>
        #include <stdlib.h>
        #include <sys/epoll.h>
        #include <sys/eventfd.h>
        #include <time.h>
        #include <unistd.h>
        void give_away(void) {
            epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, eventfd(0, 0), &(struct epoll_event){EPOLLIN, malloc(104)});
            struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
            event.sigev_value.sival_ptr = malloc(200);
            timer_create(CLOCK_MONOTONIC, &event, &(timer_t){0});
            sigaltstack(&(stack_t){malloc(65544), 0, 65544}, NULL);
            malloc(408), free(malloc(24));
        }
        void wipe_stack(void) { explicit_bzero(__builtin_alloca(1 << 16), 1 << 16); }
        int main(void) { give_away(), wipe_stack(), close(creat("ready", 0600)); for (;;) pause(); }"#;
    folder.run("gcc -w -include string.h -Wl,-z,now -xc - -o program").input(source).succeed();
    let target = Started::until(folder.run("./program"), folder, "ready");
    assert_eq!(lost(&query(folder, &format!("regraft leaks -p {}", target.pid()))), [(408, 1)].into());
}

fn a_core_of_gdbs_gives_the_same_leaks(folder: &Folder) {
    folder.compile("g++ -O1", "reflection/leaky.cpp");
    let target = Started::until(folder.run("./program"), folder, "ready");
    folder.run(&format!("gdb -nx -batch -readnever -p {} -ex", target.pid())).arg("gcore core").succeed();
    assert_eq!(lost(&query(folder, "regraft leaks core")), PLANTED.into());
    folder.run("regraft resume core").attempt().assert_refused(1, &["regraft dump"]);
}

fn a_heap_that_is_in_use_does_not_seem_damaged(folder: &Folder, release: Release) {
    let script = "t = {} io.open('ready', 'w') while true do t[math.random(2000)] = ('x'):rep(math.random(3000)) end";
    let lua = release.run(folder, installed("lua5.4").to_str().unwrap());
    let target = Started::until(lua.arg("-e").arg(script), folder, "ready");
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

fn assert_losses_are_found(folder: &Folder, compiler: &str, command: &str, count: usize) {
    // Binding a symbol lazily would leave registers on the stack.
    folder.compile(&format!("{compiler} -O2 -Wl,-z,now"), "reflection/remains.c");
    let target = Started::until(folder.run(command), folder, "ready");
    assert_losses_are_those_noted(folder, &query(folder, &format!("regraft leaks -p {}", target.pid())), count);
}

fn assert_losses_are_those_noted(folder: &Folder, report: &Value, count: usize) {
    let noted = folder.read("lost");
    let noted = noted.as_chunks().0.iter().map(|&word| !u64::from_le_bytes(word)).filter(|&address| address != 0);
    let lost = BTreeSet::from_iter(noted.map(|address| format!("{address:#x}")));
    let found =
        BTreeSet::from_iter(list(report, "leaks").iter().map(|leak| leak["address"].as_str().unwrap().to_owned()));
    assert_eq!((&found, lost.len()), (&lost, count), "{}", report["groups"]);
    assert!(list(report, "damage").is_empty() && report["complete"] == true, "{report}");
}

fn dead_stacks_and_large_blocks_hide_no_leak(folder: &Folder, compiler: &str) {
    assert_losses_are_found(folder, compiler, "./program", 23);
}

fn dead_stacks_hide_no_leak_in_a_core_of_aarch64(folder: &Folder) {
    folder.compile(&Architecture::AARCH64.tool("gcc -O2 -Wl,-z,now"), "reflection/remains.c");
    let script = "ulimit -c unlimited; ulimit -s 256; ./program &\n\
        until [ -e ready ]; do usleep 20000; done; kill -ABRT $!; wait; gzip -1 core";
    folder.write("script", script);
    let endings = virtual_machine::run(Cpu::Max, folder, &["sh script".to_owned()]);
    assert_eq!(endings[0].status, 0, "{}", endings[0].output);
    folder.run("gzip -d core.gz").succeed();
    assert_losses_are_those_noted(folder, &query(folder, "regraft leaks core"), 23);
}

fn an_ended_main_thread_keeps_nothing(folder: &Folder, compiler: &str) {
    assert_losses_are_found(folder, compiler, "./program ends", 11);
}

fn an_unknown_layout_is_neither_sound_nor_damaged(folder: &Folder, part: &str) {
    folder.compile("gcc -O0", "reflection/strange_heap.c");
    let target = Started::until(folder.run("./program").arg(part), folder, "ready");
    let outcome = folder.run(&format!("regraft leaks --fail-on-finding -p {}", target.pid())).attempt();
    let claims = ["No block of", "damaged", "Lost:"].iter().any(|claim| outcome.text().contains(claim));
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("that regraft") && !claims, "{outcome}");
    let watch = folder.run(&format!("regraft watch --on-leaks 1K:20ms -p {}", target.pid())).attempt();
    assert!(watch.status.code() == Some(1) && watch.stderr.contains("that regraft"), "{watch}");
}

fn growth_outside_the_heap_is_shown(folder: &Folder) {
    let script = "import os, time\nkept = None\nopen('ready', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\n\
        for number in range(300000): kept = (kept, number)\nopen('grown', 'w').close()\ntime.sleep(300)";
    let target = Started::until(folder.run("python3.11 -c").arg(script), folder, "ready");
    folder.run(&format!("regraft dump -p {} -o before", target.pid())).succeed();
    folder.write("go", "");
    await_file(folder, "grown");
    let command = format!("regraft leaks -p {} --since before", target.pid());
    let growth = &query(folder, &command)["growth"];
    // A pair takes 64 bytes and a number 32, all in Python's own pools.
    let bytes = growth["other_bytes"].as_u64().unwrap();
    assert!((28_000_000..31_000_000).contains(&bytes), "{growth}");
    assert_eq!(growth["memory"][0], serde_json::json!({"name": "anonymous memory", "bytes": bytes}));
    assert!(folder.run(&command).text().contains("  anonymous memory\n"));
}
