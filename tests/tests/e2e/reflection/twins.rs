//! Who can reach a copy through a TCP twin, and what arrives.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::{fs, thread};

use regraft_tests::folder::Folder;
use regraft_tests::{claims, product};

use super::{Started, listen};

claims![
    only_the_owner_reaches_a_twin: ["127.0.0.1", "::", "::1"],
    an_ordinary_users_twin_takes_many_clients_at_once_but_no_other_user,
    a_twin_carries_much_data_both_ways_to_the_end,
];

/// It gives back what it gets, and ends when a client has sent more than a little.
const ECHO: &str = "
import socket, sys
server = socket.create_server((sys.argv[1], 0), family=socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET)
open('ready', 'w').close()
total = 0
while total < 1000:
    client, _ = server.accept()
    while data := client.recv(1 << 16):
        client.sendall(data)
        total += len(data)
    client.close()
";

fn start(folder: &Folder, launcher: &str, host: &str) -> Started {
    folder.write("echo.py", ECHO);
    Started::until(folder.run(&format!("{launcher} /usr/bin/python3.11 -I echo.py {host}")), folder, "ready")
}

fn answer_to(folder: &Folder, user: u32, twin: &str) -> String {
    let (host, port) = twin.rsplit_once(':').unwrap();
    let script = format!("exec 3<>/dev/tcp/{}/{port}; echo hello >&3; head -n 1 <&3", host.trim_matches(['[', ']']));
    let client = folder.run(&format!("setpriv --reuid {user} --regid {user} --clear-groups /bin/bash -c"));
    client.arg(script).attempt().text()
}

/// Ends a copy that was kept.
struct Kept(i32);

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: the call takes plain numbers.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }
}

fn only_the_owner_reaches_a_twin(folder: &Folder, host: &str) {
    let server = start(folder, if host == "::" { "unshare --net" } else { "env" }, host);
    let reflect = format!("reflect -p {}", server.pid());
    folder.run(&format!("regraft dump -p {} -o core", server.pid())).succeed();
    let path = format!("{}:/usr/bin", product::binary().parent().unwrap().display());
    for command in [&reflect, "resume core", &format!("{reflect} --via env"), &format!("{reflect} --keep")] {
        let run = folder.run(&format!("regraft {command}")).env("PATH", &path);
        let (mut tool, copy, twin) = listen(folder, run);
        let _kept = command.ends_with("--keep").then(|| (Kept(copy.parse().unwrap()), tool.0.wait()));
        assert_eq!([65534, 0, 65534].map(|user| answer_to(folder, user, &twin)), ["", "hello\n", ""], "{command}");
    }
}

fn an_ordinary_users_twin_takes_many_clients_at_once_but_no_other_user(folder: &Folder) {
    const AS_OWNER: &str = "setpriv --reuid 4242 --regid 4242 --clear-groups";
    folder.set_mode("", 0o777);
    folder.copy(product::binary(), "regraft");
    let server = start(folder, AS_OWNER, "127.0.0.1");
    let (_tool, copy, twin) = listen(folder, folder.run(&format!("{AS_OWNER} ./regraft reflect -p {}", server.pid())));
    assert_eq!([65534, 4242, 0].map(|user| answer_to(folder, user, &twin)), ["", "hello\n", "hello\n"]);

    let clients = Vec::from_iter((0..200).map(|_| TcpStream::connect(&twin).unwrap()));
    for (mut client, byte) in clients.into_iter().zip(0..=u8::MAX) {
        let mut answer = [0];
        client.write_all(&[byte]).and_then(|()| client.read_exact(&mut answer)).unwrap();
        assert_eq!(answer, [byte]);
    }
    // The copy's own listener is not in our network.
    let ours = fs::read_to_string("/proc/self/net/tcp").unwrap();
    let links = fs::read_dir(format!("/proc/{copy}/fd")).unwrap().filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    let inodes = Vec::from_iter(links.filter_map(|it| Some(it.to_str()?.strip_prefix("socket:[")?.replace(']', ""))));
    let is_the_copys = |line: &str| inodes.iter().any(|inode| line.split_whitespace().nth(9) == Some(inode));
    assert!(!inodes.is_empty() && !ours.lines().any(is_the_copys));
}

fn a_twin_carries_much_data_both_ways_to_the_end(folder: &Folder) {
    let server = start(folder, "env", "127.0.0.1");
    let (mut tool, _, twin) = listen(folder, folder.run(&format!("regraft reflect -p {}", server.pid())));
    let (sent, mut received) = (Vec::from_iter((0..8_000_000u32).flat_map(u32::to_le_bytes)), Vec::new());
    let stream = TcpStream::connect(twin).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
        (&stream).read_to_end(&mut received).unwrap();
    });
    assert!(sent == received, "{} of {} bytes came back", received.len(), sent.len());
    assert!(tool.0.wait().unwrap().success());
}
