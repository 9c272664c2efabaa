//! Counters lose nothing to threads and processes, on a core with LSE atomics or without.

use std::os::unix::process::ExitStatusExt;

use regraft_tests::claims;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;

use super::compile;

claims![no_count_is_lost: [Cpu::CortexA53, Cpu::Max], the_oldest_core_has_no_lse_atomics, lse_atomics_are_used_when_asked_for];

fn no_count_is_lost(scratch: &Folder, cpu: Cpu) {
    let kinds = [("gcc -O2", "count"), ("gcc -O2", "count --atomic-counters"), ("gcc -O2 -static", "count")];
    for (index, (compiler, tool)) in kinds.into_iter().enumerate() {
        let folder = scratch.child(&index.to_string());
        compile(&folder, compiler, "subjects/ending.c", &[]);
        let run = |program| cpu.emulator(&folder).args([program, "_exit"]).attempt();
        let expected = run("./program");
        assert_eq!(expected.status.code(), Some(4), "{expected}");
        folder.run(&format!("regraft {tool} program -o counted")).succeed();
        run("./counted").assert_same_as(&expected);
        assert_eq!(folder.report().entries("tick"), 4_000_000, "with `{compiler}` and `{tool}`");
    }
}

/// The control for every test on that core: a probe that used them could not pass.
fn the_oldest_core_has_no_lse_atomics(folder: &Folder) {
    compile(folder, "gcc -O2 -march=armv8.1-a", "subjects/atomic.c", &[]);
    assert_eq!(Cpu::Max.emulator(folder).arg("./program").text(), "1\n");
    let outcome = Cpu::CortexA53.emulator(folder).arg("./program").attempt();
    assert_eq!(outcome.status.signal(), Some(libc::SIGILL), "{outcome}");
}

fn lse_atomics_are_used_when_asked_for(folder: &Folder) {
    compile(folder, "gcc -O2", "subjects/ending.c", &[]);
    folder.run("regraft count --lse program -o counted").succeed();
    let run = |cpu: Cpu| cpu.emulator(folder).args(["./counted", "_exit"]).attempt().status;
    assert_eq!((run(Cpu::Max).code(), folder.report().entries("tick")), (Some(4), 4_000_000));
    assert_eq!(run(Cpu::CortexA53).signal(), Some(libc::SIGILL));
}
