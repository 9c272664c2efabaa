//! Changing running processes, here and through a server.

mod aarch64;
mod attaching;
mod endings;
mod families;
mod harm;
mod launching;
mod library;
mod refusals;
mod reloads;
mod remote;
mod stops;

use std::fmt;

use libtest_mimic::Trial;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::product;

pub(crate) fn claims() -> Vec<Trial> {
    let topics = [
        aarch64::claims(),
        endings::claims(),
        families::claims(),
        harm::claims(),
        attaching::claims(),
        launching::claims(),
        library::claims(),
        refusals::claims(),
        reloads::claims(),
        remote::claims(),
        stops::claims(),
    ];
    topics.into_iter().flatten().collect()
}

/// Where the agent runs.
#[derive(Clone, Copy, PartialEq)]
enum Agent {
    Local,
    Served,
}

const AGENTS: [Agent; 2] = [Agent::Local, Agent::Served];
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

impl Agent {
    /// A regraft command. `line` is the subcommand and its flags.
    fn regraft(self, folder: &Folder, line: &str) -> Run {
        let (subcommand, flags) = line.split_once(' ').unwrap_or((line, ""));
        let run = folder.run(&format!("regraft {subcommand}"));
        let run = if self == Self::Served {
            run.args(["--via", "env", "--remote-command"]).arg(product::binary())
        } else {
            run
        };
        run.args(flags.split_whitespace())
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Local { "local" } else { "served" })
    }
}

/// A regraft command of an ordinary user, who may write to the folder.
fn regraft_as_nobody(folder: &Folder, line: &str) -> Run {
    folder.set_mode("", 0o777);
    if !folder.path("own-regraft").exists() {
        folder.run("strip -o own-regraft").arg(product::binary()).succeed();
    }
    folder.run(&format!("{AS_NOBODY} ./own-regraft {line}"))
}
