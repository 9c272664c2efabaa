//! A real OpenSSH server on loopback, with keys that last for one test.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::folder::Folder;
use crate::live::wait_until;
use crate::packages::installed;
use crate::process::Run;
use crate::product;

/// Dropping it ends it. Its host names are `one` and `two`, and nothing answers for `absent`.
pub struct Server {
    child: Child,
    folder: Folder,
}

impl Server {
    /// Keeps its files in a child of `folder`.
    #[track_caller]
    pub fn start(folder: &Folder) -> Self {
        let folder = folder.child("ssh");
        for key in ["host", "user"] {
            folder.run("ssh-keygen -q -t ed25519 -C test -f").args([key, "-N", ""]).succeed();
        }
        let port =
            TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a port is free").port();
        let root = folder.root().display();
        // The account's own start-up files stay out, and so does a rule against keys below /tmp.
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nPidFile {root}/pid\n\
             AuthenticationMethods publickey\nDisableForwarding yes\nPermitUserRC no\nStrictModes no\nSetEnv HOME={root}\n"
        );
        folder.write("server", settings);
        folder.write("known", [b"test ", &folder.read("host.pub")[..]].concat());
        let settings = format!(
            "Host absent\nProxyCommand false\nHost *\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias test\nIdentityFile {root}/user\n\
             IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {root}/known\nBatchMode yes\n\
             KexAlgorithms curve25519-sha256\n"
        );
        folder.write("client", settings);
        let wrapper = format!("#!/bin/sh\nexec {} -F {root}/client \"$@\"\n", installed("ssh").display());
        folder.write_program("ssh", wrapper.as_bytes());
        // As root, the server needs this for its unprivileged part.
        _ = fs::create_dir_all("/run/sshd");
        let mut server =
            folder.run("sshd -D -f").arg(folder.path("server")).arg("-E").arg(folder.path("log")).into_command();
        let mut this = Self { child: server.stdin(Stdio::null()).spawn().expect("sshd starts"), folder };
        wait_until("sshd listens", || {
            let has_ended = this.child.try_wait().expect("it can be waited for").is_some();
            assert!(!has_ended, "{}", String::from_utf8_lossy(&this.folder.read("log")));
            this.folder.path("pid").exists()
        });
        this
    }

    /// Makes a regraft command use this server's client settings, and our own binary on the far side.
    pub fn reach(&self, regraft: Run) -> Run {
        regraft
            .arg("--remote-command")
            .arg(product::binary())
            .env("PATH", format!("{}:/usr/bin:/bin", self.folder.root().display()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
