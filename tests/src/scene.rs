//! Processes that are stuck on purpose, as `programs/parts/stage.h` sets them up.
//!
//! They share no descriptor with the tests, so a command that follows couplings stays among them.

use serde_json::Value;

use crate::folder::Folder;
use crate::process::Run;

/// The threads of a scene, by their roles.
pub struct Cast(Vec<(String, u64)>);

impl Cast {
    /// Reads what the scene's program printed.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let member =
            |line: &str| line.split_once(' ').and_then(|(role, tid)| Some((role.to_owned(), tid.parse().ok()?)));
        Self(text.lines().map(|line| member(line).unwrap_or_else(|| panic!("{line:?} names no role"))).collect())
    }

    /// The id of the first thread that has a role.
    #[track_caller]
    pub fn id(&self, role: &str) -> u64 {
        self.0.iter().find(|(other, _)| other == role).unwrap_or_else(|| panic!("nobody plays {role}")).1
    }

    /// The ids for roles with spaces between them.
    #[track_caller]
    pub fn ids(&self, roles: &str) -> Vec<u64> {
        roles.split(' ').map(|role| self.id(role)).collect()
    }

    /// The id of the first process, and of the session.
    pub fn pid(&self) -> u64 {
        self.0.iter().find(|(role, _)| role.ends_with("main")).expect("a scene has a main role").1
    }

    /// A role's entry among the threads of a report.
    #[track_caller]
    pub fn thread<'a>(&self, report: &'a Value, role: &str) -> &'a Value {
        let mut threads = report["threads"].as_array().into_iter().flatten();
        threads
            .find(|thread| thread["tid"] == self.id(role))
            .unwrap_or_else(|| panic!("{role} is missing from {report}"))
    }
}

/// A scene in play. Dropping it kills all its processes.
pub struct Scene<'a> {
    folder: &'a Folder,
    /// Who is in it.
    pub cast: Cast,
}

impl<'a> Scene<'a> {
    /// Compiles `subjects/stuck_threads.c` to `program`, and plays one of its scenes.
    #[track_caller]
    pub fn of_threads(folder: &'a Folder, name: &str) -> Self {
        folder.compile("gcc -O2 -g", "subjects/stuck_threads.c");
        Self::play(folder, &format!("./program {name}"))
    }

    /// Likewise for `subjects/stuck_processes.c`.
    #[track_caller]
    pub fn of_processes(folder: &'a Folder, name: &str) -> Self {
        folder.compile("gcc -O2 -g", "subjects/stuck_processes.c");
        Self::play(folder, &format!("./program {name}"))
    }

    /// Runs a command that sets up a scene.
    #[track_caller]
    pub fn play(folder: &'a Folder, command: &str) -> Self {
        Self { folder, cast: Cast::parse(&folder.run(command).text()) }
    }

    /// A regraft command on the first process.
    #[track_caller]
    pub fn regraft(&self, arguments: &str) -> Run {
        self.folder.run(&format!("regraft {arguments} -p {}", self.cast.pid()))
    }

    /// Sends a signal to all its processes, and says whether there were any.
    pub fn signal(&self, signal: i32) -> bool {
        // SAFETY: `kill` takes no pointers, and the group is the one that the scene made.
        unsafe { libc::kill(-(self.cast.pid() as i32), signal) == 0 }
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
    }
}
