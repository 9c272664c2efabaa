//! Running targets, and regraft attached to them.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::folder::Folder;
use crate::process::{Run, Running};

/// Waits until something holds. The limit only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Sends a signal to a process that the test started.
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0, "cannot signal {pid}");
}

/// A program of `programs/live/` that answers lines, such as `service.c`.
pub struct Service {
    running: Running,
    /// That of the program itself, even if a wrapper forked it.
    pub pid: u32,
}

impl Service {
    /// Compiles `service.c` to `program`, and starts it with these habits.
    #[track_caller]
    pub fn with(folder: &Folder, habits: &str) -> Self {
        folder.compile("gcc -O2", "live/service.c");
        Self::start(folder.run(&format!("./program {habits}")))
    }

    /// Starts a command, and waits until it answers.
    #[track_caller]
    pub fn start(command: Run) -> Self {
        let mut running = command.start();
        running.ask("harm");
        let own = running.id();
        let is_wrapper = fs::read_to_string(format!("/proc/{own}/comm")).is_ok_and(|name| name == "unshare\n");
        let child = fs::read_to_string(format!("/proc/{own}/task/{own}/children")).ok().filter(|_| is_wrapper);
        Self { pid: child.map_or(own, |child| child.trim().parse().expect("it has one child")), running }
    }

    /// Sends a line, and gives the answer.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.running.ask(line)
    }

    /// Its threads go on, and have seen nothing amiss.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        assert_eq!(self.ask("harm"), "wrong 0, interrupted 0");
    }

    /// One of its files in `/proc`.
    pub fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid)).expect("the service is running")
    }

    /// How many mappings and descriptors it has.
    pub fn footprint(&self) -> (usize, usize) {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).expect("the service is running");
        (self.proc_file("maps").lines().count(), descriptors.count())
    }
}

/// A regraft command whose probes are in place. Dropping it kills it.
pub struct Attached {
    child: Child,
    errors: BufReader<ChildStderr>,
    /// What it has written to its standard error.
    pub log: String,
}

impl Attached {
    /// Waits until the command says that it has attached.
    #[track_caller]
    pub fn start(command: Run) -> Self {
        let mut command = command.into_command();
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("it starts");
        let errors = BufReader::new(child.stderr.take().expect("it is piped"));
        let mut this = Self { child, errors, log: String::new() };
        this.await_attachment();
        this
    }

    /// Waits until it says so of one more process.
    #[track_caller]
    pub fn await_attachment(&mut self) {
        loop {
            let before = self.log.len();
            assert!(
                self.errors.read_line(&mut self.log).is_ok_and(|size| size != 0),
                "it did not attach: {}",
                self.log
            );
            if self.log[before..].starts_with("attached") {
                return;
            }
        }
    }

    /// The command's own process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Interrupts it as Ctrl-C would. It must then succeed.
    #[track_caller]
    pub fn stop(self) {
        let (status, log) = self.interrupt();
        assert_eq!(status, Some(0), "{log}");
    }

    /// Interrupts it, and gives its exit status and its log.
    pub fn interrupt(self) -> (Option<i32>, String) {
        signal(self.child.id(), libc::SIGINT);
        self.wait()
    }

    /// Gives its exit status and its log, once it has ended by itself.
    pub fn wait(mut self) -> (Option<i32>, String) {
        self.errors.read_to_string(&mut self.log).expect("the log is text");
        (self.child.wait().expect("it can be waited for").code(), std::mem::take(&mut self.log))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
