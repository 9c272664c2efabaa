//! Work for Debian's own programs, with the same result on every run.

use std::ffi::OsString;
use std::fmt::Write;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::folder::Folder;
use crate::sources::workload;

const QUERY: &str = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000) \
                     select i % 7, count(*), printf('%.2f', avg(i * i)), max(hex(i)) from n group by 1 order by 3";
const SHELL: &str = "f() { (( $1 < 2 )) && echo $1 || echo $(( $(f $(($1 - 1))) + $(f $(($1 - 2))) )); }; \
                     trap 'echo caught' USR1; kill -USR1 $$; f 7";
const PERL: &str = r#"eval { die "x" if /ee/ }; $n{$_}++ for split; END { print scalar(keys %n), "\n" }"#;
const AWK: &str = r#"{ n[$3]++; s += length($4) } END { printf "%d %.3f\n", n["et"], s / NR }"#;

/// The arguments of a short run of `program`. Its input is written to `folder`.
pub fn short(program: &str, folder: &Folder) -> Vec<OsString> {
    let script = |name| workload(name).display().to_string();
    let log = || input(folder, "input.txt", log_lines(400 << 10));
    let words: &[&str] = match program {
        "bash" => &["-c", SHELL],
        "bc" => &["-l", &script("series.bc")],
        "busybox" => &["awk", AWK, &log()],
        "cc1" => &["-quiet", "-nostdinc", "-O2", &input(folder, "input.c", c_source(2, 3)), "-o", "-"],
        "gdb" => &["-nx", "-batch", "-ex", "print nothing", "-ex", "print 6 * 7"],
        "git" => &["diff", "--no-index", "--word-diff", &script("mixed.lua"), &script("mixed.py")],
        "gzip" => &["-9nc", &log()],
        "lua5.4" => &[&script("mixed.lua"), "1"],
        "mawk" => &[AWK, &log()],
        "node" => &[&script("mixed.js")],
        "openssl" => &["enc", "-aes-256-cbc", "-K", &"ab".repeat(32), "-iv", &"cd".repeat(16), "-in", &log()],
        "perl" => &["-ne", PERL, &log()],
        "python3.11" => &["-S", &script("mixed.py"), "1"],
        "rg" => &["-j2", "-c", r"\b\w{9}\s+t", &log()],
        "sed" => &["-E", r"300q; s/id=([0-9a-f]+) (\w+)/\2:\1/; /e{2}/d; y/abc/xyz/", &log()],
        "sha256sum" => &[&log()],
        "sort" => &["-k3,3", "-k1,1nr", "--parallel=2", &log()],
        "sqlite3" => &[":memory:", QUERY],
        "xz" => &["-T1", "-3", "-c", &log()],
        "zstd" => &["-T2", "-9", "-c", &log()],
        _ => panic!("there is no short workload for {program}"),
    };
    words.iter().map(OsString::from).collect()
}

/// The arguments of a run of `program` that is long enough to time.
pub fn long(program: &str, folder: &Folder) -> Vec<OsString> {
    let script = |name| workload(name).display().to_string();
    let words: &[&str] = match program {
        "cc1" => &["-quiet", "-nostdinc", "-O2", &input(folder, "input.c", c_source(2, 45)), "-o", "/dev/null"],
        "lua5.4" => &[&script("mixed.lua"), "12"],
        "python3.11" => &["-S", &script("mixed.py"), "12"],
        "zstd" => &["-T1", "-12", "-c", &input(folder, "input.txt", log_lines(12 << 20))],
        _ => panic!("there is no long workload for {program}"),
    };
    words.iter().map(OsString::from).collect()
}

/// The arguments of a run of `program` that is brief enough to log every instruction.
pub fn brief(program: &str, folder: &Folder) -> Vec<OsString> {
    match program {
        "bc" => short(program, folder),
        "lua5.4" => vec![workload("brief.lua").into()],
        _ => panic!("there is no brief workload for {program}"),
    }
}

