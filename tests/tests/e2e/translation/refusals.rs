//! What cannot be translated exactly is refused, and nothing is written.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{DIRECTIONS, Direction, FROM_AARCH64, FROM_X86_64};

claims![
    a_refusal_names_the_instruction_its_address_and_who_needs_it,
    what_differs_between_the_machines_is_refused: DIRECTIONS,
    what_depends_on_the_processor_is_refused,
    a_vector_without_a_signature_is_refused: DIRECTIONS,
    every_place_without_a_signature_is_refused_or_vouched_for: DIRECTIONS,
    debug_information_without_types_is_no_signature: DIRECTIONS,
    microsofts_convention_is_refused: ["-O0", "-O2", "-O2 -gdwarf-4 -gz", "-O2 -flto"],
    microsofts_convention_is_refused_where_clang_marks_it,
    plain_accesses_keep_their_order_unless_that_is_waived,
    wrong_usage_is_explained,
];

#[track_caller]
fn assert_refused(folder: &Folder, direction: Direction, (flags, source): (&str, &str), words: &[&str]) {
    folder.write("odd.c", source);
    folder.run(&format!("{} -O2 -w {flags} odd.c -o odd", direction.source.tool("gcc"))).succeed();
    direction.translate(folder, "odd").args(["--only", "odd"]).attempt().assert_refused(1, words);
    assert_eq!(folder.files(), ["odd", "odd.c"]);
}

const LIBRARY: &str = "-g -shared -fPIC";

fn a_refusal_names_the_instruction_its_address_and_who_needs_it(folder: &Folder) {
    let source =
        r#"__attribute__((noinline)) static void inner(void) { asm("wrmsr"); } int odd(void) { inner(); return 1; }"#;
    assert_refused(folder, FROM_X86_64, (LIBRARY, source), &["wrmsr"]);
    let address = format!("at {:#x}", folder.elf("odd").address_of("inner"));
    assert_refused(folder, FROM_X86_64, (LIBRARY, source), &["inner (needed by odd)", "`wrmsr`", &address, "exactly"]);
}

fn what_differs_between_the_machines_is_refused(folder: &Folder, direction: Direction) {
    let cases = [
        ("__thread int own; int odd(void) { return own++; }", "thread-local"),
        ("void odd(void **to) { *to = __builtin_frame_address(0); to[1] = __builtin_return_address(0); }", "` at 0x"),
        ("long double odd(long double x) { return x; }", "` at 0x"),
        ("#include <setjmp.h>\nvoid odd(jmp_buf to) { longjmp(to, 1); }", "longjmp"),
        (
            "#include <sys/stat.h>\nlong odd(char *p) { struct stat s; stat(p, &s); return s.st_mode; }",
            "layout differs",
        ),
        ("#include <stdarg.h>\nint odd(va_list list) { return va_arg(list, int); }", "va_list"),
        ("extern struct { long size; } last; long odd(void) { return last.size; }", "last of another library"),
        ("int n = 1; char pool[1 << 29]; long odd(long i) { return n + pool[i]; }", "either of two sections"),
    ];
    for (source, reason) in cases {
        assert_refused(folder, direction, (LIBRARY, source), &["odd", reason]);
    }
    let many = "void f(); void odd(double x) { f(x + 1, 1., 2., 3., 4., 5., 6., 7., 8.); f(0); }";
    assert_refused(
        folder,
        direction,
        (LIBRARY, many),
        &["floating-point arguments on the stack", "state its signature"],
    );
    let cleans_up = "void f(int *); void odd(void) { __attribute__((cleanup(f))) int x; f(&x); }";
    assert_refused(folder, direction, ("-fexceptions -shared -fPIC", cleans_up), &["clean-up"]);
    let fixed = "int n, *p = &n; int odd(void) { return *p; } int main(void) {}";
    assert_refused(folder, direction, ("-fno-pie -no-pie", fixed), &["not position-independent"]);
}

fn a_vector_without_a_signature_is_refused(folder: &Folder, direction: Direction) {
    let cases = [("long odd(V v) { return v[1]; }", "it takes"), ("V f(); void odd(V *to) { *to = f(); }", "gives")];
    for (source, words) in cases {
        let source = format!("typedef long V __attribute__((vector_size(16))); {source}");
        assert_refused(folder, direction, ("-shared -fPIC", &source), &[words, "vector", "state its signature"]);
    }
}

