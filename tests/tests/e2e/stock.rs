//! Debian's own programs and libraries, as they are shipped.

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::{claims, workloads};

claims![
    v8_keeps_working,
    program_behaves_the_same: [
        "cc1", "gdb", "python3.11", "perl", "git", "rg", "busybox", "bash", "lua5.4", "zstd", "sqlite3", "sort",
    ],
    library_behaves_the_same: [
        "libc.so.6 in perl", "libc.so.6 in sort", "libc.so.6 in bash", "libm.so.6 in python3.11",
        "libstdc++.so.6 in gdb", "libgcc_s.so.1 in gdb", "libcrypto.so.3 in openssl", "libsqlite3.so.0 in sqlite3",
        "liblzma.so.5 in xz",
    ],
    counts_match_callgrind: ["gzip", "sha256sum", "sed", "mawk", "bc"],
    loader_behaves_the_same: ["ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1"],
    a_process_may_be_rewritten_through_and_through,
    go_is_refused_by_name,
];

const TOOLS: [&str; 2] = ["rewrite", "count"];

/// Copies `file` to `original/`, and rewrites that copy into a folder named after each tool.
fn rewrite_with(tools: &[&str], folder: &Folder, file: &str) {
    folder.child("original").copy(installed(file), file);
    for tool in tools {
        folder.child(tool);
        folder.run(&format!("regraft {tool} original/{file} -o {tool}/{file}")).succeed();
    }
}

/// `run` gets the name of the folder whose files it is to use.
fn assert_same_after(tools: &[&str], folder: &Folder, run: impl Fn(&str) -> Run) {
    let expected = run("original").attempt();
    assert!(!expected.stdout.is_empty(), "the workload itself failed: {expected}");
    for tool in tools {
        run(tool).attempt().assert_same_as(&expected);
    }
    let blocks = folder.report().executed_blocks();
    assert!(blocks > 50, "only {blocks} blocks were counted");
}

fn check_program(tools: &[&str], folder: &Folder, program: &str) {
    rewrite_with(tools, folder, program);
    let arguments = workloads::short(program, folder);
    assert_same_after(tools, folder, |version| folder.run(&format!("{version}/{program}")).args(&arguments));
}

fn program_behaves_the_same(folder: &Folder, program: &str) {
    check_program(&TOOLS, folder, program);
}

/// V8 looks up return addresses in its built-in code, so that code has to work or stay in place.
fn v8_keeps_working(folder: &Folder) {
    // Debian keeps V8 in a library, and other builds of Node.js keep it in the program.
    let libraries = folder.run("node").env("LD_TRACE_LOADED_OBJECTS", "1").text();
    let Some(library) = libraries.split_whitespace().find(|word| word.contains("/libnode.so")) else {
        return check_program(&["count"], folder, "node");
    };
    let (_, name) = library.rsplit_once('/').unwrap();
    folder.child("count").run("regraft count").args([library, "-o", name]).succeed();
    let arguments = workloads::short("node", folder);
    assert_same_after(&["count"], folder, |version| {
        folder.run("node").args(&arguments).env("LD_LIBRARY_PATH", folder.path(version))
    });
}

fn library_behaves_the_same(folder: &Folder, case: &str) {
    let (library, user) = case.split_once(" in ").unwrap();
    rewrite_with(&TOOLS, folder, library);
    let arguments = workloads::short(user, folder);
    assert_same_after(&TOOLS, folder, |version| {
        folder.run(user).args(&arguments).env("LD_LIBRARY_PATH", folder.path(version))
    });
}

fn counts_match_callgrind(folder: &Folder, program: &str) {
    check_program(&["count"], folder, program);
    let arguments = workloads::short(program, folder);
    // Programs walk over their own name, so its length must be the same.
    folder.run("cp -r original truth").succeed();
    let truth = &Architecture::X86_64.simulate(folder, &[format!("truth/{program}")], &arguments)[0];
    let report = folder.report();
    truth.assert_exact(report.component(program));
    truth.assert_complete(report.component(program));
}

/// A loader runs before it has relocated itself. It is tried as a command, and as an interpreter.
fn loader_behaves_the_same(folder: &Folder, loader: &str) {
    let compiler = if loader.contains("musl") { "musl-gcc" } else { "gcc" };
    let source = "portable/musl_programs_work.c";
    rewrite_with(&TOOLS, folder, loader);
    folder.compile(compiler, source);
    assert_same_after(&TOOLS, folder, |version| folder.run(&format!("{version}/{loader} ./program")));
    for tool in TOOLS {
        let interpreter = format!("-Wl,--dynamic-linker={tool}/{loader}");
        folder.compiler(compiler, source, "interpreted").arg(interpreter).succeed();
        folder.assert_same_behaviour("./program", "./interpreted");
    }
}

fn a_process_may_be_rewritten_through_and_through(folder: &Folder) {
    let files = ["ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];
    folder.compile("g++ -O2", "portable/unwinding_passes_through_moved_code.cpp");
    folder.child("all");
    folder.run("regraft count program -o all").args(files.map(installed)).succeed();
    let expected = folder.run("./program").succeed();
    folder.run("all/ld-linux-x86-64.so.2 --library-path all all/program").attempt().assert_same_as(&expected);
    let report = folder.report();
    assert_eq!(report.components.len(), files.len() + 1);
    assert_eq!(report.entries("innermost"), 1);
    assert!(report.entries("__cxa_throw") > 20);
}

fn go_is_refused_by_name(folder: &Folder) {
    for tool in TOOLS {
        let outcome = folder.run(&format!("regraft {tool} -o out")).arg(installed("fzf")).attempt();
        outcome.assert_refused(1, &["fzf", "Go"]);
    }
    assert!(folder.files().is_empty());
}
