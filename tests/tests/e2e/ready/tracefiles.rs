//! What tracefiles say of real code, held against gcov and the current lcov.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::release::Release;
use regraft_tests::{claims, sources};
use serde_json::Value;

use super::report;

claims![
    code_that_the_linker_dropped_has_no_lines: [
        "gcc -fuse-ld=bfd",
        "gcc -fuse-ld=gold -gdwarf-4",
        "gcc -fuse-ld=mold -O2",
        "clang-19 -fuse-ld=lld",
        "clang-19 -fuse-ld=gold -O2",
    ],
    files_lines_and_functions_are_gcovs: ["gcc paths.c", "g++ shapes.cpp"],
    an_inlined_function_ran_under_its_own_name,
    folded_functions_are_left_out: [
        "cover gcc -O1 -fuse-ld=gold -Wl,--icf=all",
        "cover gcc -O1 -fuse-ld=mold -Wl,--icf=all",
        "count clang-19 -O1 -fuse-ld=lld -Wl,--icf=all",
        "cover gcc -O2",
    ],
    a_line_that_may_have_run_in_folded_code_is_not_listed_as_missed,
    an_alias_in_assembly_is_not_taken_for_folding,
without_lines_folded_code_is_reported_with_all_its_names,
    the_current_genhtml_finds_it_consistent: ["cover g++ -O0", "cover g++ -O2", "count clang++-19 -O2"],
];

/// Whether each line ran, and where each function starts and whether it ran.
#[derive(Default)]
struct Coverage {
    lines: BTreeMap<(PathBuf, u64), bool>,
    functions: BTreeMap<String, (PathBuf, u64, bool)>,
}

impl Coverage {
    fn of_run(folder: &Folder, tool: &str) -> Self {
        folder.run(&format!("regraft {tool} program -o changed")).succeed();
        folder.run("./changed a").succeed();
        let tracefile = report(folder, "--format lcov");
        folder.write("program.info", &tracefile);
        let (mut this, mut file) = (Self::default(), PathBuf::new());
        for (kind, rest) in tracefile.lines().filter_map(|line| line.split_once(':')) {
            match (kind, &rest.split(',').collect::<Vec<_>>()[..]) {
                ("SF", _) => file = rest.into(),
                ("DA", [line, count]) => _ = this.lines.insert((file.clone(), line.parse().unwrap()), *count != "0"),
                ("FN", [line, .., name]) => {
                    this.functions.insert(name.to_string(), (file.clone(), line.parse().unwrap(), false));
                }
                ("FNDA", [count, name]) => this.functions.get_mut(*name).unwrap().2 = *count != "0",
                _ => {}
            }
        }
        this
    }

    fn by_gcov(folder: &Folder, compiler: &str, source: &str) -> Self {
        folder.compiler(&format!("{compiler} --coverage"), source, "truth").succeed();
        folder.run("./truth a").succeed();
        let data = folder.files().into_iter().find(|name| name.ends_with(".gcda")).unwrap();
        let json: Value = serde_json::from_str(&folder.run("gcov --json-format --stdout").arg(data).text()).unwrap();
        let mut this = Self::default();
        for file in json["files"].as_array().unwrap() {
            let path = std::fs::canonicalize(file["file"].as_str().unwrap()).unwrap();
            for line in file["lines"].as_array().unwrap() {
                *this.lines.entry((path.clone(), line["line_number"].as_u64().unwrap())).or_default() |=
                    line["count"] != 0;
            }
            for function in file["functions"].as_array().unwrap() {
                let facts = (path.clone(), function["start_line"].as_u64().unwrap(), function["execution_count"] != 0);
                this.functions.insert(function["name"].as_str().unwrap().to_owned(), facts);
            }
        }
        this
    }

    fn files(&self) -> BTreeSet<&str> {
        self.lines.keys().map(|(file, _)| file.to_str().unwrap()).collect()
    }
}

