//! Outputs on a real arm64 kernel, which loads them, and enforces BTI and pointer authentication.

use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, virtual_machine};

use super::compile;

claims![protected_programs_work_and_offenders_die, programs_work_on_an_old_core, scalable_vectors_survive_every_tool];

const GUARDED: &str = "gcc -O2 -mbranch-protection=standard -nostartfiles -Wl,-z,force-bti";
const LANDING_PADS: &str = "aarch64/landing_pads_stay_at_indirect_targets.S";
const UNWINDING: &str = "portable/unwinding_passes_through_moved_code.cpp";
const VERSIONS: [(&str, &str); 3] = [("moved", "rewrite"), ("counted", "count"), ("atomic", "count --atomic-counters")];

struct Case {
    compiler: &'static str,
    source: &'static str,
    parts: &'static [&'static str],
    argument: &'static str,
    status: i32,
    /// A procedure, and how often one run enters it.
    entered: (&'static str, u64),
}

impl Case {
    const fn new(compiler: &'static str, source: &'static str, entered: (&'static str, u64)) -> Self {
        Self { compiler, source, parts: &[], argument: "", status: 0, entered }
    }
}

/// The offenders are the control: without them, this would pass on a machine that checks nothing.
fn protected_programs_work_and_offenders_die(folder: &Folder) {
    let offence = |argument, signal| Case {
        parts: &["guarded_start.S"],
        argument,
        status: 128 + signal,
        ..Case::new(GUARDED, "subjects/guarded.c", ("main", 1))
    };
    let landing_pads = |parts| Case { parts, ..Case::new(GUARDED, LANDING_PADS, ("signs_with_b", 20)) };
    let cases = [
        offence("call", libc::SIGILL),
        offence("forge", libc::SIGSEGV),
        landing_pads(&["exercise.c", "guarded_start.S"]),
        landing_pads(&["exercise.c", "guarded_start.S", "large_bss.c"]),
        Case {
            parts: &["guarded_start.S"],
            ..Case::new(GUARDED, "portable/control_flow_is_counted_exactly.c", ("threaded", 300))
        },
        Case::new("g++ -O2 -mbranch-protection=standard", UNWINDING, ("innermost", 1)),
        Case::new("g++ -O2 -mbranch-protection=pac-ret+leaf+b-key", UNWINDING, ("innermost", 1)),
    ];
    check(folder, Cpu::Max, &cases);
}

fn programs_work_on_an_old_core(folder: &Folder) {
    let busy = |compiler| Case {
        argument: "_exit",
        status: 4,
        ..Case::new(compiler, "subjects/ending.c", ("tick", 4_000_000))
    };
    let cases = [
        busy("gcc -O2"),
        Case::new("gcc -O2 -static-pie", "portable/program_headers_describe_the_loaded_file.c", ("examine", 1)),
        Case::new("gcc -O2", "portable/a_sandboxed_program_is_still_counted.c", ("tick", 1000)),
        Case::new("gcc -O2", "subjects/restartable.c", ("tick", 1)),
    ];
    check(folder, Cpu::CortexA53, &cases);
}

/// Any system call zeroes the predicates, and all but 128 bits of each vector.
fn scalable_vectors_survive_every_tool(folder: &Folder) {
    compile(folder, "gcc -O2 -march=armv8.2-a+sve", "subjects/scalable_arguments.c", &[]);
    let mut commands = vec!["./program".to_owned()];
    for tool in ["count", "trace"] {
        folder.run(&format!("regraft {tool} --only twice program -o {tool}")).succeed();
        commands.push(format!("env REGRAFT_DATA={tool}.data ./{tool}"));
    }
    let endings = virtual_machine::run(Cpu::Max, folder, &commands);
    assert!(endings[0].status == 0 && endings.iter().all(|ending| *ending == endings[0]), "{endings:?}");
    for tool in ["count", "trace"] {
        assert_eq!(folder.run(&format!("regraft report {tool}.data")).json().entries("twice"), 10_000);
    }
}

/// Runs every version of every case in one boot. Each case has a folder, named by its index.
fn check(scratch: &Folder, cpu: Cpu, cases: &[Case]) {
    let mut commands = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let folder = scratch.child(&index.to_string());
        compile(&folder, case.compiler, case.source, case.parts);
        commands.push(format!("{index}/program {}", case.argument));
        for (file, tool) in VERSIONS {
            folder.run(&format!("regraft {tool} program -o {file}")).succeed();
            commands.push(format!("env REGRAFT_DATA={index}/{file}.data {index}/{file} {}", case.argument));
        }
    }
    let endings = virtual_machine::run(cpu, scratch, &commands);
    for (index, (case, endings)) in cases.iter().zip(endings.chunks(1 + VERSIONS.len())).enumerate() {
        let (original, (procedure, times)) = (&endings[0], case.entered);
        assert_eq!(original.status, case.status, "{index}/program, from {}: {original:?}", case.source);
        assert!(original.status < 128 || original.output == "started\n", "{index}/program died early: {original:?}");
        for ((file, tool), ending) in VERSIONS.iter().zip(&endings[1..]) {
            assert_eq!(ending, original, "{index}/{file}, from {}", case.source);
            if tool.starts_with("count") {
                let report = scratch.run(&format!("regraft report {index}/{file}.data")).json();
                assert_eq!(report.entries(procedure), times, "{procedure} in {index}/{file}");
            }
        }
    }
}
