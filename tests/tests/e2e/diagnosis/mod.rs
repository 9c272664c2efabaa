//! `threads`, `hang` and `watch`.

mod aarch64;
mod dumps;
mod groups;
mod hang;
mod runtimes;
mod threads;
mod watch;

use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use regraft_tests::process::Run;
use serde_json::Value;

/// A scene has settled before it is looked at, so it need not be watched for long.
const HANG: &str = "hang --interval 100ms";

pub(crate) fn claims() -> Vec<Trial> {
    let topics = [
        aarch64::claims(),
        watch::claims(),
        dumps::claims(),
        groups::claims(),
        hang::claims(),
        runtimes::claims(),
        threads::claims(),
    ];
    topics.into_iter().flatten().collect()
}

#[track_caller]
fn report(run: Run) -> Value {
    serde_json::from_str(&run.args(["--format", "json"]).text()).expect("the report is JSON")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter()
}

fn procedures(stack: &Value) -> Vec<&str> {
    items(stack).map(|frame| frame["procedure"].as_str().unwrap_or("?")).collect()
}

/// The procedures are on the stack in this order, perhaps with others between them.
#[track_caller]
fn assert_calls(stack: &Value, expected: &str) {
    let found = procedures(stack);
    let mut rest = found.iter().map(|name| name.split('.').next().unwrap_or(name));
    assert!(expected.split(' ').all(|name| rest.any(|other| other == name)), "expected {expected} in {found:?}");
}

/// There is one deadlock, in which each of these waits for the next.
#[track_caller]
fn assert_ring(report: &Value, mut ring: Vec<u64>) {
    let lowest = (0..ring.len()).min_by_key(|&index| ring[index]).unwrap_or(0);
    ring.rotate_left(lowest);
    assert_eq!(
        (&report["verdict"], &report["deadlocks"]),
        (&"deadlock".into(), &Value::from([ring])),
        "{}",
        report["summary"]
    );
}

/// For what a loaded machine may take several tries to show.
#[track_caller]
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(result) => return result,
            None => assert!(began.elapsed() < Duration::from_secs(60), "it never happened that {what}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
