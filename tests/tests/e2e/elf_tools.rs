//! The output suits debuggers, profilers, binutils and kernels.

use regraft_tests::architecture::Architecture;
use regraft_tests::claims;
use regraft_tests::folder::Folder;

claims![
    readelf_has_no_complaint: LAYOUTS,
    output_survives_gnu_strip_and_objcopy: LAYOUTS,
    // llvm-strip rejects GNU ld's static programs even before they are rewritten.
    output_survives_llvm_strip_and_objcopy: [
        "g++ -O1", "g++ -O1 -no-pie -rdynamic -s", "clang++-19 -O1 -fuse-ld=lld", "clang++-19 -O1 -fuse-ld=lld -static",
    ],
    segments_suit_old_kernels: LAYOUTS,
    segments_keep_the_page_size_of_the_input: [0x4000, 0x10000],
    gdb_shows_whole_stacks_with_names: ["g++ -O1", "g++ -O1 -g", "g++ -O1 -static"],
    gdb_stops_in_a_moved_procedure,
    perf_names_moved_code,
    output_has_a_build_id_of_its_own,
    a_note_that_code_refers_to_stays: Architecture::ALL,
    a_dynamic_section_that_code_refers_to_stays,
    added_imports_are_counted_in_the_older_hash_table,
];

const LAYOUTS: [&str; 5] = [
    "g++ -O1",
    "g++ -O1 -no-pie -rdynamic -s",
    "g++ -O1 -static",
    "g++ -O1 -static-pie",
    "clang++-19 -O1 -fuse-ld=lld",
];
const UNWINDING: &str = "portable/unwinding_passes_through_moved_code.cpp";

fn readelf_has_no_complaint(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, UNWINDING);
    for reader in ["readelf -aW --debug-dump=frames", "llvm-readelf-19 --all", "eu-readelf -a --debug-dump=frames"] {
        assert_eq!(folder.run(reader).arg("counted").succeed().stderr, "", "from {reader}");
    }
}

fn output_survives_gnu_strip_and_objcopy(folder: &Folder, compiler: &str) {
    let editors = [
        "strip counted -o",
        "strip --strip-debug counted -o",
        "objcopy counted",
        "objcopy --add-gnu-debuglink=program counted",
    ];
    assert_survives(folder, compiler, &editors);
}

fn output_survives_llvm_strip_and_objcopy(folder: &Folder, compiler: &str) {
    let editors = ["llvm-strip-19 counted -o", "llvm-objcopy-19 counted", "llvm-objcopy-19 --strip-sections counted"];
    assert_survives(folder, compiler, &editors);
}

/// Each of `editors` takes the name of its output last.
fn assert_survives(folder: &Folder, compiler: &str, editors: &[&str]) {
    folder.compile_and_count(compiler, UNWINDING);
    for (index, editor) in editors.iter().enumerate() {
        let edited = format!("./edited-{index}");
        assert_eq!(folder.run(editor).arg(&edited).succeed().stderr, "", "from {editor}");
        folder.assert_same_behaviour("./program", &edited);
    }
    assert_eq!(folder.report().entries("innermost"), editors.len() as u64);
}

fn segments_suit_old_kernels(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, UNWINDING);
    let elf = folder.elf("counted");
    let loads: Vec<_> = elf.loads().collect();
    assert!(loads.windows(2).all(|pair| pair[0].memory.end <= pair[1].memory.start), "{loads:x?}");
    for segment in &elf.segments {
        assert!(segment.flags & libc::PF_W == 0 || segment.flags & libc::PF_X == 0, "{segment:x?}");
    }
    // Before Linux 5.18, AT_PHDR was the first segment's base plus the table's offset in the file.
    let guessed = loads[0].memory.start - loads[0].file.start + elf.program_headers;
    let holder = loads.iter().find(|load| load.file.contains(&elf.program_headers)).expect("the table is loaded");
    assert_eq!(holder.memory.start + (elf.program_headers - holder.file.start), guessed);
    for declared in elf.segments.iter().filter(|segment| segment.kind == libc::PT_PHDR) {
        assert_eq!(declared.memory.start, guessed);
    }
}

fn segments_keep_the_page_size_of_the_input(folder: &Folder, page: u64) {
    folder.compile_and_count(&format!("gcc -O2 -Wl,-z,max-page-size={page}"), "subjects/ticks.c");
    let elf = folder.elf("counted");
    let loads: Vec<_> = elf.loads().collect();
    for load in &loads {
        assert!(load.alignment >= page && load.memory.start % page == load.file.start % page, "{load:x?}");
    }
    assert!(loads.windows(2).all(|pair| pair[0].memory.end.next_multiple_of(page) <= pair[1].memory.start));
}

