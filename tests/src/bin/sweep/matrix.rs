//! Programs that the sweep builds itself, in ways that Debian does not.

use std::fs;
use std::path::PathBuf;

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::sources::workspace;

use crate::in_parallel;

/// Where musl is, below the root of its system.
pub const MUSL: &str = "usr/lib/ld-musl-x86_64.so.1";

/// Each with a short name.
const PROGRAMS: [(&str, &str); 5] = [
    ("switch", "portable/table_entries_into_a_cold_part_are_followed.c"),
    ("loop", "portable/table_base_hoisted_out_of_a_loop_is_followed.c"),
    ("longjmp", "portable/long_jumps_keep_counts_exact.c"),
    ("cancel", "portable/blocked_threads_can_be_cancelled.c"),
    ("throw", "portable/landing_pads_may_lie_in_other_parts.cpp"),
];

/// Fills `root` with every build of `tests/sweep/matrix.txt`, and returns its path.
pub fn build(root: &Folder) -> PathBuf {
    let list = fs::read_to_string(workspace().join("tests/sweep/matrix.txt")).expect("the list is text");
    let lines = list.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
    let mut builds = Vec::new();
    for (allowed, flags) in lines {
        for (family, c, cpp) in [("gcc", "gcc", "g++"), ("clang", "clang-19", "clang++-19")] {
            for program in PROGRAMS.into_iter().filter(|_| allowed == family || allowed == "any") {
                builds.push((program, format!("{} {flags}", if program.1.ends_with(".c") { c } else { cpp })));
            }
        }
    }
    compile(root, &builds)
}

/// Fills `root` with musl and programs that use it, and returns its path.
pub fn build_with_musl(root: &Folder) -> PathBuf {
    if !root.child("usr/lib").files().iter().any(|file| MUSL.ends_with(file)) {
        root.copy(installed("ld-musl-x86_64.so.1"), MUSL);
    }
    let programs = PROGRAMS.into_iter().filter(|(_, source)| source.ends_with(".c"));
    let builds =
        programs.flat_map(|program| ["-O0", "-O2", "-Os -s"].map(|flags| (program, format!("musl-gcc {flags}"))));
    compile(root, &builds.collect::<Vec<_>>())
}

/// A program that is there already is kept. Its name says how it was built, and a hash tells long names apart.
fn compile(root: &Folder, builds: &[((&str, &str), String)]) -> PathBuf {
    let folder = root.child("usr/bin");
    in_parallel(builds, |((program, source), compiler)| {
        let plain = compiler.replace(' ', "").replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let hash = compiler.bytes().fold(0u16, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let name = format!("built-{program}-{plain:.44}-{hash:04x}");
        if !folder.path(&name).exists() {
            folder.compiler(compiler, source, &name).succeed();
        }
    });
    root.root().to_owned()
}
