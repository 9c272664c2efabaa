//! Edits keep what the code around them counts on: arguments, results, registers and the red zone.

use regraft::{Code, Program};
use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{architecture, example};

claims![
    a_redirection_keeps_arguments_results_and_vectors: [
        "gcc -O2 -g",
        "gcc -O2 -g -mavx2",
        "gcc -O2 -g -march=native -fno-omit-frame-pointer",
        "aarch64-linux-gnu-gcc -O2 -g",
    ],
    a_result_is_told_from_a_kept_value_without_types: ["gcc -O2", "aarch64-linux-gnu-gcc -O2"],
    a_register_that_could_be_a_result_or_a_kept_value_is_not_guessed,
    a_temporary_is_not_taken_for_a_kept_value,
    stack_arguments_are_kept_whatever_the_debug_information: ["gcc -O2 -g1", "aarch64-linux-gnu-gcc -O2 -g1"],
    a_vector_result_takes_one_register,
    a_push_spares_the_red_zone: ["gcc -O0", "gcc -O2", "clang-19 -O1"],
    a_push_that_cannot_spare_the_red_zone_is_refused,
    the_verifier_rejects_a_push_into_the_red_zone,
    a_call_that_could_lose_a_pushed_register_is_refused,
    a_replacement_that_dwarf_contradicts_is_refused,
];

fn answer(folder: &Folder, compiler: &str, program: &str) -> String {
    architecture(compiler).run(folder, program).text()
}

fn a_redirection_keeps_arguments_results_and_vectors(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/kept_registers.c");
    example(folder, "scenarios --do redirect-all program -o changed").succeed();
    assert_eq!(answer(folder, compiler, "program"), "599 599 1055 1275 201 13\n");
    assert_eq!(answer(folder, compiler, "changed"), "600 600 1056 1276 202 14\n");
}

fn a_result_is_told_from_a_kept_value_without_types(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/kept_registers.c");
    example(folder, "scenarios --do redirect --of old_pair --to new_pair program -o changed").succeed();
    assert_eq!(answer(folder, compiler, "changed"), "599 599 1055 1275 202 13\n");
}

