//! Debian's own arm64 programs and libraries, as they are shipped.

use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::packages::{arm64, arm64_root};
use regraft_tests::process::Run;
use regraft_tests::{claims, workloads};

use super::{AARCH64, compile};

claims![
    program_behaves_the_same: ["python3.11", "rg", "busybox", "lua5.4", "zstd", "sqlite3"],
    library_behaves_the_same: [
        "libcrypto.so.3 in openssl", "libc.so.6 in mawk", "libsqlite3.so.0 in sqlite3",
    ],
    counts_match_qemu: ["bc", "sed"],
    a_process_may_be_rewritten_through_and_through: [Cpu::CortexA53, Cpu::Max],
];

const TOOLS: [&str; 2] = ["rewrite", "count"];

/// Rewrites `file` into a folder named after each tool. `run` gets the name of the folder to use.
fn assert_same_after(tools: &[&str], folder: &Folder, file: &str, run: impl Fn(&str) -> Run) {
    folder.child("original").copy(arm64(file), file);
    let expected = run("original").succeed();
    assert!(!expected.stdout.is_empty(), "the workload printed nothing: {expected}");
    for tool in tools {
        folder.child(tool);
        folder.run(&format!("regraft {tool} original/{file} -o {tool}/{file}")).succeed();
        run(tool).attempt().assert_same_as(&expected);
    }
    let report = folder.report();
    assert_eq!(report.component(file).architecture, "aarch64");
    assert!(report.executed_blocks() > 100, "only {} blocks were counted", report.executed_blocks());
}

fn check_program(tools: &[&str], folder: &Folder, program: &str) {
    let arguments = workloads::short(program, folder);
    assert_same_after(tools, folder, program, |version| {
        let run = AARCH64.run(folder, &format!("{version}/{program}"));
        run.args(&arguments).env("PYTHONHOME", arm64_root().join("usr"))
    });
}

fn program_behaves_the_same(folder: &Folder, program: &str) {
    check_program(&TOOLS, folder, program);
}

/// On this core, libraries choose their SVE and cryptographic code.
fn library_behaves_the_same(folder: &Folder, case: &str) {
    let (library, user) = case.split_once(" in ").unwrap();
    let arguments = workloads::short(user, folder);
    assert_same_after(&TOOLS, folder, library, |version| {
        let search = format!("LD_LIBRARY_PATH={}", folder.path(version).display());
        Cpu::Max.emulator(folder).args(["-E", &search]).arg(arm64(user)).args(&arguments)
    });
}

fn counts_match_qemu(folder: &Folder, program: &str) {
    check_program(&["count"], folder, program);
    let arguments = workloads::short(program, folder);
    let truth = &AARCH64.simulate(folder, &[format!("original/{program}")], &arguments)[0];
    let report = folder.report();
    truth.assert_exact(report.component(program));
    truth.assert_complete(report.component(program));
}

fn a_process_may_be_rewritten_through_and_through(folder: &Folder, cpu: Cpu) {
    let files = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];
    compile(folder, "g++ -O2 -mbranch-protection=standard", "portable/unwinding_passes_through_moved_code.cpp", &[]);
    let expected = cpu.emulator(folder).arg("./program").succeed();
    folder.child("all");
    folder.run("regraft count program -o all").args(files.map(arm64)).succeed();
    let rewritten = cpu.emulator(folder).args(["all/ld-linux-aarch64.so.1", "--library-path", "all", "all/program"]);
    rewritten.attempt().assert_same_as(&expected);
    let report = folder.report();
    assert_eq!(report.components.len(), files.len() + 1);
    assert_eq!(report.entries("innermost"), 1);
    assert!(report.entries("__cxa_throw") > 20);
}
