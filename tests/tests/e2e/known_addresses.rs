//! Profilers, debuggers and tracers that know code by its address still work on an output.

use regraft_tests::architecture::Architecture;
use regraft_tests::claims;
use regraft_tests::folder::Folder;

claims![
    gprof_sees_every_call: ["gcc -O1 -pg", "gcc -O2 -pg -mfentry -no-pie", "gcc -O1 -pg -static"],
    line_breakpoints_do_no_harm: ["gcc -O0 -g", "gcc -O2 -g", "clang-19 -O1 -g -gz"],
    breakpoints_from_a_linked_debug_file_do_no_harm,
    lines_of_an_output_are_still_reported,
    usdt_probes_follow_their_code: ["gcc -O2", "gcc -O0 -no-pie"],
    signatures_name_the_instruction_that_signed,
    a_hash_of_all_the_code_keeps_its_value: ["gcc -O2", "gcc -O0 -no-pie -fno-pie", "clang-19 -O2 -fuse-ld=lld"],
];

const PROBED: &str = "subjects/probed.c";

fn gprof_sees_every_call(folder: &Folder, compiler: &str) {
    folder.compile(compiler, PROBED);
    let summary = folder.run("regraft count program -o counted").json();
    assert!(summary.procedure("probed").skipped.as_ref().is_some_and(|reason| reason.contains("gprof")));
    folder.run("./counted").succeed();
    let profile = folder.run("gprof --brief --flat-profile counted gmon.out").text();
    let calls = profile.lines().find(|line| line.ends_with(" probed")).and_then(|line| line.split_whitespace().nth(3));
    assert_eq!(calls, Some("3"), "{profile}");
}

/// What gdb prints for `commands`, and then while the program runs to its end.
fn debug(folder: &Folder, commands: impl IntoIterator<Item = String>) -> String {
    let commands = commands.into_iter().chain(["run".to_owned()]).chain(vec!["continue".to_owned(); 40]);
    let session = folder.run("gdb -nx -batch counted").args(commands.flat_map(|line| ["-ex".to_owned(), line]));
    let session = session.attempt().text();
    assert!(session.contains("the sum is 18") && session.contains("exited normally"), "{session}");
    session
}

fn break_on_every_line(folder: &Folder) {
    debug(folder, (6..=17).map(|line| format!("break probed.c:{line}")));
}

fn line_breakpoints_do_no_harm(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, PROBED);
    break_on_every_line(folder);
}

fn breakpoints_from_a_linked_debug_file_do_no_harm(folder: &Folder) {
    folder.compile("gcc -O0 -g -Wl,--build-id=none", PROBED);
    folder.run("objcopy --only-keep-debug program program.debug").succeed();
    folder.run("objcopy --strip-all --add-gnu-debuglink=program.debug program").succeed();
    folder.run("regraft count program -o counted").succeed();
    break_on_every_line(folder);
}

fn lines_of_an_output_are_still_reported(folder: &Folder) {
    folder.compile("gcc -O0 -g", PROBED);
    folder.run("regraft rewrite program -o moved").succeed();
    folder.run("regraft count moved -o counted").succeed();
    folder.run("./counted").succeed();
    let lines = folder.run("regraft report --format lcov").text();
    assert!(lines.contains("probed.c") && lines.contains("DA:15,4\n"), "{lines}");
}

fn usdt_probes_follow_their_code(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, PROBED);
    let session = debug(folder, ["break -probe-stap shop:order".to_owned()]);
    assert_eq!(session.matches("Breakpoint 1,").count(), 3, "{session}");
}

/// No emulator here checks such a signature, so the listing is read.
fn signatures_name_the_instruction_that_signed(folder: &Folder) {
    let compiler = Architecture::AARCH64.tool("clang-19 -O2 -fuse-ld=lld -mbranch-protection=pac-ret+pc");
    folder.compile_and_count(&compiler, "aarch64/return_addresses_may_be_signed_with_the_program_counter.c");
    let objdump = Architecture::AARCH64.tool("objdump --disassemble=depth --section=.regraft.text --no-show-raw-insn");
    let listing = folder.run(&objdump).arg("counted").text();
    let lines: Vec<Vec<&str>> = listing.lines().map(|line| line.split_whitespace().collect()).collect();
    let position = |name: &str| lines.iter().position(|words| words.get(1) == Some(&name)).expect(&listing);
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("#0x").trim_end_matches(':'), 16).unwrap();
    let (signer, check) = (position("paciasp"), position("autiasp"));
    assert_eq!([&lines[signer - 1][1..], &lines[check - 1][1..]], [["hint", "#0x27"]; 2], "{listing}");
    let last =
        |name: &str| lines[..check].iter().rfind(|words| words.get(1..3) == Some(&[name, "x16,"])).expect(&listing);
    assert_eq!(number(last("adrp")[3]) + number(last("add")[4]), number(lines[signer][0]), "{listing}");
}

fn a_hash_of_all_the_code_keeps_its_value(folder: &Folder, compiler: &str) {
    for bounds in ["__executable_start, etext", "start, end"] {
        let source = format!(
            r#"int printf(const char *, ...); extern char __executable_start[], etext[];
            char *start = __executable_start, *end = etext;
            __attribute__((noinline)) unsigned hash(char *from, char *to) {{
                unsigned sum = 0;
                for (from += 4096; from < to; from++) sum = sum * 33 + *from;
                return sum;
            }}
            int main(void) {{ printf("%x", hash({bounds})); }}"#
        );
        folder.run(&format!("{compiler} -xc - -o program")).input(source).succeed();
        folder.run("regraft rewrite program -o changed").succeed();
        folder.assert_same_behaviour("./program", "./changed");
    }
}
