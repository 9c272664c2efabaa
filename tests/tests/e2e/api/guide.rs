//! Tools that are made of the guide's own text, outside the workspace, with `regraft` as their one dependency.
//!
//! They are compiled with `rustc`, since Cargo would build regraft anew for another workspace.

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::sources::workspace;
use regraft_tests::{claims, product};

use super::USUAL;

claims![
    the_first_tool_takes_a_file_a_command_and_a_process: ["-Copt-level=0", "-Copt-level=3 -Cstrip=symbols -Cpanic=abort"],
    a_probe_in_a_library_brings_results_back_from_every_target,
];

/// The listings in Rust under a heading.
fn listings(heading: &str) -> Vec<String> {
    let guide = std::fs::read_to_string(workspace().join("docs/tools.md")).unwrap();
    let section =
        guide.split_once(&format!("# {heading}\n")).expect("the guide has it").1.split("\n##").next().unwrap();
    // What needs a second crate is marked `rs`, so that it is no doctest.
    let blocks = section.split("```").filter(|block| block.starts_with("rust") || block.starts_with("rs\n"));
    blocks.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

pub(super) fn rustc(folder: &Folder, source: &str, flags: &str) {
    let library = product::library();
    let compiler = Run::new(&std::path::Path::new(env!("CARGO")).with_file_name("rustc"), folder.root());
    let paths =
        [format!("--extern=regraft={}", library.display()), format!("-L{}", library.parent().unwrap().display())];
    let words = "--edition=2024 -Dwarnings --crate-name=sizes -".split(' ').chain(flags.split(' '));
    compiler.args(words).args(paths).input(source).succeed();
}

/// What the tool reports of one round of `subjects/arithmetic.c`, as a file, a command and a process, which is
/// attached to twice.
fn reports(folder: &Folder, compiler: &str) -> [String; 4] {
    let tool = |line: &str| folder.run(&format!("./sizes {line}"));
    folder.compile(compiler, "subjects/arithmetic.c");
    tool("program -o changed").succeed();
    assert_eq!(folder.run("./changed").input("\n").text().trim_end(), USUAL);
    let of_file = tool("report").text();

    folder.compile("gcc -O2", "subjects/arithmetic.c");
    let of_command = tool("-- ./program").input("\n").text().strip_prefix(USUAL).unwrap().trim_start().to_owned();

    let mut program = folder.run("./program").start();
    let pid = program.ask("?").split(' ').next().unwrap().to_owned();
    let [first, second] = [(); 2].map(|()| {
        tool(&format!("--keep -p {pid}")).succeed();
        assert_eq!(program.ask(""), USUAL);
        tool(&format!("detach -p {pid}")).text()
    });
    assert_eq!(program.ask(""), USUAL);
    [of_file, of_command, first, second]
}

fn the_first_tool_takes_a_file_a_command_and_a_process(folder: &Folder, flags: &str) {
    rustc(folder, &listings("A first tool")[0], flags);
    for report in reports(folder, "gcc -O2 -static") {
        let calls: Vec<_> = report.trim_matches(['[', ']', '\n']).split(", ").collect();
        assert_eq!((calls.len(), calls[9], calls[16]), (64, "3", "3"), "{report}");
    }
}

fn a_probe_in_a_library_brings_results_back_from_every_target(folder: &Folder) {
    let [library, tool] = &listings("Probes that need `std`")[..] else { panic!("the guide has two listings") };
    rustc(folder, library, "--crate-type=cdylib,lib");
    rustc(folder, tool, "--extern=sizes=libsizes.rlib");
    assert_eq!(reports(folder, "gcc -O2"), ["3 large\n100000\n100000\n100000\n"; 4]);

    let writer = r#"use regraft::prelude::*;
        fn main() -> regraft::Result<()> {
            let program = Program::open("program")?;
            program.procedure("price")?.add_call(At::Entry, sizes::on_malloc, (Argument(0),))?;
            program.write("elsewhere/changed")
        }"#;
    let elsewhere = folder.child("elsewhere");
    rustc(folder, writer, "--extern=sizes=libsizes.rlib");
    folder.run("./sizes").succeed();
    assert_eq!(elsewhere.run("./changed").input("\n").text().trim_end(), USUAL);
}
