//! Copies of stock servers, and the example that recovers from a crash.

use std::io::Read;
use std::net::TcpStream;

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::{claims, product};

use super::{Started, listen};

claims![
    a_copy_of_redis_takes_destructive_requests,
    node_serves_on_after_it_was_dumped_and_killed,
    a_crashed_service_reads_its_state_back_from_its_copy,
];

fn a_copy_of_redis_takes_destructive_requests(folder: &Folder) {
    let server =
        Started::until(folder.run("redis-server --port 0 --unixsocket socket --save").arg(""), folder, "socket");
    let ask = |socket: &str, request: &str| folder.run(&format!("redis-cli -s {socket} {request}")).attempt().text();
    while ask("socket", "set hits 41") != "OK\n" {}
    let (mut tool, _, twin) = listen(folder, folder.run(&format!("regraft reflect -p {}", server.pid())));
    assert_eq!([ask(&twin, "incr hits"), ask(&twin, "flushall")], ["42\n", "OK\n"]);
    assert!(ask(&twin, "save").starts_with("ERR"));
    ask(&twin, "shutdown nosave");
    assert!(tool.0.wait().unwrap().success());
    assert_eq!((ask("socket", "get hits"), folder.files()), ("41\n".to_owned(), vec!["socket".to_owned()]));
}

/// It has threads that wake each other, timers, and code that it has compiled itself.
fn node_serves_on_after_it_was_dumped_and_killed(folder: &Folder) {
    let script = "const fs = require('fs'); let visits = 41;
        require('net').createServer(peer => setTimeout(() => fs.readFile('ready', (_, text) => peer.end(text + ++visits)), 1))
            .listen(0, '127.0.0.1', () => { fs.writeFileSync('draft', 'visit '); fs.renameSync('draft', 'ready') })";
    let server = Started::until(folder.run("node -e").arg(script), folder, "ready");
    folder.run(&format!("regraft dump -p {} -o core", server.pid())).succeed();
    drop(server);
    let (_tool, _, twin) = listen(folder, folder.run("regraft resume core"));
    for expected in ["visit 42", "visit 43"] {
        let mut answer = String::new();
        TcpStream::connect(&twin).unwrap().read_to_string(&mut answer).unwrap();
        assert_eq!(answer, expected);
    }
}

fn a_crashed_service_reads_its_state_back_from_its_copy(folder: &Folder) {
    let mut service = Run::new(&product::example("recovery"), folder.root()).start();
    assert_eq!([service.ask("40"), service.ask("2")], ["40", "42"]);
    assert_eq!([service.ask("crash"), service.ask("100")], ["recovered 2 entries", "142"]);
    assert_eq!([service.ask("crash"), service.ask("1")], ["recovered 3 entries", "143"]);
}
