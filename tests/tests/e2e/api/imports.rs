//! An added import is the one that was named, and a redirected one is redirected everywhere.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{BOTH, architecture, example};

claims![
    an_added_import_has_the_default_version: ["gcc -O2", "gcc -O2 -fno-pie -no-pie", "clang-19 -O2 -fuse-ld=lld", BOTH[1]],
    an_added_import_has_the_version_that_was_stated,
    an_added_import_passes_over_the_programs_own_export,
    an_import_that_would_bind_elsewhere_is_refused,
    a_process_runs_the_library_that_is_at_the_path_now,
    an_import_that_only_data_uses_is_redirected: BOTH,
    an_import_is_redirected_however_its_slot_is_read,
    an_import_whose_address_is_a_constant_is_redirected_in_a_file: [
        "gcc -O2",
        "gcc -O0 -fcf-protection -Wl,-z,ibtplt,-z,now",
        "gcc -O2 -fuse-ld=mold",
        "clang-19 -O2 -fuse-ld=lld",
        BOTH[1],
    ],
    an_import_of_the_large_model_is_refused: ["gcc -O0", "gcc -O2", "clang-19 -O2"],
    an_import_in_thread_local_data_is_redirected_only_in_a_file,
];

const RESOLVES: &str = "int puts(const char *);
    __attribute__((weak)) char *resolve(const char *path, char *to) { return \"stub\"; }
    int main(void) { char *path = resolve(\"/usr/../etc\", 0); puts(path ? path : \"none\"); }";

fn compile(folder: &Folder, compiler: &str, source: &str) {
    folder.run(&format!("{compiler} -fno-builtin -xc - -o program")).input(source).succeed();
}

fn resolve_with(folder: &Folder, import: &str) -> regraft_tests::process::Run {
    example(folder, &format!("scenarios --do to-import --of resolve --to {import} program -o changed"))
}

fn an_added_import_has_the_default_version(folder: &Folder, compiler: &str) {
    compile(folder, compiler, RESOLVES);
    resolve_with(folder, "libc.so.6:realpath").succeed();
    let listing = folder.run("readelf --wide --dyn-syms --version-info changed").succeed();
    assert!(listing.stderr.is_empty() && listing.text().contains("realpath@GLIBC_"), "{listing}");
    folder.run(&architecture(compiler).tool("strip changed")).succeed();
    assert_eq!(architecture(compiler).run(folder, "changed").text(), "/etc\n");
}

fn an_added_import_has_the_version_that_was_stated(folder: &Folder) {
    compile(folder, "gcc -O2", RESOLVES);
    resolve_with(folder, "libc.so.6:realpath@GLIBC_2.2.5").succeed();
    assert_eq!(folder.run("./changed").text(), "none\n");
    resolve_with(folder, "libc.so.6:realpath@GLIBC_9").attempt().assert_refused(1, &["does not export"]);
    resolve_with(folder, "libabsent.so.1:realpath").attempt().assert_refused(1, &["not found", "@VERSION"]);
}

fn with_own_realpath(folder: &Folder) {
    compile(
        folder,
        "gcc -O2 -rdynamic",
        &format!("{RESOLVES} char *realpath(const char *p, char *t) {{ return \"own\"; }}"),
    );
}

fn an_added_import_passes_over_the_programs_own_export(folder: &Folder) {
    with_own_realpath(folder);
    resolve_with(folder, "libc.so.6:realpath").succeed();
    assert_eq!(folder.run("./changed").text(), "/etc\n");
}

fn an_import_that_would_bind_elsewhere_is_refused(folder: &Folder) {
    with_own_realpath(folder);
    folder.run("gcc -shared -xc - -o libother.so").input("char *realpath() { return \"other\"; }").succeed();
    resolve_with(folder, "$ORIGIN/libother.so:realpath").attempt().assert_refused(1, &["the one in program"]);
}

fn a_process_runs_the_library_that_is_at_the_path_now(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/moved_code.c");
    let mut program = folder.run("./program").start();
    assert_eq!(program.ask(""), "1239");
    let library = folder.path("libwork.so");
    for answer in ["1", "2", "3"] {
        let source = format!("int better(int n) {{ return {answer}; }}");
        folder.run("gcc -shared -xc - -o libwork.so").input(source).succeed();
        let to = format!("{}:better", library.display());
        example(folder, &format!("scenarios --do to-import --of work --to {to} --keep -p {}", program.id())).succeed();
        assert_eq!(program.ask(""), answer);
        example(folder, &format!("scenarios detach -p {}", program.id())).succeed();
    }
}

fn an_import_that_only_data_uses_is_redirected(folder: &Folder, compiler: &str) {
    let source = "int toupper(int), putchar(int); int (*volatile table[])(int) = {toupper};
                  int main(void) { putchar(table[0]('a')); }";
    compile(folder, compiler, source);
    example(folder, "scenarios --do replace-import --of toupper program -o changed").succeed();
    assert_eq!(architecture(compiler).run(folder, "changed").text(), "B");
}

const LETTERS: &str = "int toupper(int), tolower(int), putchar(int);
    int main(void) { int (*volatile local)(int) = TAKEN; putchar(local('Q')), putchar(tolower('X')); }";

fn an_import_is_redirected_however_its_slot_is_read(folder: &Folder) {
    let taken = r#"({ void *it; asm("movq toupper@GOTPCREL(%%rip), %%xmm0; movq %%xmm0, %0" : "=r"(it)); it; })"#;
    compile(folder, "gcc -O2", &LETTERS.replace("TAKEN", taken));
    example(folder, "scenarios --do reimport --of toupper --to tolower program -o changed").succeed();
    assert_eq!(folder.run("./changed").text(), "qx");
}

/// The program's pointers stay equal, the replacement reaches the original, and a library's pointer is left alone.
fn an_import_whose_address_is_a_constant_is_redirected_in_a_file(folder: &Folder, compiler: &str) {
    let library = "int toupper(int); int (*theirs(void))(int) { return toupper; }";
    let machine = architecture(compiler);
    folder.run(&machine.tool("gcc -shared -fPIC -xc - -o libtheirs.so")).input(library).succeed();
    let source = r#"int toupper(int), printf(const char *, ...), (*theirs(void))(int), (*volatile kept)(int) = toupper;
        int main(void) {
            int (*volatile own)(int) = toupper;
            printf("%c%c%c%c%d", own('a'), kept('c'), toupper('e'), theirs()('x'), own == kept);
        }"#;
    compile(folder, &format!("{compiler} -fno-pie -no-pie -Wl,--no-as-needed ./libtheirs.so"), source);
    let replace = |line| example(folder, &format!("scenarios --do replace-import --of toupper {line}"));
    replace("program -o changed").succeed();
    assert_eq!(machine.run(folder, "changed").text(), "BDFX1");
    folder.run("regraft count changed -o counted").succeed();
    assert_eq!(machine.run(folder, "counted").text(), "BDFX1");
    if compiler != BOTH[1] {
        replace("-- ./program").attempt().assert_refused(125, &["toupper", "as the number"]);
    }
}

fn an_import_of_the_large_model_is_refused(folder: &Folder, compiler: &str) {
    compile(folder, &format!("{compiler} -mcmodel=large -fPIC"), &LETTERS.replace("TAKEN", "toupper"));
    for line in ["--of toupper --to tolower", "--of tolower --to toupper"] {
        let outcome = example(folder, &format!("scenarios --do reimport {line} program -o changed")).attempt();
        outcome.assert_refused(1, &["'main'", "large model"]);
    }
}

fn an_import_in_thread_local_data_is_redirected_only_in_a_file(folder: &Folder) {
    let source = LETTERS.replace("TAKEN", "own").replace("int main", "__thread int (*own)(int) = toupper; int main");
    compile(folder, "gcc -O0", &source);
    let reimport = |line| example(folder, &format!("scenarios --do reimport --of toupper --to tolower {line}"));
    reimport("-- ./program").attempt().assert_refused(125, &["thread-local"]);
    reimport("program -o changed").succeed();
    assert_eq!(folder.run("./changed").text(), "qx");
}
