//! Copies of processes, core files, and what is learned from them.

mod dumps;
mod heaps;
mod inheritance;
mod scenes;
mod services;
mod twins;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use serde_json::Value;

pub(crate) fn claims() -> Vec<Trial> {
    [scenes::claims(), dumps::claims(), heaps::claims(), inheritance::claims(), services::claims(), twins::claims()]
        .into_iter()
        .flatten()
        .collect()
}

/// A process that is killed when this is dropped.
struct Started(std::process::Child);

impl Started {
    /// Also waits until it has made the file `sign`.
    #[track_caller]
    fn until(run: Run, folder: &Folder, sign: &str) -> Self {
        let mut command = run.into_command();
        let this = Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("the program starts"),
        );
        await_file(folder, sign);
        this
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Runs a command that makes a copy with `--listen`. Gives the command, the copy's id and its first twin.
#[track_caller]
fn listen(folder: &Folder, run: Run) -> (Started, String, String) {
    let mut command = run.arg("--listen").env("TMPDIR", folder.root()).into_command();
    let errors = tempfile::NamedTempFile::new().unwrap();
    let mut tool = Started(command.stdout(Stdio::piped()).stderr(errors.reopen().unwrap()).spawn().unwrap());
    let mut lines = BufReader::new(tool.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let Some((copy, twin)) = lines.next().zip(lines.next()) else {
        panic!("no twin was printed: {}", std::fs::read_to_string(errors).unwrap());
    };
    (tool, copy, twin.split_once(" -> ").unwrap().1.to_owned())
}

#[track_caller]
fn await_file(folder: &Folder, name: &str) {
    let began = Instant::now();
    while !folder.path(name).exists() {
        assert!(began.elapsed() < Duration::from_secs(120), "{name} did not appear");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn query(folder: &Folder, line: &str) -> Value {
    serde_json::from_slice(&folder.run(line).args(["--format", "json"]).succeed().stdout).expect("the output is JSON")
}

#[track_caller]
fn list<'a>(document: &'a Value, field: &str) -> &'a [Value] {
    document[field].as_array().unwrap_or_else(|| panic!("{field} is no list in {document}"))
}
