//! Where names come from, and that they stay mere text.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;

claims![
    an_unnamed_procedure_is_named_by_its_address,
    exported_names_survive_stripping,
    a_debug_file_is_found_by_build_id,
    a_debug_file_is_found_by_its_link: ["program.debug", ".debug/program.debug"],
    the_debug_file_of_another_build_is_not_used,
    cpp_names_are_demangled,
    rust_names_are_demangled: ["rustc -O", "rustc -O -Csymbol-mangling-version=v0"],
    odd_names_stay_text,
    a_name_cannot_start_a_line_in_any_format,
    names_and_paths_need_not_be_utf8,
];

const TICKS: &str = "subjects/ticks.c";

/// Builds a stripped `program` and its `debug_file`, and returns the address of `tick`.
fn build_with_debug_file(folder: &Folder, compiler: &str, debug_file: &str) -> u64 {
    folder.compile(compiler, TICKS);
    let tick = folder.elf("program").address_of("tick");
    folder.run("objcopy --only-keep-debug program").arg(debug_file).succeed();
    folder.run("strip program").succeed();
    tick
}

fn name_at(folder: &Folder, command: &str, address: u64) -> String {
    let document = folder.run(command).json();
    document.components[0].procedure_at(address).expect("a procedure starts there").name.clone()
}

fn an_unnamed_procedure_is_named_by_its_address(folder: &Folder) {
    let tick = build_with_debug_file(folder, "gcc -O2", "unused");
    assert_eq!(name_at(folder, "regraft inspect program", tick), format!("sub_{tick:x}"));
}

fn exported_names_survive_stripping(folder: &Folder) {
    let tick = build_with_debug_file(folder, "gcc -O2 -rdynamic", "unused");
    assert_eq!(name_at(folder, "regraft inspect program", tick), "tick");
    folder.run("llvm-objcopy-19 --strip-sections program").succeed();
    assert_eq!(name_at(folder, "regraft inspect program", tick), "tick");
}

fn a_debug_file_is_found_by_build_id(folder: &Folder) {
    folder.child("symbols/.build-id/01");
    let debug_file = "symbols/.build-id/01/23456789abcdef.debug";
    let tick = build_with_debug_file(folder, "gcc -O2 -g -Wl,--build-id=0x0123456789abcdef", debug_file);
    assert_eq!(name_at(folder, "regraft inspect program --debug-dir symbols", tick), "tick");
    folder.run("regraft count program --debug-dir symbols --only tick -o counted").succeed();
    folder.remove(debug_file);
    folder.run("./counted").succeed();
    assert_eq!(folder.report().entries("tick"), 100);
}

fn a_debug_file_is_found_by_its_link(scratch: &Folder, debug_file: &str) {
    let folder = scratch.child("bin");
    folder.child(".debug");
    let tick = build_with_debug_file(&folder, "gcc -O2 -g -Wl,--build-id=none", debug_file);
    folder.run(&format!("objcopy --add-gnu-debuglink={debug_file} program")).succeed();
    assert_eq!(name_at(scratch, "regraft inspect bin/program", tick), "tick");
}

/// Its symbols would put entries in the middle of instructions.
fn the_debug_file_of_another_build_is_not_used(folder: &Folder) {
    build_with_debug_file(folder, "gcc -O2 -g", "program.debug");
    folder.run("objcopy --add-gnu-debuglink=program.debug program").succeed();
    build_with_debug_file(&folder.child("other"), "gcc -O0 -g", "../program.debug");
    assert!(!folder.run("regraft inspect program").json().names().contains(&"tick"));
}

fn cpp_names_are_demangled(folder: &Folder) {
    folder.compile("g++ -O2", "subjects/names.cpp");
    folder.run("regraft count program --only *geometry::* -o counted").succeed();
    folder.run("./counted").succeed();
    let report = folder.report();
    assert_eq!(report.names().len(), 2);
    for wanted in ["geometry::Square::area", "geometry::twice<long>"] {
        assert!(report.names().iter().any(|name| name.contains(wanted)), "{:?}", report.names());
    }
}

