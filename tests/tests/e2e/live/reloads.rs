//! Libraries that are unloaded, and loaded again.

use std::fs::File;
use std::os::unix::fs::FileExt;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service, signal, wait_until};

use super::families::{has_patch, start};
use super::{AGENTS, Agent};

claims![
    a_launched_commands_plugin_leaks_nothing: ["count reload", "trace reload", "count drift", "trace drift", "count alternate"],
    an_attached_familys_plugin_is_counted_each_time: AGENTS,
    a_plugin_that_is_built_anew_is_read_anew,
    a_second_instance_is_counted: ["", "LD_PRELOAD=./plugin.so"],
    a_second_c_library_is_patched_and_restored,
    a_second_instance_that_was_not_foreseen_is_a_failure,
    discarding_patched_pages_is_a_failure: ["all", "some"],
    the_loader_does_not_wait_for_a_killed_regraft,
    the_loader_tires_of_a_stopped_regraft,
    the_loader_of_a_copy_does_not_wait,
    detach_fails_if_a_killed_regraft_had_results_of_a_plugin,
    a_kept_patch_that_has_lost_its_library_fails_and_writes_nothing,
];

fn build_plugins(folder: &Folder) {
    folder.compiler("gcc -O2 -shared -fPIC", "live/plugin.c", "plugin.so").succeed();
    folder.compiler("gcc -O2 -shared -fPIC -DOTHER", "live/plugin.c", "other.so").succeed();
}

fn calls(folder: &Folder) -> u64 {
    folder.report().procedures().filter(|it| it.name == "work").filter_map(|it| it.count).sum()
}

fn a_launched_commands_plugin_leaks_nothing(folder: &Folder, case: &str) {
    let (tool, way) = case.split_once(' ').unwrap();
    folder.compile("gcc -O2", "live/dynasty.c");
    build_plugins(folder);
    let input = format!("{way} 4\nmappings\n{way} 40\nmappings\nharm\n");
    let growth = |text: String| {
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[4], "wrong 0, interrupted 0");
        lines[3].parse::<i32>().unwrap() - lines[1].parse::<i32>().unwrap()
    };
    // The program can install a filter, but here it does not.
    let flags = "--override-seccomp --component plugin.so --component other.so";
    let probed = folder.run(&format!("regraft {tool} {flags} -- ./program"));
    let (probed, plain) =
        (growth(probed.input(input.clone()).text()), growth(folder.run("./program").input(input).text()));
    // Where a plug-in drifts, the program itself leaves a page each time.
    assert!(probed <= plain.max(if way == "drift" { 40 } else { 0 }), "{probed} more mappings");
    assert_eq!(calls(folder), 44);
}

fn attach_to_plugin(folder: &Folder, agent: Agent) -> (Service, Attached) {
    build_plugins(folder);
    let mut host = start(folder);
    host.ask("load");
    let tool = Attached::start(agent.regraft(folder, &format!("count -p {} --component plugin.so", host.pid)));
    host.ask("call");
    host.ask("unload");
    (host, tool)
}

fn an_attached_familys_plugin_is_counted_each_time(folder: &Folder, agent: Agent) {
    let (mut host, tool) = attach_to_plugin(folder, agent);
    let child = host.ask("child").parse().unwrap();
    host.ask("reload 5");
    host.ask("drift 5");
    tool.stop();
    host.ask("reload 1");
    host.assert_unharmed();
    assert!(!has_patch(host.pid) && !has_patch(child));
    assert_eq!(calls(folder), 1 + 10 + 5);
}

fn has_open_gate(pid: u32) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    maps.lines().filter(|line| line.contains("regraft-data")).any(|line| {
        let (start, mut owner) = (u64::from_str_radix(line.split_once('-').unwrap().0, 16).unwrap(), [0; 4]);
        memory.read_exact_at(&mut owner, start + 8).is_ok() && u32::from_ne_bytes(owner) & libc::FUTEX_OWNER_DIED != 0
    })
}

fn the_loader_does_not_wait_for_a_killed_regraft(folder: &Folder) {
    let (mut host, tool) = attach_to_plugin(folder, Agent::Local);
    assert!(!has_open_gate(host.pid));
    drop(tool);
    assert!(has_open_gate(host.pid));
    host.ask("reload 3");
    host.assert_unharmed();
}

fn the_loader_tires_of_a_stopped_regraft(folder: &Folder) {
    let (mut host, tool) = attach_to_plugin(folder, Agent::Local);
    host.ask("load");
    signal(tool.pid(), libc::SIGSTOP);
    let is_stopped = |task: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(task.unwrap().path().join("stat")).map_or(true, |stat| stat.contains(") T "))
    };
    wait_until("it has stopped", || std::fs::read_dir(format!("/proc/{}/task", tool.pid())).unwrap().all(is_stopped));
    host.ask("unload");
    // The word after the owner's counts the spins since regraft last ran.
    let memory = File::open(format!("/proc/{}/mem", host.pid)).unwrap();
    assert!(host.proc_file("maps").lines().filter(|line| line.contains("regraft-data")).any(|line| {
        let (start, mut spins) = (u64::from_str_radix(line.split_once('-').unwrap().0, 16).unwrap(), [0; 4]);
        memory.read_exact_at(&mut spins, start + 12).is_ok() && u32::from_ne_bytes(spins) == 1 << 25
    }));
    signal(tool.pid(), libc::SIGCONT);
    let (status, log) = tool.interrupt();
    assert!(status == Some(1) && log.contains("would wait for regraft no longer"), "{log}");
    host.assert_unharmed();
}