/// The structure arrives as two doubles would, or three floats.
fn every_place_without_a_signature_is_refused_or_vouched_for(folder: &Folder, direction: Direction) {
    let source = "struct P { float x, y, z; }; float scale(struct P); unsigned long strlen(const char *);
                  float odd(struct P p, char *text) { p.z += strlen(text); return scale(p) + 1; }
                  int indirect(int (*call)(void)) { return call() + 1; }
                  __int128 wide(long a, __int128 b) { return a + b; }";
    folder.write("odd.c", source);
    folder.run(&format!("{} -O1 -shared -fPIC odd.c -o odd", direction.source.tool("gcc"))).succeed();
    for (name, words) in [("odd", "for odd, scale"), ("wide", "for wide"), ("indirect", "through pointers")] {
        let flags = ["--only", name, "--signature=indirect(ptr) -> i32"];
        direction.translate(folder, "odd").args(flags).attempt().assert_refused(1, &[words, "--assume-scalars"]);
    }
    assert_eq!(folder.files(), ["odd", "odd.c"]);
    let named = |words: &[&str]| {
        let said = direction.translate(folder, "odd").args(words).arg("--assume-scalars").succeed().stderr;
        let warnings = said.lines().filter(|line| line.starts_with("regraft: warning"));
        Vec::from_iter(warnings.map(|line| line.rsplit(": ").next().unwrap().to_owned()))
    };
    assert_eq!(named(&["--only=odd"]), ["odd, scale"]);
    assert_eq!(named(&["--only=indirect", "--signature=indirect(ptr) -> i32"]), ["indirect"]);
    let stated = ["--only=odd", "--signature=odd({f32[3]}, ptr) -> f32", "--signature=scale({f32[3]}) -> f32"];
    assert!(!direction.translate(folder, "odd").args(stated).succeed().stderr.contains("warning"));
}

fn debug_information_without_types_is_no_signature(folder: &Folder, direction: Direction) {
    let source = "long odd(long a, long b) { return a + b; }";
    assert_refused(folder, direction, ("-g1 -shared -fPIC", source), &["no signature is known for odd"]);
}

fn microsofts_convention_is_refused(folder: &Folder, flags: &str) {
    for parameters in ["long a, long b", "double x, long a, long b", "long a, long b, long c, long d"] {
        let source = format!("__attribute__((ms_abi)) long odd({parameters}) {{ return (a ^ 5) * (b + 3) / a; }}");
        assert_refused(folder, FROM_X86_64, (&format!("{LIBRARY} {flags}"), &source), &["Microsoft's"]);
    }
    for function in [
        "double odd(double a, double b, double c, double d, double e) { return a + e; }",
        "struct { long a, b; } odd(void) { return (typeof(odd())) { 1, 2 }; }",
        "struct { double a, b; } odd(double x) { return (typeof(odd(0))) { x, 2 }; }",
        "struct { float a, b; } odd(float x, float y) { return (typeof(odd(0, 0))) { x + y, x }; }",
        "long odd(struct { long a[3]; } all) { return all.a[1]; }",
    ] {
        let source = format!("__attribute__((ms_abi)) {function}");
        assert_refused(folder, FROM_X86_64, (&format!("{LIBRARY} {flags}"), &source), &["Microsoft's"]);
    }
}

fn microsofts_convention_is_refused_where_clang_marks_it(folder: &Folder) {
    let source = "__attribute__((ms_abi)) long odd(long a) { return a + 1; }";
    folder.run(&format!("clang-19 -O2 {LIBRARY} -xc - -o odd")).input(source).succeed();
    let translate = FROM_X86_64.translate(folder, "odd").args(["--only=odd", "--assume-scalars"]);
    translate.attempt().assert_refused(1, &["Microsoft's"]);
}

fn what_depends_on_the_processor_is_refused(folder: &Folder) {
    let cases = [
        (FROM_X86_64, "syscall", "system calls"),
        (FROM_X86_64, "shl %cl, %eax; setc (%rdi)", "flags"),
        (FROM_X86_64, "mov %rdi, %rsp", "as it was on entry"),
        (FROM_X86_64, "std", "`std`"),
        (FROM_AARCH64, "svc 0", "system calls"),
        (FROM_AARCH64, "mrs x0, fpcr", "`mrs"),
        (FROM_AARCH64, "mov x19, x0", "as it was on entry"),
        (FROM_AARCH64, "adrp x1, odd; eor x0, x0, x1; str x0, [x2]", "page"),
    ];
    for (direction, assembly, reason) in cases {
        let source = format!("__attribute__((visibility(\"protected\"))) void odd(void) {{ asm(\"{assembly}\"); }}");
        assert_refused(folder, direction, (LIBRARY, &source), &[reason]);
    }
}

/// QEMU on x86-64 cannot show a reordering, so this reads the code.
fn plain_accesses_keep_their_order_unless_that_is_waived(folder: &Folder) {
    folder.write("publish.c", "void publish(volatile int *from, volatile int *to) { to[0] = from[0]; to[1] = 1; }");
    folder.run("gcc -O2 -g -shared publish.c -o publish.so").succeed();
    let accesses = |flags: &[&str]| {
        FROM_X86_64.translate(folder, "publish.so").args(["--only", "publish"]).args(flags).succeed();
        let listing = folder.run("aarch64-linux-gnu-objdump --disassemble=publish.body translated.o").text();
        let words = listing.split_whitespace().filter(|word| ["ldr", "str", "ishld", "ishst"].contains(word));
        words.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(accesses(&[]), "ldr ishld ishst str ishst str");
    assert_eq!(accesses(&["--relax-memory-order"]), "ldr str str");
}

fn wrong_usage_is_explained(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    let attempt = |words: &[&str]| folder.run("regraft translate program -o out.o --only tick").args(words).attempt();
    attempt(&["--to", "x86-64"]).assert_refused(1, &["already code for x86-64"]);
    attempt(&["--to", "aarch64", "--signature", "absent()"]).assert_refused(2, &["no procedure or import", "absent"]);
    assert_eq!(folder.files(), ["program"]);
}
