//! Runs a trial where it can do no harm, and observes all that it does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use regraft_tests::folder::Folder;
use regraft_tests::process::{Outcome, Run};
use regraft_tests::sources::workspace;
use regraft_tests::workloads;

use crate::system::System;

/// What a command did.
pub struct Behaviour {
    pub outcome: Outcome,
    files: BTreeMap<String, Vec<u8>>,
    /// The names of the counter files that it made.
    counted: Vec<String>,
}

impl Behaviour {
    /// Runs `command` on `file`, with the files of `layer` in the place of the system's.
    pub fn observe(system: &System, layer: Option<&Path>, file: &Path, command: &str) -> Self {
        let temporary = tempfile::tempdir().expect("a scratch folder can be made");
        let scratch = Folder::at(temporary.path());
        let (work, counts) = (scratch.child("work"), scratch.child("counts"));
        for (name, content) in workloads::samples() {
            work.write(name, content);
            let written = fs::File::open(work.path(name));
            written.and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH)).expect("the file is ours");
        }
        Run::new(Path::new("chown"), scratch.root()).args(["-R", "65534:65534", "work", "counts"]).succeed();

        let outcome = Run::new(Path::new("env"), scratch.root())
            .args(["-i", "PATH=/usr/bin:/usr/sbin", "LC_ALL=C.UTF-8"])
            .arg(format!("file={}", system.kind.path_in_trial(file).display()))
            .arg(format!("p={}", system.kind.runner(file)))
            .arg(format!("loader={}", system.kind.loader()))
            .args(["unshare", "--mount", "--net", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc", "sh"])
            .arg(workspace().join("tests/sweep/sandbox.sh"))
            .args([scratch.root(), &system.root, layer.unwrap_or(Path::new(""))])
            .arg(command)
            .attempt();
        let files = work.files().into_iter().map(|name| (name.clone(), fs::read(work.path(&name)).unwrap_or_default()));
        Self { outcome, files: files.collect(), counted: counts.files() }
    }

    /// The first way in which it is not as `expected`.
    pub fn difference(&self, expected: &Self) -> Option<String> {
        self.outcome.difference(&expected.outcome).or_else(|| {
            let mut names = self.files.keys().chain(expected.files.keys());
            let name = names.find(|name| self.files.get(*name) != expected.files.get(*name))?;
            Some(format!("the file {name} differs"))
        })
    }

    /// The files of `system` whose new code ran, or whose namesake's did.
    pub fn components(&self, system: &System) -> Vec<PathBuf> {
        let plain = |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let names: Vec<_> = self.counted.iter().filter_map(|name| Some(plain(name.rsplit_once('-')?.0))).collect();
        let ran = |file: &&PathBuf| names.contains(&plain(&file.file_name().unwrap_or_default().to_string_lossy()));
        system.files.iter().filter(ran).cloned().collect()
    }
}