/// The arguments of a run of cc1 on other functions than those of its [`long`] run.
pub fn training(folder: &Folder) -> Vec<OsString> {
    let source = input(folder, "training.c", c_source(3, 8));
    ["-quiet", "-nostdinc", "-O2", &source, "-o", "/dev/null"].map(OsString::from).into()
}

/// A log and a C source, each with a name for its file.
pub fn samples() -> &'static [(&'static str, String); 2] {
    static SAMPLES: LazyLock<[(&str, String); 2]> =
        LazyLock::new(|| [("text", log_lines(400 << 10)), ("input.c", c_source(2, 4))]);
    &SAMPLES
}

fn input(folder: &Folder, name: &str, content: String) -> String {
    folder.write(name, content);
    folder.path(name).display().to_string()
}

/// Text that compresses as a log does: a few words are frequent, and most are rare.
fn log_lines(bytes: usize) -> String {
    let mut random = Rng::with_seed(1);
    let letters = b"etaoinshrdlucmfwypvbgk";
    let vocabulary: Vec<String> = (0..20_000)
        .map(|_| (0..random.u32(2..=10)).map(|_| char::from(letters[random.usize(..letters.len())])).collect())
        .collect();
    let (mut text, mut time) = (String::new(), 0);
    while text.len() < bytes {
        time += random.u64(1..1000);
        let _ = write!(text, "{time} id={:03x}", random.u32(..4096));
        for _ in 0..random.u32(4..=16) {
            let rank = (vocabulary.len() as f64).powf(random.f64()) as usize;
            text.push(' ');
            text.push_str(&vocabulary[rank - 1]);
        }
        text.push('\n');
    }
    text
}

/// C that needs no headers, and gives every pass of a compiler something to do.
fn c_source(seed: u64, functions: u32) -> String {
    let mut random = Rng::with_seed(seed);
    let mut text = "struct S { unsigned x, y; struct S *next; };\n".to_owned();
    for index in 0..functions {
        let body: Vec<_> = (0..6).map(|_| statement(&mut random, 2, index)).collect();
        let _ = writeln!(
            text,
            "unsigned f{index}(struct S *s, unsigned *p, unsigned a, unsigned b) {{\n\
             unsigned c = a ^ b, i = {index};\n{}\nreturn a + b + c; }}",
            body.join("\n")
        );
    }
    text
}

fn statement(random: &mut Rng, depth: u32, earlier_functions: u32) -> String {
    let inner = |random: &mut Rng, depth| statement(random, depth, earlier_functions);
    match random.u32(..if depth == 0 { 2 } else { 6 }) {
        0 => format!("{} += {};", pick(random, &["a", "b", "c"]), expression(random, 3)),
        1 => format!("{} = {};", pick(random, &["p[a & 63]", "s->x", "s->y"]), expression(random, 2)),
        2 => {
            let condition = format!("{} > {}", expression(random, 1), expression(random, 1));
            format!("if ({condition}) {{ {} }} else {{ {} }}", inner(random, depth - 1), inner(random, depth - 1))
        }
        3 => {
            let body = inner(random, depth - 1) + &inner(random, depth - 1);
            format!("for (unsigned i = 0; i < (b & 15); i++) {{ {body} }}")
        }
        4 => {
            let cases: Vec<_> = (0..6).map(|case| format!("case {case}: {} break;", inner(random, 0))).collect();
            format!("switch (c & 7) {{ {} }}", cases.join(" "))
        }
        _ if earlier_functions == 0 => "c++;".to_owned(),
        _ => format!("c ^= f{}(s->next, p, {}, b);", random.u32(..earlier_functions), expression(random, 1)),
    }
}

fn expression(random: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        let number = random.u32(1..100).to_string();
        return pick(random, &["a", "b", "c", "i", "s->x", "s->y", "p[i & 63]", &number]).to_owned();
    }
    let right_depth = random.u32(..depth);
    let operator = pick(random, &["+", "-", "*", "^", "&", "|"]);
    format!("({} {operator} {})", expression(random, depth - 1), expression(random, right_depth))
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