/// `old` and `new` could as well return a pair, whose second half is the third argument.
fn a_register_that_could_be_a_result_or_a_kept_value_is_not_guessed(folder: &Folder) {
    let source = "int printf(const char *, ...);
        static __attribute__((noinline, noclone)) long old(long a, long b, long c) { return a * b * c; }
        long new(long a, long b, long c) { return printf(\"%ld %ld\\n\", b, c) + a; }
        __attribute__((noipa)) long caller(long a, long b, long c) { return old(a, b, c) + c; }
        int main(void) { printf(\"%ld\\n\", caller(1, 2, 30)); }";
    let redirect = |flags: &str| {
        folder.run(&format!("gcc {flags} -xc - -o program")).input(source).succeed();
        example(folder, "scenarios --do redirect --of old --to new program -o changed").attempt()
    };
    redirect("-O2").assert_refused(1, &["'caller' uses rdx", "-g"]);
    assert!(redirect("-O2 -g").status.success());
    assert_eq!(folder.run("./changed").text(), "2 30\n36\n");
}

/// The structure is copied by way of the registers that could return floats.
fn a_temporary_is_not_taken_for_a_kept_value(folder: &Folder) {
    let source = "int printf(const char *, ...), putchar(int); struct large { long words[20]; } large = {{[19] = 7}};
        __attribute__((noipa)) long old(struct large it) { return it.words[19]; }
        long new(struct large it) { putchar('='); return it.words[19]; }
        int main(void) { printf(\"%ld\", old(large)); }";
    folder.run("gcc -O2 -xc - -o program").input(source).succeed();
    example(folder, "scenarios --do redirect --of old --to new program -o changed").succeed();
    assert_eq!(folder.run("./changed").text(), "=7");
}

fn stack_arguments_are_kept_whatever_the_debug_information(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/kept_registers.c");
    example(folder, "scenarios --do redirect --of old_many --to new_many program -o changed").succeed();
    assert_eq!(answer(folder, compiler, "changed"), "599 599 1056 1276 201 13\n");
}

/// The caller keeps `b` in the register that would hold a second result.
fn a_vector_result_takes_one_register(folder: &Folder) {
    let source = "int printf(const char *, ...); typedef double V __attribute__((vector_size(16)));
        static __attribute__((noinline, noclone)) V old(V a, V b) { return a + b; }
        V new(V a, V b) { printf(\"%g %g \", b[1], a[1]); return a * b; }
        __attribute__((noipa)) V caller(V a, V b) { return old(a, b) - b; }
        int main(void) { printf(\"%g\", caller((V){2, 3}, (V){5, 7})[0]); }";
    folder.run("gcc -O2 -g -xc - -o program").input(source).succeed();
    example(folder, "scenarios --do redirect --of old --to new program -o changed").succeed();
    assert_eq!(folder.run("./changed").text(), "7 3 5");
}

const LEAF: &str = "__attribute__((weak)) int leaf(int a, int b) { volatile int x = a, y = b; return x * 10 + y; }
                    int main(void) { return leaf(3, 4) != 34; }";

fn a_push_spares_the_red_zone(folder: &Folder, compiler: &str) {
    folder.run(&format!("{compiler} -xc - -o program")).input(LEAF).succeed();
    example(folder, "scenarios --do push --of leaf program -o changed").succeed();
    folder.run("./changed").succeed();
}

fn a_push_that_cannot_spare_the_red_zone_is_refused(folder: &Folder) {
    folder.run("gcc -O0 -xc - -o program").input(LEAF).succeed();
    let program = Program::open(folder.path("program")).unwrap();
    let middle = program.procedure("leaf").unwrap().instructions().nth(5).unwrap();
    let error = middle.insert_before(Code::new().push(program.main_component().result_register())).unwrap_err();
    assert!(error.to_string().contains("below the stack pointer"), "{error}");
}

/// One operation that takes an instruction's place is not moved past the red zone.
fn the_verifier_rejects_a_push_into_the_red_zone(folder: &Folder) {
    folder.run("gcc -O0 -xc - -o program").input(LEAF.replace("return x", r#"asm("nop; nop"); return x"#)).succeed();
    let program = Program::open(folder.path("program")).unwrap();
    let register = program.main_component().result_register();
    let all = Vec::from_iter(program.procedure("leaf").unwrap().instructions());
    let first = all.iter().position(|it| format!("{it:?}").contains("nothing")).unwrap();
    all[first].replace(Code::new().push(register)).unwrap();
    all[first + 1].replace(Code::new().pop(register)).unwrap();
    let error = program.write(folder.path("changed")).unwrap_err();
    assert!(error.to_string().contains("a new push spares the data below the stack pointer"), "{error}");
}

fn a_replacement_that_dwarf_contradicts_is_refused(folder: &Folder) {
    let source = "int same(int a) { return a; } int more(int a, int b) { return b; } int other(double a) { return a; }
                  int main(void) { return same(3) != 4; }";
    folder.run("gcc -g -xc - -o program").input(source).succeed();
    let replace = |name| example(folder, &format!("scenarios --do replace --of {name} program -o changed"));
    for name in ["more", "other"] {
        replace(name).attempt().assert_refused(1, &[name, "parameters"]);
    }
    replace("same").succeed();
    folder.run("./changed").succeed();
}

fn a_call_that_could_lose_a_pushed_register_is_refused(folder: &Folder) {
    folder.run("gcc -O0 -xc - -o program").input(LEAF).succeed();
    let program = Program::open(folder.path("program")).unwrap();
    let (leaf, main) = (program.procedure("leaf").unwrap(), program.procedure("main").unwrap());
    let rbx = program.main_component().general_registers().iter().find(|it| it.number() == 3).unwrap();
    let middle = main.instructions().nth(2).unwrap();
    let error = middle.insert_before(Code::new().push(rbx).copy(rbx, 1).call(leaf).pop(rbx)).unwrap_err();
    assert!(error.to_string().contains("frame pointer"), "{error}");
    middle.insert_before(Code::new().push(rbx).copy(rbx, 1).pop(rbx).call(leaf)).unwrap();
}
