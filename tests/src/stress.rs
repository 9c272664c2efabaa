//! Runs `programs/stress/`, which attaches to a busy server and copies it, and kills regraft at random.

use std::time::Duration;

use crate::architecture::Architecture;
use crate::folder::Folder;
use crate::process::Run;
use crate::{product, virtual_machine};

/// The program notices hangs by itself.
const LONGEST: Duration = Duration::from_secs(6 * 3600);

/// The programs under stress: one with threads, and one that forks and reloads in a container.
pub const SERVERS: [&str; 2] = ["server", "forking_server"];

/// How much stress.
#[derive(Clone, Copy)]
pub struct Rounds {
    /// Of the tools that patch.
    pub attachments: u32,
    /// Of running and held copies.
    pub reflections: u32,
    /// It chooses the kills.
    pub seed: u32,
}

/// The command, which prints one line of totals if all is well.
pub fn command(architecture: Architecture, folder: &Folder, server: &str, rounds: Rounds) -> Run {
    for program in [server, "stress"] {
        folder.compiler(&architecture.tool("gcc -O2"), &format!("stress/{program}.c"), program).succeed();
    }
    let (run, laziness) = match architecture {
        Architecture::X86_64 => (folder.run("./stress").arg(product::binary()), 0),
        Architecture::Aarch64(cpu) => {
            folder.copy(product::aarch64_binary(), "regraft");
            (virtual_machine::boot(cpu, folder, LONGEST).args(["--copy", ".", "stress", "regraft"]), 16)
        }
    };
    run.arg(server)
        .args([rounds.attachments, rounds.reflections, rounds.seed, laziness].map(|number| number.to_string()))
}