fn code_that_the_linker_dropped_has_no_lines(folder: &Folder, compiler: &str) {
    ["ld.gold", "ld.mold", "ld.lld-19"].into_iter().for_each(|linker| _ = installed(linker));
    // Counted from zero, each of these reaches far into the code that is kept.
    let dropped = |name: &str| format!("void {name}(void) {{\n{}}}\n", "sink += 3;\n".repeat(1500));
    folder.write("dropped.c", format!("extern volatile int sink;\n{}", dropped("elsewhere")));
    folder.write("kept.c", format!("volatile int sink;\nint main(void) {{\nreturn sink; }}\n{}", dropped("beside")));
    folder.run(&format!("{compiler} -g -ffunction-sections -Wl,--gc-sections dropped.c kept.c -o program")).succeed();
    let (ours, kept) = (Coverage::of_run(folder, "cover"), folder.path("kept.c"));
    assert_eq!(ours.lines, [((kept.clone(), 2), true), ((kept.clone(), 3), true)].into());
    assert_eq!(ours.functions, [("main".to_owned(), (kept, 2, true))].into());
}

fn files_lines_and_functions_are_gcovs(folder: &Folder, case: &str) {
    let (compiler, source) = case.split_once(' ').unwrap();
    let source = format!("subjects/{source}");
    folder.compile(&format!("{compiler} -g"), &source);
    let (ours, truth) = (Coverage::of_run(folder, "cover"), Coverage::by_gcov(folder, compiler, &source));
    assert_eq!(ours.files(), truth.files());
    let differing = truth.lines.iter().filter(|&(line, ran)| ours.lines.get(line).is_some_and(|ours| ours != ran));
    assert_eq!(Vec::from_iter(differing), []);
    // gcov also has labels, and other lines without an instruction.
    let missing = Vec::from_iter(truth.lines.keys().filter(|line| !ours.lines.contains_key(line)));
    assert!(missing.len() * 20 <= truth.lines.len(), "{missing:?}");
    // The linker takes some of the library's functions from the library, and a lambda may be under its plain name.
    let is_ours = |name: &String| ours.functions.contains_key(name);
    for (name, facts) in truth.functions.iter().filter(|(name, facts)| is_ours(name) || !facts.0.starts_with("/usr")) {
        let lambda = || ours.functions.iter().find(|it| it.0.contains("{lambda(") && it.1 == facts).map(|it| it.1);
        assert_eq!(ours.functions.get(name).or_else(lambda), Some(facts), "{name}");
    }
    assert!(truth.functions.keys().filter(|name| is_ours(name)).count() * 100 >= truth.functions.len() * 97);
}

fn an_inlined_function_ran_under_its_own_name(folder: &Folder) {
    let source = "volatile int sink;\nint inner(int n)\n{ return n * sink; }\nint outer(int n)\n{ return inner(n); }\n\
        static int idle(void)\n{ return sink * 7; }\nint main(int n, char **words)\n{ return n > 9 ? idle() : outer(n); }\n";
    folder.write("source.c", source);
    folder.run("gcc -O2 -g source.c -o program").succeed();
    let expected = [("inner", 2, true), ("outer", 4, true), ("idle", 6, false), ("main", 8, true)];
    let expected = expected.map(|(name, line, ran)| (name.to_owned(), (folder.path("source.c"), line, ran)));
    assert_eq!(Coverage::of_run(folder, "cover").functions, expected.into());
}

