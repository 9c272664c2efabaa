//! Random programs behave as before, after random edits that keep their meaning.

mod edits;
mod source;

use std::ops::Range;

use fastrand::Rng;
use regraft::code::Operation;
use regraft::{Block, Code, Program};
use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::{claim, claims};

claims![
    the_end_of_a_block_that_leads_to_a_cold_part_can_be_edited,
    random_edits_keep_the_behaviour_of_random_programs: [
        "g++ -O2", "g++ -O0 -fno-pie -no-pie", "clang++-19 -O2 -s",
        "aarch64: g++ -O2", "aarch64: g++ -Os -fno-pie -no-pie -s", "aarch64: clang++-19 -O1",
    ],
];

/// How often each program is changed. Every second time, the input is the output of the time before.
const ROUNDS: usize = 4;

/// `REGRAFT_SEEDS=FIRST..END` chooses others.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("REGRAFT_SEEDS") else { return 0..2 };
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("REGRAFT_SEEDS is FIRST..END")
}

fn random_edits_keep_the_behaviour_of_random_programs(folder: &Folder, build: &str) {
    let (architecture, compiler) = match build.strip_prefix("aarch64: ") {
        Some(compiler) => (Architecture::AARCH64, compiler),
        None => (Architecture::X86_64, build),
    };
    for seed in seeds() {
        // Each build gets programs of its own.
        let mut random = Rng::with_seed(build.bytes().fold(seed, |sum, byte| sum.wrapping_mul(31) ^ u64::from(byte)));
        let failure = claim::failure_of(|| compare(folder, architecture, compiler, &mut random));
        assert!(failure.is_none(), "seed {seed}: {}", failure.unwrap_or_default());
    }
}

/// The part starts inside its procedure's frame, so going there is no tail call.
fn the_end_of_a_block_that_leads_to_a_cold_part_can_be_edited(folder: &Folder) {
    folder.write(
        "program.c",
        "int puts(); __attribute__((cold)) void rare(void) { puts(\"rare\"); }
        int main(int count) { if (count == 1) rare(), rare(); return puts(\"done\") < 0; }",
    );
    folder.run("gcc -O2 -w program.c -o program").succeed();
    let program = Program::open(folder.path("program")).unwrap();
    let (main, cold) = (program.procedure("main").unwrap(), program.procedure("main.cold").unwrap());
    let edge = main.blocks().flat_map(Block::edges).find(|edge| edge.to() == Some(cold.entry())).unwrap();
    let nothing = || Code::new().operation(Operation::Nothing);
    let between = edge.insert(nothing()).unwrap();
    between.replace(nothing().jump(cold)).unwrap();
    assert!(between.replace(Code::new().push(program.main_component().result_register()).jump(cold)).is_err());
    program.write(folder.path("written")).unwrap();
    folder.copy("written", "changed");
    folder.assert_same_behaviour("./program", "./changed");
}

fn compare(folder: &Folder, architecture: Architecture, compiler: &str, random: &mut Rng) {
    folder.write("program.cpp", source::generate(random));
    folder.run(&architecture.tool(compiler)).args(["-w", "program.cpp", "-o", "program"]).succeed();
    let original = architecture.run(folder, "program").succeed();
    assert_eq!(original.text().lines().count(), source::INPUTS, "{original}");

    for round in 0..ROUNDS {
        let (input, output) = if round % 2 == 0 { ("program", "once") } else { ("once", "twice") };
        let program = Program::open(folder.path(input)).unwrap();
        let journal = edits::apply(&program, random);
        folder.write(&format!("{output}.edits"), journal.join("\n"));
        assert!(input != "program" || journal.len() >= source::PROCEDURES, "only {} edits were made", journal.len());
        program.write(folder.path("written")).unwrap();
        folder.copy("written", output);
        architecture.run(folder, output).attempt().assert_same_as(&original);
    }
}
