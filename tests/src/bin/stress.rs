//! A thousand attachments and a hundred reflections of a busy server, with regraft killed at random.
//!
//! `cargo run --release -p regraft-tests --bin stress [ARCHITECTURE [SEED]]` needs root. `docs/sweep.md` has the rest.

use std::env;
use std::process::ExitCode;

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::stress::{self, Rounds};

fn main() -> ExitCode {
    let (name, seed) = (env::args().nth(1), env::args().nth(2).map_or(Ok(1), |seed| seed.parse()));
    let is_chosen = |architecture: &Architecture| name.as_ref().is_none_or(|name| name == architecture.name());
    let architectures: Vec<_> = Architecture::ALL.into_iter().filter(is_chosen).collect();
    let (Ok(seed), false) = (seed, architectures.is_empty()) else {
        eprintln!("usage: stress [x86_64|aarch64 [SEED]]");
        return ExitCode::from(2);
    };
    let runs = architectures.into_iter().flat_map(|architecture| stress::SERVERS.map(|server| (architecture, server)));
    // The emulated machine has no overlayfs.
    for (architecture, server) in
        runs.filter(|&run| matches!(run.0, Architecture::X86_64) || run.1 == stress::SERVERS[0])
    {
        println!("{architecture}, {server}, seed {seed}");
        let scratch = tempfile::tempdir().expect("a scratch folder can be made");
        let rounds = Rounds { attachments: 1000, reflections: 100, seed };
        let mut command = stress::command(architecture, &Folder::at(scratch.path()), server, rounds).into_command();
        if !command.status().is_ok_and(|status| status.success()) {
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
