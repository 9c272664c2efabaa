//! What attaching costs a running process.

use std::path::Path;
use std::time::Instant;

use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service};
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::{product, sources};

use crate::measure::best;
use crate::table::Table;

const GDB: &str = "gdb -nx -batch -iex";
const NO_DEBUG_FILES: &str = "set debug-file-directory /nonexistent";
const ROUND_TRIP_MS: f64 = 50.0;

pub fn rows(table: &mut Table) {
    table.row("live: pause with 64 threads", pause);
    table.row("live: a counter", counter);
    table.row("live: to the first hit", first_hit);
    table.row("live: over a slow link", slow_link);
}

/// The median of the longest gap that the target sees, in milliseconds.
fn gap(service: &mut Service, turns: usize, disturb: impl Fn()) -> f64 {
    let mut gaps: Vec<u64> = Vec::new();
    for _ in 0..turns {
        service.ask("gap");
        disturb();
        service.ask("harm");
        gaps.push(service.ask("gap").parse().expect("a gap is a number"));
    }
    gaps.sort_unstable();
    gaps[turns / 2] as f64 / 1000.0
}

fn pause(folder: &Folder) -> String {
    let mut service = Service::with(folder, "64 heartbeat");
    let pid = service.pid;
    let [one, all, libc] = ["--only heartbeat", "", "--component libc.so.6"].map(|flags| {
        gap(&mut service, 9, || _ = folder.run(&format!("regraft count -p {pid} --for 20ms {flags}")).succeed())
    });
    assert!(folder.report().executed_blocks() > 0);
    let gdb = gap(&mut service, 3, || _ = folder.run(GDB).args([NO_DEBUG_FILES, "-p", &pid.to_string()]).succeed());
    format!(
        "one procedure {one:.1} ms, the program {all:.1} ms, all of libc {libc:.1} ms; gdb {gdb:.1} ms; ratio 1/{:.0}",
        gdb / all
    )
}

/// The lowest of five turns, in nanoseconds.
fn tick_time(service: &mut Service, calls: u32) -> f64 {
    let turn = |_| {
        let began = Instant::now();
        service.ask(&format!("tick {calls}"));
        began.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
    };
    (0..5).map(turn).fold(f64::INFINITY, f64::min)
}

fn counter(folder: &Folder) -> String {
    const CALLS: u32 = 50_000_000;
    let mut service = Service::with(folder, "");
    let plain = tick_time(&mut service, CALLS);
    let tool = Attached::start(folder.run(&format!("regraft count -p {} --only tick", service.pid)));
    let ours = tick_time(&mut service, CALLS) - plain;
    tool.stop();
    assert_eq!(folder.report().entries("tick"), 5 * u64::from(CALLS));

    let (python, modules) =
        (|| Run::new(Path::new("python3"), folder.root()), sources::workspace().join("target/frida"));
    if !modules.exists() {
        python().args(["-m", "pip", "install", "--quiet", "frida>=17,<18", "--target"]).arg(&modules).succeed();
    }
    let mut frida = python()
        .arg(sources::workload("frida_probe.py"))
        .arg(service.pid.to_string())
        .env("PYTHONPATH", modules)
        .start();
    assert_eq!(frida.ask("hits"), "0");
    let theirs = tick_time(&mut service, CALLS / 50) - plain;
    assert_eq!(frida.ask("hits"), (CALLS / 10).to_string());
    format!("{ours:.1} ns; Frida {theirs:.0} ns; ratio 1/{:.0}", theirs / ours)
}

/// Both commands also restore the target.
fn first_hit(folder: &Folder) -> String {
    let service = Service::with(folder, "8 busy");
    let pid = service.pid.to_string();
    let [ours, gdb] = best(5, ["regraft count --only mix --for 1ms", GDB], |line| {
        let run = folder.run(line);
        if line == GDB { run.args([NO_DEBUG_FILES, "-ex", "break mix", "-ex", "continue"]) } else { run }
            .args(["-p", &pid])
    })
    .map(|cost| 1000.0 * cost.wall_seconds);
    assert!(folder.report().entries("mix") > 0);
    format!("{ours:.0} ms; gdb {gdb:.0} ms; ratio {:.2}", ours / gdb)
}

fn slow_link(folder: &Folder) -> String {
    let mut service = Service::with(folder, "64 heartbeat");
    let line = format!("regraft count -p {} --only heartbeat", service.pid);
    let via = format!("{} {}", installed("python3.11").display(), sources::workload("slow_link.py").display());
    let far = || folder.run(&line).args(["--via", &via, "--remote-command"]).arg(product::binary());
    let began = Instant::now();
    let tool = Attached::start(far());
    let round_trips = 1000.0 * began.elapsed().as_secs_f64() / ROUND_TRIP_MS;
    tool.stop();
    let far_pause = gap(&mut service, 9, || Attached::start(far()).stop());
    let local_pause = gap(&mut service, 9, || Attached::start(folder.run(&line)).stop());
    format!(
        "attached in the time of {round_trips:.1} round trips; pause {far_pause:.1} ms, locally {local_pause:.1} ms"
    )
}