fn the_loader_of_a_copy_does_not_wait(folder: &Folder) {
    let (host, tool) = attach_to_plugin(folder, Agent::Local);
    let original = regraft::live::System::local().open(host.pid).unwrap();
    let copy = original.reflect(&regraft::reflect::ReflectOptions::default()).unwrap();
    let pages = Vec::from_iter(
        host.proc_file("maps")
            .lines()
            .filter(|line| line.contains("regraft-data"))
            .map(|line| regraft::ProcessAddress(u64::from_str_radix(line.split_once('-').unwrap().0, 16).unwrap())),
    );
    let owner =
        |&page: &regraft::ProcessAddress| u32::from_ne_bytes(copy.read(page + 8, 4).unwrap().try_into().unwrap());
    assert!(pages.iter().any(|page| owner(page) & libc::FUTEX_OWNER_DIED != 0) && !has_open_gate(host.pid));
    tool.stop();
}

fn detach_fails_if_a_killed_regraft_had_results_of_a_plugin(folder: &Folder) {
    let (mut host, tool) = attach_to_plugin(folder, Agent::Local);
    for line in ["drift 3", "load", "call"] {
        host.ask(line);
    }
    drop(tool);
    let outcome = folder.run(&format!("regraft detach -p {}", host.pid)).attempt();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("has unloaded a patched library"), "{outcome}");
    assert!(!has_patch(host.pid));
}

fn a_plugin_that_is_built_anew_is_read_anew(folder: &Folder) {
    let (mut host, tool) = attach_to_plugin(folder, Agent::Local);
    std::fs::rename(folder.path("other.so"), folder.path("plugin.so")).unwrap();
    host.ask("reload 3");
    host.assert_unharmed();
    tool.stop();
    let report = folder.report();
    let mut counts = Vec::from_iter(report.procedures().filter(|it| it.name == "work").filter_map(|it| it.count));
    counts.sort_unstable();
    assert_eq!(counts, [1, 3]);
}

/// Has a second instance of the plug-in loaded and called twice, and `component` counted meanwhile.
fn load_apart(folder: &Folder, compiler: &str, preload: &str, component: &str) -> (Service, Attached) {
    folder.compiler("gcc -O2 -shared -fPIC -Wl,--no-as-needed", "live/plugin.c", "plugin.so").succeed();
    folder.compile(compiler, "live/dynasty.c");
    let mut host = Service::start(folder.run(&format!("env {preload} ./program")));
    host.ask("load");
    let tool = Attached::start(folder.run(&format!("regraft count -p {} --component {component}", host.pid)));
    for line in ["call", "apart", "call", "call"] {
        host.ask(line);
    }
    (host, tool)
}

fn a_second_instance_is_counted(folder: &Folder, preload: &str) {
    let (mut host, tool) = load_apart(folder, "gcc -O2", preload, "plugin.so");
    host.ask("unload");
    tool.stop();
    assert_eq!((calls(folder), has_patch(host.pid)), (3, false));
}

fn a_second_c_library_is_patched_and_restored(folder: &Folder) {
    let (mut host, tool) = load_apart(folder, "gcc -O2", "", "libc.so.6 --only __cxa_finalize");
    let frames = host.ask("unwind");
    host.ask("unload");
    tool.stop();
    assert_eq!((host.ask("unwind"), has_patch(host.pid)), (frames, false));
    assert_eq!(folder.report().entries("__cxa_finalize"), 1);
}

fn a_second_instance_that_was_not_foreseen_is_a_failure(folder: &Folder) {
    let (_host, tool) = load_apart(folder, "gcc -O2 -DHIDES_DLMOPEN", "LD_PRELOAD=./plugin.so", "plugin.so");
    let (status, log) = tool.interrupt();
    assert!(status == Some(1) && log.contains("second instance"), "{log}");
}

fn discarding_patched_pages_is_a_failure(folder: &Folder, which: &str) {
    let (flags, order) = match which {
        "all" => ("--only tick", "trim"),
        _ => ("--component libc.so.6 --only getenv --only strverscmp", "trim 1"),
    };
    folder.compile("gcc -O2 -DHIDES_DLMOPEN", "live/dynasty.c");
    let mut host = Service::start(folder.run("./program"));
    let tool = Attached::start(folder.run(&format!("regraft count -p {} {flags}", host.pid)));
    assert_eq!(host.ask(order), "0");
    let (status, log) = tool.interrupt();
    assert!(status == Some(1) && log.contains("discarded patched pages") && !has_patch(host.pid), "{log}");
    host.assert_unharmed();
}

fn a_kept_patch_that_has_lost_its_library_fails_and_writes_nothing(folder: &Folder) {
    build_plugins(folder);
    let mut host = start(folder);
    let place = host.ask("load");
    folder.run(&format!("regraft count -p {} --component plugin.so --keep", host.pid)).succeed();
    for line in ["call", "unload"] {
        host.ask(line);
    }
    assert_eq!(host.ask("load 1"), place);
    let dirty = |host: &Service| {
        let all = host.proc_file("smaps");
        let code = all.split_once("other.so").and_then(|(_, rest)| rest.split_once(" r-xp ")).unwrap().1;
        code.lines().find(|line| line.starts_with("Anonymous:")).unwrap().to_owned()
    };
    let before = dirty(&host);
    let outcome = folder.run(&format!("regraft detach -p {}", host.pid)).attempt();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("has unloaded a patched library"), "{outcome}");
    assert_eq!((host.ask("call"), dirty(&host), has_patch(host.pid), calls(folder)), ("22".into(), before, false, 1));
}
