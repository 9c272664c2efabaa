//! A name finds what runs under it, or fails with the candidates.

use regraft::{ErrorKind, Program};
use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::example;

claims![
    a_name_finds_the_procedure_that_runs,
    a_name_of_several_procedures_lists_them,
    a_name_with_a_specialised_copy_lists_both: ["", "-rdynamic"],
    an_exact_name_wins_over_a_glob,
    an_ifunc_of_a_static_program_that_has_not_started_is_not_guessed,
    a_cold_part_is_probed_at_its_entry,
    a_name_follows_the_order_of_the_loader,
    a_library_has_the_name_that_ldd_shows,
    a_component_that_cannot_appear_fails_before_the_launch,
    the_main_program_is_found_in_a_process: ["/lib64/ld-linux-x86-64.so.2 ./program", "./program code", "./program all"],
    the_main_program_is_found_when_its_loader_is_launched,
];

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

fn compile(folder: &Folder, flags: &str) {
    folder.compiler("g++ -O2 -DSECOND -c", "subjects/namesakes.cpp", "second.o").succeed();
    folder.compile(&format!("g++ -O2 -fno-builtin {flags} second.o"), "subjects/namesakes.cpp");
}

fn calls(folder: &Folder, name: &str) -> u64 {
    let report = example(folder, &format!("scenarios --do count --of {name} -- ./program")).text();
    report.lines().find_map(|line| line.rsplit_once(" x")?.1.parse().ok()).unwrap_or(0)
}

fn a_name_finds_the_procedure_that_runs(folder: &Folder) {
    compile(folder, "");
    for name in ["overloaded(char*)", "memcpy", "strlen", "pthread_cond_signal", "getuid", "memcpy@GLIBC_2.14"] {
        let calls = calls(folder, name);
        assert!((1000..1020).contains(&calls), "{name}: {calls}");
    }
    assert_eq!(calls(folder, "pthread_cond_signal@GLIBC_2.2.5"), 0);
}

fn a_name_of_several_procedures_lists_them(folder: &Folder) {
    compile(folder, "");
    let program = Program::open(folder.path("program")).unwrap();
    let library = Program::open("/lib/x86_64-linux-gnu/libc.so.6").unwrap();
    for (program, name) in [(&program, "twin"), (&program, "overloaded"), (&library, "strlen")] {
        let error = program.procedure(name).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Ambiguous, "{error}");
        let text = error.to_string();
        let mut listed =
            Vec::from_iter(text.split('\'').filter(|it| it.contains("@0x")).map(|it| program.procedure(it).unwrap()));
        listed.dedup();
        assert!(listed.len() >= 2 && listed.iter().all(|it| program.procedures_matching(name).contains(it)), "{text}");
    }
    assert_eq!(library.main_component().export("strlen").unwrap().procedure(), None);
    assert_eq!(program.procedure("alone(char*)").unwrap_err().kind(), ErrorKind::NotFound);
}

fn a_name_with_a_specialised_copy_lists_both(folder: &Folder, flags: &str) {
    let source = "int putchar(int); __attribute__((noinline)) void part(int a, int b) { while (b--) putchar(a); }
                  int main(void) { for (int a = 0; a < 100; a++) part(a, 3); }";
    folder.run(&format!("gcc -O3 {flags} -xc - -o program")).input(source).succeed();
    let program = Program::open(folder.path("program")).unwrap();
    let error = program.procedure("part").unwrap_err();
    assert!(error.kind() == ErrorKind::Ambiguous && error.to_string().contains("'part.constprop."), "{error}");
    let original = format!("part@{:#x}", folder.elf("program").address_of("part"));
    assert_eq!(program.procedure(&original).unwrap().name(), "part");
}

