//! The target `-p PID`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service, signal, wait_until};
use regraft_tests::{claims, product};

use super::{AGENTS, AS_NOBODY, Agent, regraft_as_nobody};

claims![
    counts_are_exact_and_the_code_comes_back: ["gcc -O2", "gcc -O0 -no-pie -fno-pie", "gcc -Os -static", "clang-19 -O2 -fuse-ld=lld", "musl-gcc -O2 -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu"],
    a_kept_patch_is_collected_by_detach: AGENTS,
    counts_outlive_the_target: AGENTS,
    counts_outlive_an_exec: AGENTS,
    a_library_can_be_probed,
    programs_and_components_are_listed: AGENTS,
    processes_are_chosen_by_name,
    an_ordinary_user_probes_their_own_process,
    root_probes_process_one_of_a_read_only_container,
    a_replaced_binary_is_read_from_the_process,
    a_deleted_library_is_read_from_memory,
    a_local_copy_gives_the_names,
    code_that_someone_else_changed_is_read_from_memory,
    a_stopped_process_stays_stopped,
    a_server_under_load_loses_no_request,
];

fn attach(folder: &Folder, service: &Service, flags: &str) -> Attached {
    Attached::start(folder.run(&format!("regraft count -p {} {flags}", service.pid)))
}

/// Only the calls between attaching and restoring count.
#[track_caller]
fn count_ticks(folder: &Folder, service: &mut Service, start: impl FnOnce(&Service) -> Attached) {
    let code = service.ask("code");
    service.ask("tick 7");
    let tool = start(service);
    assert_ne!(service.ask("code"), code);
    service.ask("tick 12345");
    service.assert_unharmed();
    tool.stop();
    service.ask("tick 9");
    assert_eq!(service.ask("code"), code);
    service.assert_unharmed();
    assert_eq!(folder.report().entries("tick"), 12345);
}

fn counts_are_exact_and_the_code_comes_back(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "live/service.c");
    let mut service = Service::start(folder.run("./program 8 busy"));
    count_ticks(folder, &mut service, |service| attach(folder, service, ""));
    let report = folder.report();
    let endless = report.procedure("busy");
    assert!(endless.count == Some(0) && endless.blocks.iter().any(|block| block.count > Some(50)), "{endless:?}");
}

fn a_kept_patch_is_collected_by_detach(folder: &Folder, agent: Agent) {
    let mut service = Service::with(folder, "busy");
    let (code, footprint, pid) = (service.ask("code"), service.footprint(), service.pid);
    agent.regraft(folder, &format!("count -p {pid} --only tick --keep")).succeed();
    agent.regraft(folder, &format!("count -p {pid} --only mix --keep")).succeed();
    agent
        .regraft(folder, &format!("count -p {pid} --only tick --keep"))
        .attempt()
        .assert_refused(1, &["regraft detach"]);
    service.ask("tick 300");
    service.assert_unharmed();
    for expected in ["took 2 patches out", "has no patch"] {
        assert!(agent.regraft(folder, &format!("detach -p {pid}")).succeed().stderr.contains(expected));
    }
    assert_eq!((service.ask("code"), service.footprint()), (code, footprint));
    let report = folder.report();
    assert!(report.entries("tick") == 300 && report.entries("mix") > 1000);
}

fn counts_outlive_the_target(folder: &Folder, agent: Agent) {
    let mut service = Service::with(folder, "");
    let tool = Attached::start(agent.regraft(folder, &format!("count -p {}", service.pid)));
    service.ask("tick 500");
    drop(service);
    assert_eq!(tool.wait().0, Some(0));
    assert_eq!(folder.report().entries("tick"), 500);
}

fn counts_outlive_an_exec(folder: &Folder, agent: Agent) {
    let mut service = Service::with(folder, "4 busy");
    let tool = Attached::start(agent.regraft(folder, &format!("count -p {}", service.pid)));
    for line in ["tick 500", "exec", "tick 1"] {
        service.ask(line);
    }
    tool.stop();
    service.assert_unharmed();
    assert_eq!(folder.report().entries("tick"), 500);
}

fn a_library_can_be_probed(folder: &Folder) {
    let mut service = Service::with(folder, "8 busy churn forks loads");
    let code = service.ask("code");
    let tool = attach(folder, &service, "--component libc.so* --component ld-linux*");
    (0..50).for_each(|_| _ = service.ask("tick 1"));
    service.assert_unharmed();
    tool.stop();
    assert_eq!(service.ask("code"), code);
    service.assert_unharmed();
    let report = folder.report();
    let libc = &report.component("libc.so.6").procedures;
    assert!(libc.iter().any(|procedure| procedure.name.ends_with("puts") && procedure.count == Some(50)));
    let skipped = libc.iter().filter(|procedure| procedure.skipped.is_some()).count();
    assert!(skipped < libc.len() / 50, "{skipped} of {} were skipped", libc.len());
}

fn programs_and_components_are_listed(folder: &Folder, agent: Agent) {
    let service = Service::with(folder, "\u{1b}[31m");
    let list: serde_json::Value = serde_json::from_str(&agent.regraft(folder, "ps --format json").text()).unwrap();
    let own = list["programs"].as_array().unwrap().iter().find(|program| program["pid"] == service.pid).unwrap();
    assert!(own["parent"] == std::process::id() && own["memory_bytes"].as_u64() > Some(0), "{own}");
    assert!(own["command"].as_str().unwrap().ends_with("/program \u{1b}[31m"));
    assert!(!agent.regraft(folder, "ps").text().contains('\u{1b}'));
    let live = agent.regraft(folder, &format!("inspect -p {}", service.pid)).json();
    assert_eq!(live.procedure("mix"), folder.run("regraft inspect program").json().procedure("mix"));
}