/// The names in gdb's backtrace at the first call of `procedure`.
fn stack_at(folder: &Folder, procedure: &str) -> Vec<String> {
    let commands = ["set breakpoint pending on", &format!("break {procedure}"), "run", "backtrace"];
    let session = folder.run("gdb -nx -batch counted").args(commands.iter().flat_map(|line| ["-ex", line])).text();
    (session.lines().filter(|line| line.starts_with('#')))
        .filter_map(|frame| frame.split('(').next()?.split_whitespace().last().map(str::to_owned))
        .collect()
}

fn gdb_shows_whole_stacks_with_names(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, UNWINDING);
    let stack = stack_at(folder, "backtrace");
    let callers: Vec<_> = stack.iter().skip(1).take(4).collect();
    assert_eq!(callers, ["innermost", "middle", "outermost", "main"], "in {stack:?}");
}

/// Direct calls never pass the original entry, so a breakpoint there alone would not be hit.
fn gdb_stops_in_a_moved_procedure(folder: &Folder) {
    folder.compile_and_count("g++ -O1", UNWINDING);
    let stack = stack_at(folder, "middle");
    assert_eq!(stack.iter().take(3).collect::<Vec<_>>(), ["middle", "outermost", "main"], "in {stack:?}");
}

fn perf_names_moved_code(folder: &Folder) {
    folder.compile_and_count("gcc -O2", "subjects/spin.c");
    let perf = |line| folder.run(line).env("HOME", folder.root());
    perf("perf record --no-buildid-cache --no-bpf-event -e cpu-clock:u -F 500 --call-graph dwarf,1024")
        .args(["--output", "perf.data", "./counted"])
        .succeed();
    let samples = perf("perf script --input perf.data --fields ip,sym").text();
    let names: Vec<_> = samples.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert!(names.windows(3).any(|stack| stack == ["spin", "caller", "main"]), "{:?}", &names[..names.len().min(20)]);
}

/// Debuggers and profilers cache symbols by build id.
fn output_has_a_build_id_of_its_own(folder: &Folder) {
    folder.compile_and_count("gcc -O2 -Wl,--build-id", "subjects/ticks.c");
    folder.run("regraft rewrite program -o moved").succeed();
    let [original, counted, moved] = ["program", "counted", "moved"].map(|file| folder.elf(file).build_id.unwrap());
    assert!(original != counted && original != moved && counted != moved);
}

fn compile_own_headers(folder: &Folder, compiler: &str) {
    std::fs::write(folder.path("note.ld"), "build_id_note = ADDR(.note.gnu.build-id);").unwrap();
    folder
        .compiler(compiler, "subjects/own_headers.c", "program")
        .args(["-O2", "-Wl,--build-id=sha1", "note.ld"])
        .succeed();
}

fn a_note_that_code_refers_to_stays(folder: &Folder, architecture: Architecture) {
    for compiler in ["gcc", "gcc -no-pie"] {
        compile_own_headers(folder, &architecture.tool(compiler));
        folder.run("regraft count program -o counted").succeed();
        let printed = architecture.run(folder, "./counted").text();
        assert!(folder.run("readelf --notes counted").text().contains(&format!("Build ID: {printed}\n")), "{printed}");
    }
}

fn add_import(folder: &Folder) -> regraft::Result<()> {
    let program = regraft::Program::open(folder.path("program"))?;
    program.main_component().add_import("libm.so.6", "cbrt")?;
    program.write(folder.path("changed")).map(drop)
}

fn a_dynamic_section_that_code_refers_to_stays(folder: &Folder) {
    compile_own_headers(folder, "gcc -Wl,--spare-dynamic-tags=0");
    assert!(add_import(folder).unwrap_err().to_string().contains("_DYNAMIC"));
    compile_own_headers(folder, "gcc");
    add_import(folder).unwrap();
    folder.run("./changed").succeed();
}

fn added_imports_are_counted_in_the_older_hash_table(folder: &Folder) {
    folder.compile("gcc -O2 -Wl,--hash-style=sysv", "subjects/ticks.c");
    add_import(folder).unwrap();
    let listing = folder.run("llvm-readelf-19 --dyn-syms --hash-table changed").succeed();
    assert!(listing.stderr.is_empty() && listing.text().contains("cbrt"), "{listing}");
    folder.assert_same_behaviour("./program", "./changed");
}