/// Only `two` runs. `main` has an alias, which is no function of its own.
fn folded_functions_are_left_out(folder: &Folder, case: &str) {
    let (tool, compiler) = case.split_once(' ').unwrap();
    let function = |name| format!("__attribute__((noinline)) static int {name}(int n) {{ return n * 7 + 3; }}\n");
    let main = "int main(int n, char **words) { return n > 9 ? one(n) + 1 : two(n) - 17; }
                int other_name(int, char **) __attribute__((alias(\"main\")));";
    folder.write("source.c", function("one") + &function("two") + main);
    folder.run(&format!("{compiler} -g -ffunction-sections source.c -o program")).succeed();
    let ours = Coverage::of_run(folder, tool);
    assert_eq!(ours.lines, [((folder.path("source.c"), 3), true)].into());
    assert_eq!(Vec::from_iter(ours.functions.keys()), ["main"]);
    assert_eq!(report(folder, "").contains("folded"), tool == "cover");
}

/// The two instances that are folded have the lines of a third, which never runs.
fn a_line_that_may_have_run_in_folded_code_is_not_listed_as_missed(folder: &Folder) {
    let source = "template <class T> __attribute__((noinline)) T twice(T n) {\nreturn n + n; }\n\
        int main(int n, char **) { return n > 9 ? twice(1.5 * n) + twice(1ul * n) : twice(1l * n) - 4; }";
    folder.write("source.cpp", source);
    folder.run("g++ -O1 -g -ffunction-sections -fuse-ld=gold -Wl,--icf=all source.cpp -o program").succeed();
    let ours = Coverage::of_run(folder, "cover");
    assert_eq!(ours.lines, [((folder.path("source.cpp"), 3), true)].into());
    assert_eq!(Vec::from_iter(ours.functions.keys()), ["_Z5twiceIdET_S0_", "main"]);
}

/// Only `two` runs.
fn without_lines_folded_code_is_reported_with_all_its_names(folder: &Folder) {
    folder.compile("gcc -O1 -ffunction-sections -fuse-ld=gold -Wl,--icf=all", "subjects/folded.c");
    folder.run("regraft cover program -o covered").succeed();
    folder.run("./covered").succeed();
    let text = report(folder, "");
    assert!(text.contains(" one or two\n"), "{text}");
    let json = report(folder, "--format json");
    assert!(json.contains(r#""symbol":"one","aliases":["two"]"#), "{json}");
}

fn an_alias_in_assembly_is_not_taken_for_folding(folder: &Folder) {
    let source = ".globl main\n.type main, @function\n.type other, @function\nmain:\nother:\nmov $0, %eax\nret\n\
                  .size main, . - main\n.size other, . - other\n";
    folder.write("source.s", source);
    folder.run("gcc -g -Wl,-z,noexecstack source.s -o program").succeed();
    assert_eq!(folder.run("regraft cover program -o out").json().procedure("main").skipped, None);
}

fn the_current_genhtml_finds_it_consistent(folder: &Folder, case: &str) {
    let (tool, compiler) = case.split_once(' ').unwrap();
    folder.compile(&format!("{compiler} -g"), "subjects/shapes.cpp");
    let ours = Coverage::of_run(folder, tool);
    assert!(ours.files().contains(sources::program("subjects/shapes.cpp").to_str().unwrap()));
    let unused = Vec::from_iter(ours.functions.iter().filter(|(name, _)| name.contains("never_last")));
    assert!(matches!(unused[..], [(_, (_, _, false))]), "{unused:?}");

    let root = Release::Trixie.root();
    let version = std::fs::read_dir(root.join("usr/share/perl")).unwrap().map(|entry| entry.unwrap().file_name()).min();
    let version = version.unwrap().into_string().unwrap();
    let compiled = ["perl-base", &format!("perl/{version}"), &format!("perl5/{version}")]
        .map(|name| format!("lib/x86_64-linux-gnu/{name}"));
    let modules = ["lib/lcov".to_owned(), "share/perl5".to_owned(), format!("share/perl/{version}")];
    let modules = modules.iter().chain(&compiled).map(|name| root.join("usr").join(name));
    let perl = Release::Trixie.run(folder, "usr/bin/perl").env("PERL5LIB", std::env::join_paths(modules).unwrap());
    let genhtml =
        perl.env("LC_ALL", "C").arg(root.join("usr/bin/genhtml")).arg("--config-file").arg(root.join("etc/lcovrc"));
    let outcome = genhtml.args(["--branch-coverage", "--no-sourceview", "program.info", "-o", "html"]).succeed();
    let ran = ours.functions.values().filter(|facts| facts.2).count();
    assert!(outcome.text().contains(&format!("({ran} of {} functions)", ours.functions.len())), "{outcome}");
}
