//! Runs AArch64 programs on a real kernel, with `scripts/arm64-vm`.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use crate::emulator::Cpu;
use crate::folder::Folder;
use crate::packages::{arm64, installed};
use crate::process::Run;
use crate::sources::workspace;

/// How a command ended in the machine.
#[derive(Debug, PartialEq)]
pub struct Ending {
    /// As a shell gives it: 128 and the number for a signal.
    pub status: i32,
    /// Both output streams.
    pub output: String,
}

/// The script that starts a machine for at most `limit`, ready for its options and a program.
#[track_caller]
pub fn boot(cpu: Cpu, folder: &Folder, limit: Duration) -> Run {
    installed("qemu-system-aarch64");
    Run::new(&workspace().join("scripts/arm64-vm"), folder.root())
        .env("VM_CPU", cpu.option())
        .env("VM_TIMEOUT", limit.as_secs().to_string())
}

/// Boots once, and runs each of the shell's `commands` in a copy of `folder`. The files that they
/// write come back to it.
#[track_caller]
pub fn run(cpu: Cpu, folder: &Folder, commands: &[String]) -> Vec<Ending> {
    run_with(&[], cpu, folder, commands)
}

/// Like [`run`], with `programs` on the machine's `PATH`.
#[track_caller]
pub fn run_with(programs: &[&Path], cpu: Cpu, folder: &Folder, commands: &[String]) -> Vec<Ending> {
    let mut script = String::new();
    for (index, command) in commands.iter().enumerate() {
        let _ = writeln!(script, "(exec {command} >output-{index} 2>&1); echo $? >status-{index}");
    }
    script.push_str("tar -c .");
    let results = boot(cpu, folder, Duration::from_secs(580))
        .args(programs.iter().flat_map(|program| [Path::new("--install"), program]))
        .args(["--copy", "."])
        .arg(arm64("busybox"))
        .args(["sh", "-c", &script])
        .succeed();
    folder.run("tar -x --touch --no-same-owner --no-overwrite-dir").input(results.stdout).succeed();
    let text = |name: String| String::from_utf8_lossy(&folder.read(&name)).into_owned();
    (0..commands.len())
        .map(|index| Ending {
            status: text(format!("status-{index}")).trim().parse().expect("a status is a number"),
            output: text(format!("output-{index}")),
        })
        .collect()
}