fn an_exact_name_wins_over_a_glob(folder: &Folder) {
    compile(folder, "");
    let listing = |pattern| folder.run("regraft inspect program --only").arg(pattern).text();
    assert!(!listing("overloaded(char*)").contains("overloaded(char)"));
    assert!(listing("overloaded(cha*)").contains("overloaded(char)"));
}

fn an_ifunc_of_a_static_program_that_has_not_started_is_not_guessed(folder: &Folder) {
    compile(folder, "-static");
    example(folder, "scenarios --do count --of strlen -- ./program")
        .attempt()
        .assert_refused(125, &["ifunc", "__strlen_sse2"]);
}

fn a_cold_part_is_probed_at_its_entry(folder: &Folder) {
    compile(folder, "");
    example(folder, "scenarios --do count --of split.cold program -o changed").succeed();
    folder.run("./changed").succeed();
    assert!(example(folder, "scenarios report").text().starts_with("split.cold x250\n"));
}

/// The second library is small, so it lands in a hole above the first.
fn a_name_follows_the_order_of_the_loader(folder: &Folder) {
    let source = "char room[ROOM]; int both(int n) { return n * 1234 + room[n]; }";
    for (name, room) in [("first", 1 << 26), ("second", 8)] {
        folder.run(&format!("gcc -O2 -shared -fPIC -DROOM={room} -xc - -o lib{name}.so")).input(source).succeed();
    }
    let main = "int both(int); int main(void) { return both(0) + both(0); }";
    folder.run("gcc -xc - -xnone -Wl,--no-as-needed ./libfirst.so ./libsecond.so -o program").input(main).succeed();
    assert_eq!(calls(folder, "both"), 2);
}

fn a_library_has_the_name_that_ldd_shows(folder: &Folder) {
    let source = "int inside(int n) { return n * 1234; }";
    folder.run("gcc -O2 -shared -fPIC -Wl,-soname,libown.so.1 -xc - -o libown-1.2.so").input(source).succeed();
    std::os::unix::fs::symlink("../libown-1.2.so", folder.child("links").path("libown.so.1")).unwrap();
    let main = "int inside(int); int main(void) { return inside(0) + inside(0); }";
    folder.run("gcc -xc - -xnone libown-1.2.so -Wl,-rpath,$ORIGIN/links -o program").input(main).succeed();
    folder.run("regraft count --component libown.so.1 -- ./program").succeed();
    assert!(folder.run("regraft report regraft.data --component libown.so.1").text().contains("inside"));
}

fn a_component_that_cannot_appear_fails_before_the_launch(folder: &Folder) {
    for flags in ["", "-static"] {
        folder.compile(&format!("gcc -O2 {flags}"), "subjects/moved_code.c");
        let outcome = folder.run("regraft count --component program --component libtypo.so -- ./program").input("\n");
        outcome.attempt().assert_refused(125, &["'libtypo.so' matches no component"]);
    }
}

#[track_caller]
fn assert_work_was_counted(folder: &Folder) {
    let report = folder.run("regraft report regraft.data --component program --only work").text();
    assert!(
        report.lines().any(|line| line.contains("work") && line.split_whitespace().any(|word| word == "2")),
        "{report}"
    );
}

fn the_main_program_is_found_in_a_process(folder: &Folder, command: &str) {
    folder.compile("gcc -O2", "subjects/moved_code.c");
    let mut program = folder.run(command).start();
    assert_eq!(program.ask(""), "1239");
    folder.run(&format!("regraft count --keep -p {}", program.id())).succeed();
    assert_eq!([program.ask(""), program.ask("")], ["1239"; 2]);
    folder.run(&format!("regraft detach -p {}", program.id())).succeed();
    assert_eq!(program.ask(""), "1239");
    assert_work_was_counted(folder);
}

fn the_main_program_is_found_when_its_loader_is_launched(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/moved_code.c");
    assert_eq!(folder.run(&format!("regraft count -- {LOADER} ./program")).input("\n\n").text(), "1239\n1239\n");
    assert_work_was_counted(folder);
}
