//! The reports of a trace.

use std::collections::BTreeMap;

use regraft_tests::architecture::Architecture::{self, X86_64};
use regraft_tests::claims;
use regraft_tests::folder::Folder;
use serde_json::{Value, json};

use super::trace::NESTING;
use super::{prepare, report};

claims![
    ten_million_events_need_little_memory,
    chrome_events_pair_up_in_each_thread,
    chrome_events_have_arguments_and_results: Architecture::ALL,
    the_text_has_totals_and_a_tree,
    a_flame_graph_is_svg_in_which_names_stay_text,
    a_damaged_trace_never_crashes_report,
];

const TICKS: (&str, &str) = ("gcc -O2", "subjects/ticks.c");

fn events(folder: &Folder) -> Vec<Value> {
    let document: Value = serde_json::from_str(&report(folder, "--format chrome")).unwrap();
    document["traceEvents"].as_array().unwrap().clone()
}

fn ten_million_events_need_little_memory(folder: &Folder) {
    prepare(X86_64, folder, TICKS, "trace --only tick");
    folder.run("./changed 5000000").succeed();
    let limited = folder.run("prlimit --data=33554432").arg(regraft_tests::product::binary()).arg("report");
    assert_eq!(limited.env("RAYON_NUM_THREADS", "1").json().entries("tick"), 5_000_000);
}

fn chrome_events_pair_up_in_each_thread(folder: &Folder) {
    prepare(X86_64, folder, NESTING, "trace");
    for way in ["thread-exit", "throw"] {
        folder.run("./changed").arg(way).succeed();
    }
    let mut threads: BTreeMap<_, (Vec<Value>, f64)> = BTreeMap::new();
    for event in events(folder) {
        let (stack, now) = threads.entry((event["pid"].as_u64(), event["tid"].as_u64())).or_default();
        assert!(std::mem::replace(now, event["ts"].as_f64().unwrap()) <= *now, "{event}");
        match event["ph"].as_str() {
            Some("B") => stack.push(event["name"].clone()),
            phase => assert_eq!((phase, stack.pop()), (Some("E"), Some(event["name"].clone()))),
        }
    }
    assert!(threads.len() == 5 && threads.values().all(|(stack, _)| stack.is_empty()), "{threads:?}");
}

fn chrome_events_have_arguments_and_results(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, NESTING, "trace --only sum --arguments 3 --results");
    architecture.run(folder, "changed").arg("values").succeed();
    let arguments = json!({"argument 0": "0x1", "argument 1": "0xffffffffffffffff", "argument 2": "0x70"});
    let found = Vec::from_iter(events(folder).iter().map(|event| event["args"].clone()));
    assert_eq!(found, [arguments, json!({"result": "0x70"})]);
}

fn the_text_has_totals_and_a_tree(folder: &Folder) {
    prepare(X86_64, folder, TICKS, "trace --only main --only t?ck");
    folder.run("./changed 3000").succeed();
    let text = report(folder, "--top 0");
    let (table, tree) = text.split_once("call tree").unwrap_or_else(|| panic!("{text}"));
    assert!(table.contains(" 3,000  tick\n") && table.contains(" 300  tock\n"), "{text}");
    assert!(tree.contains(" 1  main\n") && tree.contains(" 3,000    tick\n"), "{text}");
    assert!(tree.contains("program: 3,301 calls of 3 procedures"), "{text}");
}

fn a_flame_graph_is_svg_in_which_names_stay_text(folder: &Folder) {
    const NAME: &str = "]]></text><script>\"a;b\"&\x1b";
    const READ: &str = "import sys, xml.etree.ElementTree as xml
for frame in xml.parse(sys.stdin).findall('{*}svg'): print(frame.get('width'), frame.findtext('{*}text'))";
    folder.compile(TICKS.0, TICKS.1);
    folder.run("objcopy program --redefine-sym").arg(format!("tick={NAME}")).succeed();
    folder.run("regraft trace program --only main --only *script* -o changed").succeed();
    folder.run("./changed 100000").succeed();
    let frames = folder.run("python3.11 -c").arg(READ).input(report(folder, "--format flamegraph")).text();
    let frames = Vec::from_iter(frames.lines());
    assert_eq!(frames[..2], ["100.0000% all", "100.0000% main"]);
    assert!(frames.len() == 3 && frames[2].contains(&NAME[..NAME.len() - 1]), "{frames:?}");
    assert_eq!(events(folder)[1]["name"], NAME);
    assert!(report(folder, "--format folded").lines().all(|line| line.matches(';').count() <= 1));
}

fn a_damaged_trace_never_crashes_report(folder: &Folder) {
    prepare(X86_64, folder, TICKS, "trace --size-limit 64K");
    folder.run("./changed 2000").succeed();
    let name = format!("regraft.data/{}", folder.child("regraft.data").files()[0]);
    let (whole, mut random) = (folder.read(&name), fastrand::Rng::with_seed(1));
    let written = Vec::from_iter((whole.len() / 2..whole.len()).filter(|&offset| whole[offset] != 0));
    for format in ["text", "chrome", "flamegraph"].into_iter().cycle().take(30) {
        let mut damaged = whole.clone();
        // Half of the damage is to the first chunk's own words.
        (0..40).for_each(|turn| damaged[written[random.usize(..[40, written.len()][turn % 2])]] = random.u8(..));
        folder.write(&name, &damaged[..random.usize(whole.len() * 3 / 4..=whole.len())]);
        let outcome = folder.run("regraft report --format").arg(format).attempt();
        assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
    }
}
