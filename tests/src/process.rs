//! Runs commands and judges how they ended.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::document::Document;

/// Only turns a hang into a failure; no healthy command comes near it.
const PATIENCE: Duration = Duration::from_secs(600);

/// A command that has yet to run.
#[must_use]
pub struct Run {
    command: Command,
    input: Vec<u8>,
}

impl Run {
    /// Runs `program` in `folder`, without the user's settings that would change results.
    pub fn new(program: &Path, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command.current_dir(folder).env("LC_ALL", "C");
        for variable in ["REGRAFT_DATA", "DEBUGINFOD_URLS", "LD_LIBRARY_PATH", "RUST_BACKTRACE"] {
            command.env_remove(variable);
        }
        Self { command, input: Vec::new() }
    }

    /// Adds one argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Supplies standard input, which is otherwise empty.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = bytes.into();
        self
    }

    /// The command itself, for a caller that waits for it in its own way.
    pub fn into_command(self) -> Command {
        self.command
    }

    /// Runs until the command, and whatever inherited its output, has ended.
    #[track_caller]
    pub fn attempt(mut self) -> Outcome {
        let mut child = self.spawn(Stdio::piped());
        let watchdog = Watchdog::over(&child);
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let output = thread::scope(|scope| {
            // A command is free to ignore its input, so a failed write is no fault.
            scope.spawn(|| {
                let _ = stdin.write_all(&self.input);
                drop(stdin);
            });
            child.wait_with_output().expect("the child can be waited for")
        });
        drop(watchdog);
        Outcome {
            command: self.to_string(),
            status: output.status,
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs a command that must exit with 0.
    #[track_caller]
    pub fn succeed(self) -> Outcome {
        let outcome = self.attempt();
        assert!(outcome.status.success(), "{outcome}");
        outcome
    }

    /// Runs a command that must exit with 0, and hands over each line of its standard error as it comes.
    #[track_caller]
    pub fn succeed_with_log(mut self, mut read: impl FnMut(&str)) {
        let mut child = self.spawn(Stdio::piped());
        let _watchdog = Watchdog::over(&child);
        drop(child.stdin.take());
        let mut stdout = child.stdout.take().expect("stdout is piped");
        thread::spawn(move || io::copy(&mut stdout, &mut io::sink()));
        for line in BufReader::new(child.stderr.take().expect("stderr is piped")).lines() {
            read(&line.expect("the log is text"));
        }
        let status = child.wait().expect("the child can be waited for");
        assert!(status.success(), "`{self}` ended with {status}");
    }

    /// The standard output of a command that must exit with 0.
    #[track_caller]
    pub fn text(self) -> String {
        self.succeed().text()
    }

    /// The JSON of a regraft command that must exit with 0.
    #[track_caller]
    pub fn json(self) -> Document {
        Document::parse(&self.args(["--format", "json"]).succeed().stdout)
    }

    /// Starts a program that answers each line of input with a line of output.
    #[track_caller]
    pub fn start(mut self) -> Running {
        let mut child = self.spawn(Stdio::inherit());
        let answers = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Running { _watchdog: Watchdog::over(&child), child, answers }
    }

    #[track_caller]
    fn spawn(&mut self, stderr: Stdio) -> Child {
        match self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start `{self}`: {error}"),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.command.get_program().display())?;
        self.command.get_args().try_for_each(|argument| write!(out, " {}", argument.display()))
    }
}

/// How a command ended.
pub struct Outcome {
    command: String,
    /// Its exit status or fatal signal.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Standard output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Status and both streams equal those of `original`.
    #[track_caller]
    pub fn assert_same_as(&self, original: &Outcome) {
        if let Some(difference) = self.difference(original) {
            panic!("`{}`: {difference}", self.command);
        }
    }

    /// The first way in which its status or its streams are not those of `original`.
    pub fn difference(&self, original: &Outcome) -> Option<String> {
        let in_stream = |name: &str, before: &str, after: &str| {
            let same = before.lines().zip(after.lines()).take_while(|(a, b)| a == b).count();
            let line = |text: &str| tail(text.lines().nth(same).unwrap_or("(nothing)")).to_owned();
            format!("line {} of {name} was {:?} and became {:?}", same + 1, line(before), line(after))
        };
        if self.status != original.status {
            Some(format!("expected {}, but {self}", original.status))
        } else if self.stderr != original.stderr {
            Some(in_stream("stderr", &original.stderr, &self.stderr))
        } else {
            (self.stdout != original.stdout).then(|| in_stream("stdout", &original.text(), &self.text()))
        }
    }

    /// The command failed in good order with `status`, and its error has each of `words`.
    #[track_caller]
    pub fn assert_refused(&self, status: i32, words: &[&str]) {
        assert!(self.status.code() == Some(status), "expected status {status}, but {self}");
        assert!(self.stdout.is_empty() && !self.stderr.contains("panicked"), "{self}");
        for word in words {
            assert!(self.stderr.contains(word), "the error does not say {word:?}: {self}");
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "`{}` ended with {}", self.command, self.status)?;
        write!(out, "  stdout: {:?}\n  stderr: {:?}", tail(&self.text()), tail(&self.stderr))
    }
}

fn tail(text: &str) -> &str {
    text.char_indices().rev().nth(600).map_or(text, |(start, _)| &text[start..])
}

/// A program in conversation with a test. Dropping it kills it.
pub struct Running {
    _watchdog: Watchdog,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Running {
    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a line and waits for the answer.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        let stdin = self.child.stdin.as_mut().expect("stdin is piped");
        writeln!(stdin, "{line}").expect("the program is still listening");
        let mut answer = String::new();
        self.answers.read_line(&mut answer).expect("the answer is text");
        assert!(!answer.is_empty(), "the program ended before it answered {line:?}");
        answer.trim_end().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Kills a child that outlasts [`PATIENCE`], unless dropped first.
struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    fn over(child: &Child) -> Self {
        let (alive, dropped) = mpsc::channel();
        let pid = libc::pid_t::try_from(child.id()).expect("a process id fits its type");
        thread::spawn(move || {
            if dropped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                eprintln!("process {pid} hangs, so it is killed");
                // SAFETY: `kill` takes no pointers, and the id is that of our own unreaped child.
                unsafe { libc::kill(pid, libc::SIGKILL) };
            }
        });
        Self { _alive: alive }
    }
}