fn rust_names_are_demangled(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/names.rs");
    assert_eq!(folder.run("regraft inspect program --only *geometry*").json().names(), ["program::geometry::area"]);
}

fn odd_names_stay_text(folder: &Folder) {
    const ODD: &str = "</text><script>\"&\\\x1b[31m {|} ü\\";
    const FILE: &str = "my \x1b[31m program, \"ü\"";
    folder.compile("gcc -O2", TICKS);
    folder.run("objcopy program").args([FILE, "--redefine-sym", &format!("tick={ODD}")]).succeed();
    let summary = folder.run("regraft count -o counted").arg(FILE).succeed().stderr;
    folder.run("./counted").succeed();
    assert_eq!(folder.report().entries(ODD), 100);
    let (report, listing) = (folder.run("regraft report regraft.data"), folder.run("regraft inspect").arg(FILE));
    for text in [report.text(), listing.text()] {
        assert!(text.contains("<script>") && !text.contains('\x1b'), "{text}");
    }
    assert!(!summary.contains('\x1b'));
    let graph = folder.run("regraft inspect --only *script* --format dot").arg(FILE).text();
    let picture = folder.run("dot -Tsvg").input(graph).text();
    assert!(picture.contains("&lt;script&gt;") && !picture.contains("<script>"), "{picture}");
}

/// The procedure, its source file and its program all have the name.
fn a_name_cannot_start_a_line_in_any_format(folder: &Folder) {
    const ODD: &str = "odd\nforged\rforged\u{2028}forged\x1b]0;\x07\u{9b},;";
    folder.write(&format!("{ODD}.c"), "void tick(void) {} int main(void) { tick(); }");
    folder.run("gcc -g -o program").arg(format!("{ODD}.c")).succeed();
    folder.run("objcopy program").args([ODD, "--redefine-sym", &format!("tick={ODD}")]).succeed();
    let check = |run: Run| {
        let outcome = run.attempt();
        // After this heading, drcov's records are binary.
        let text = outcome.text().split("BB Table").next().unwrap().to_owned() + &outcome.stderr;
        let is_raw = |letter: char| (letter.is_control() && letter != '\n') || letter == '\u{2028}';
        assert!(text.contains("forged") && !text.contains("\nforged") && !text.contains(is_raw), "{outcome}");
    };
    for tool in ["count", "cover", "trace"] {
        check(folder.run(&format!("regraft {tool} --format json")).args([ODD, "-o", &format!("{ODD}.out")]));
        folder.run("env").arg(format!("./{ODD}.out")).succeed();
    }
    for format in ["text", "json", "lcov", "drcov", "callgrind", "chrome", "folded", "flamegraph"] {
        check(folder.run(&format!("regraft report regraft.data --blocks --format {format}")));
    }
    for options in ["--data regraft.data", "--format json", "--format dot --data regraft.data", "--only odd"] {
        check(folder.run(&format!("regraft inspect {options}")).arg(ODD));
    }
    check(folder.run("regraft count -o out").arg(format!("{ODD}.c")));
    check(folder.run("regraft optimize program -o out"));
}

fn names_and_paths_need_not_be_utf8(folder: &Folder) {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let [file, renaming, data] = [&b"pro\xffgram"[..], b"tick=ti\xffck", b"da\xffta"].map(OsStr::from_bytes);
    folder.compile("gcc -O2", TICKS);
    folder.run("objcopy program").arg(file).arg("--redefine-sym").arg(renaming).succeed();
    folder.run("regraft count -o counted").arg(file).arg("--data").arg(data).succeed();
    folder.run("./counted").succeed();
    let report = folder.run("regraft report").arg(data).json();
    assert_eq!(report.procedures().find(|procedure| procedure.name.starts_with("ti")).unwrap().count, Some(100));
}