fn processes_are_chosen_by_name(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    let name = format!("named-{}", std::process::id());
    folder.copy("program", &name);
    let mut services = [(); 2].map(|()| Service::start(folder.run(&format!("./{name}"))));
    let mut tool = Attached::start(folder.run(&format!("regraft count --process-name {name}*")));
    tool.await_attachment();
    services.iter_mut().for_each(|service| _ = service.ask("tick 21"));
    tool.stop();
    assert_eq!(folder.report().entries("tick"), 42);
}

fn an_ordinary_user_probes_their_own_process(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    folder.set_mode("", 0o777);
    let mut service = Service::start(folder.run(&format!("{AS_NOBODY} ./program 4 busy no-new-code")));
    count_ticks(folder, &mut service, |service| {
        Attached::start(regraft_as_nobody(folder, &format!("count -p {}", service.pid)))
    });
    regraft_as_nobody(folder, &format!("count -p {} --keep", service.pid)).succeed();
    service.ask("tick 5");
    regraft_as_nobody(folder, &format!("detach -p {}", service.pid)).succeed();
    assert_eq!(folder.report().entries("tick"), 12350);
}

fn root_probes_process_one_of_a_read_only_container(folder: &Folder) {
    folder.child("root").compile("gcc -O2 -static", "live/service.c");
    let script = "mount --bind -o ro root root && exec chroot --userspec=65534 root /program 4 busy mild-filter";
    let mut service = Service::start(folder.run("unshare --pid --mount --kill-child sh -c").arg(script));
    assert!(service.proc_file("status").contains("\t1\nNSpgid"));
    count_ticks(folder, &mut service, |service| attach(folder, service, "--only tick --only busy"));
}

fn a_replaced_binary_is_read_from_the_process(folder: &Folder) {
    folder.compiler("gcc -O2", "live/service.c", "my service").succeed();
    let mut service = Service::start(folder.run("env").args(["./my service", "busy"]));
    folder.remove("my service");
    folder.compiler("gcc -O0", "live/service.c", "my service").succeed();
    count_ticks(folder, &mut service, |service| attach(folder, service, ""));
}

/// Only root may open the file behind a mapping.
fn a_deleted_library_is_read_from_memory(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    folder.set_mode("", 0o777);
    folder.copy(regraft_tests::packages::installed("libc.so.6"), "libc.so.6");
    let mut service = Service::start(folder.run(&format!("{AS_NOBODY} env LD_LIBRARY_PATH=. ./program busy")));
    folder.remove("libc.so.6");
    let tool = Attached::start(regraft_as_nobody(
        folder,
        &format!("count -p {} --component libc.so.6 --only puts", service.pid),
    ));
    (0..3).for_each(|_| _ = service.ask("tick 1"));
    tool.stop();
    service.assert_unharmed();
    assert_eq!(folder.report().procedures().map(|procedure| procedure.count).collect::<Vec<_>>(), [Some(3)]);
}

fn a_local_copy_gives_the_names(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    folder.run("strip -o stripped program").succeed();
    let mut service = Service::start(folder.run("./stripped busy"));
    let other = folder.run(&format!("regraft count -p {} --binary", service.pid)).arg(product::binary());
    other.attempt().assert_refused(1, &["another build"]);
    count_ticks(folder, &mut service, |service| attach(folder, service, "--only tick --binary program"));
}

fn code_that_someone_else_changed_is_read_from_memory(folder: &Folder) {
    folder.compile("gcc -O2 -no-pie -fcf-protection=none", "live/service.c");
    let (mut service, tables) = (Service::start(folder.run("./program")), folder.elf("program"));
    let memory = File::options().write(true).open(format!("/proc/{}/mem", service.pid)).unwrap();
    memory.write_all_at(&[42], tables.address_of("answer") + 1).unwrap();
    memory.write_all_at(&[0xcc], tables.address_of("spin")).unwrap();
    let tool = attach(folder, &service, "");
    assert_eq!(service.ask("answer"), "42");
    tool.stop();
    assert_eq!(service.ask("answer"), "42");
    let report = folder.report();
    assert_eq!(report.entries("answer"), 1);
    assert!(report.procedure("spin").skipped.as_ref().is_some_and(|reason| reason.contains("breakpoint")));
}

fn a_stopped_process_stays_stopped(folder: &Folder) {
    let mut service = Service::with(folder, "busy");
    let is_stopped = |service: &Service| service.proc_file("status").contains("T (stopped)");
    signal(service.pid, libc::SIGSTOP);
    wait_until("it has stopped", || is_stopped(&service));
    let tool = attach(folder, &service, "--only tick");
    wait_until("it is stopped again", || is_stopped(&service));
    signal(service.pid, libc::SIGCONT);
    service.ask("tick 4");
    signal(service.pid, libc::SIGSTOP);
    wait_until("it has stopped", || is_stopped(&service));
    tool.stop();
    wait_until("it is stopped again", || is_stopped(&service));
    signal(service.pid, libc::SIGCONT);
    service.assert_unharmed();
    assert_eq!(folder.report().entries("tick"), 4);
}

fn a_server_under_load_loses_no_request(folder: &Folder) {
    let server = folder.run("redis-server --port 0 --unixsocket socket --logfile log").start();
    wait_until("redis listens", || folder.path("socket").exists());
    let tool = Attached::start(folder.run(&format!("regraft count -p {}", server.id())));
    folder.run("redis-benchmark -s socket -n 3000 -q incr hits").succeed();
    folder.run("redis-cli -s socket bgsave").succeed();
    wait_until("its forked child has saved", || folder.path("dump.rdb").exists());
    tool.stop();
    assert_eq!(folder.run("redis-cli -s socket get hits").text(), "3000\n");
    assert_eq!(folder.report().entries("incrCommand"), 3000);
}
