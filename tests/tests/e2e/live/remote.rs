//! What only `--host` and `--via` have. The other live tests run against a server too.

use std::process::Stdio;

use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service, wait_until};
use regraft_tests::process::Run;
use regraft_tests::{claims, product, sources, ssh};

use super::Agent;

claims![
    counts_come_back_through_openssh,
    one_hosts_failure_loses_no_other_hosts_results,
    the_far_side_restores_the_target_when_the_near_side_dies,
    a_debug_container_sees_its_targets_own_ids,
    a_broken_transport_is_explained,
    a_server_refuses_what_is_not_the_protocol,
    attaching_takes_few_round_trips_and_fetches_a_file_once,
];

fn counts_come_back_through_openssh(folder: &Folder) {
    let (server, mut service) = (ssh::Server::start(folder), Service::with(folder, "4 busy"));
    let code = service.ask("code");
    let tool = Attached::start(server.reach(folder.run(&format!("regraft count --host one -p {}", service.pid))));
    service.ask("tick 4321");
    tool.stop();
    assert_eq!((service.ask("code"), folder.report().entries("tick")), (code, 4321));
    service.assert_unharmed();
    let launched =
        server.reach(folder.run("regraft count --data launched --host one")).args(["--", "/bin/cat"]).input("far");
    assert_eq!(launched.text(), "far");
}

fn one_hosts_failure_loses_no_other_hosts_results(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    let server = ssh::Server::start(folder);
    // Each has a pid namespace, so that a server finds only its own by name.
    let mut services =
        [(); 2].map(|()| Service::start(folder.run("unshare --pid --mount-proc --kill-child ./program")));
    let entrances =
        services.iter().flat_map(|service| ["--via".to_owned(), format!("nsenter -t {} --pid --mount", service.pid)]);
    let mut tool =
        Attached::start(server.reach(folder.run("regraft count --process-name program --host absent")).args(entrances));
    tool.await_attachment();
    services.iter_mut().for_each(|service| _ = service.ask("tick 50"));
    let (status, log) = tool.interrupt();
    assert!(status == Some(1) && log.contains("through absent"), "{log}");
    let report = folder.report();
    assert_eq!((report.components.len(), report.entries("tick")), (1, 100));
}

fn the_far_side_restores_the_target_when_the_near_side_dies(folder: &Folder) {
    let (server, mut service) = (ssh::Server::start(folder), Service::with(folder, "4 busy"));
    let (code, footprint) = (service.ask("code"), service.footprint());
    drop(Attached::start(server.reach(folder.run(&format!("regraft count --host one -p {}", service.pid)))));
    wait_until("the target is restored", || service.footprint() == footprint);
    assert_eq!(service.ask("code"), code);
    service.assert_unharmed();
}

/// The server shares only the target's pid namespace. Its own image holds nothing but a static regraft.
fn a_debug_container_sees_its_targets_own_ids(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    let mut service = Service::start(folder.run("unshare --pid --mount-proc --kill-child ./program busy"));
    let built = Run::new(&sources::workspace().join("scripts/static-build"), folder.root()).arg("--profile=dev").text();
    folder.child("image/proc");
    folder.copy(built.trim_end(), "image/regraft");
    let via = format!("nsenter -t {} --pid unshare --root=image --mount-proc", service.pid);
    let tool = Attached::start(folder.run("regraft count -p 1 --remote-command /regraft --via").arg(via));
    service.ask("tick 6");
    tool.stop();
    assert_eq!(folder.report().entries("tick"), 6);
}

fn a_broken_transport_is_explained(folder: &Folder) {
    let through = |script: &str| folder.run("regraft ps --via").arg(format!("sh -c '{script}'")).attempt();
    folder.run("regraft ps --via no-such-transport").attempt().assert_refused(1, &["cannot start no-such-transport"]);
    folder
        .run("regraft ps --via env --remote-command /no/regraft")
        .attempt()
        .assert_refused(1, &["--remote-command", "cargo install"]);
    through("echo Welcome; cat").assert_refused(1, &["\"Welcome\"", "banner"]);
    through("echo regraft protocol 99; cat").assert_refused(1, &["version 99"]);
    through(r#"printf "regraft protocol 1\n\003\377\377\377\377"; cat"#).assert_refused(1, &["damaged"]);
    folder.run("regraft ps --host=-oProxyCommand=x").attempt().assert_refused(1, &["is not a host name"]);
}

fn a_server_refuses_what_is_not_the_protocol(folder: &Folder) {
    for input in [
        &b"GET / HTTP/1.0\n"[..],
        b"regraft protocol 1\n\x01\xff\xff\xff\xff",
        b"regraft protocol 1\n\x01\x09\0\0\0cut",
    ] {
        let outcome = folder.run("regraft serve").input(input).attempt();
        assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("the client failed"), "{outcome}");
    }
}

/// The size of each message in a recorded stream that is not a heartbeat.
fn messages(stream: &[u8]) -> Vec<usize> {
    let (mut rest, mut sizes) = (stream.strip_prefix(b"regraft protocol 1\n").unwrap(), Vec::new());
    while let Some((&[kind, a, b, c, d], body)) = rest.split_first_chunk() {
        let size = u32::from_le_bytes([a, b, c, d]) as usize;
        sizes.extend((kind != 0).then_some(size));
        rest = &body[size..];
    }
    sizes
}

fn attaching_takes_few_round_trips_and_fetches_a_file_once(folder: &Folder) {
    let service = Service::with(folder, "busy");
    let via = r#"sh -c 'tee sent | "$0" "$@" | tee received'"#;
    let received = [(); 2].map(|()| {
        let attach = folder.run(&format!("regraft count -p {} --only tick --keep --via", service.pid)).arg(via);
        let status =
            attach.arg("--remote-command").arg(product::binary()).into_command().stderr(Stdio::null()).status();
        assert!(status.unwrap().success() && messages(&folder.read("sent")).len() <= 5);
        Agent::Local.regraft(folder, &format!("detach -p {}", service.pid)).succeed();
        messages(&folder.read("received")).into_iter().sum::<usize>()
    });
    let size = folder.read("program").len();
    assert!(received[1] + 2000 < received[0] && received[0] < size, "{received:?} for a file of {size}");
}
