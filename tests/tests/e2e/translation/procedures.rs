//! Whole procedures, from compilers and from Debian's libraries, against their native builds.

use std::fmt;

use regraft_tests::architecture::Architecture;
use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::packages::{arm64_root, installed};

use super::{DIRECTIONS, Direction};

claims![
    compiled_code_computes_the_same: builds(&[
        "gcc -O0",
        "gcc -O2 -fstack-protector-all",
        "gcc -O3 -fno-plt",
        "gcc -Os",
        "clang-19 -O0",
        "clang-19 -O2",
        "clang-19 -Oz",
    ]),
    scalar_procedures_need_no_debug_information: builds(&["gcc -O1", "clang-19 -O2 -fno-vectorize"]),
    signatures_are_read_across_units_and_from_old_definitions: builds(&["gcc -O2", "gcc -O2 -flto"]),
    debians_zlib_computes_the_same: DIRECTIONS,
    faults_keep_their_signals_and_sections_their_distances: DIRECTIONS,
    a_stated_signature_carries_structures: DIRECTIONS,
    the_object_suits_other_linkers_and_does_not_depend_on_threads: DIRECTIONS,
];

const ROUTINES: [&str; 8] =
    ["checksum", "arithmetic", "wide_multiply", "sort", "walk", "interpret", "polynomial", "shout"];

#[derive(Clone, Copy)]
struct Build(Direction, &'static str);

fn builds(compilers: &[&'static str]) -> Vec<Build> {
    compilers.iter().flat_map(|&compiler| DIRECTIONS.map(|direction| Build(direction, compiler))).collect()
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.0, self.1)
    }
}

impl Build {
    fn library(self, folder: &Folder, source: &str, flags: &str) {
        let (compiler, options) = self.1.split_once(' ').expect("a build has options");
        let compiler = format!("{} {options} {flags} -w -fwrapv -shared -fPIC", self.0.source.tool(compiler));
        folder.compiler(&compiler, &format!("translation/{source}"), "liboriginal.so").succeed();
    }
}

fn only<'a>(names: &[&'a str]) -> Vec<&'a str> {
    names.iter().flat_map(|&name| ["--only", name]).collect()
}

fn compiled_code_computes_the_same(folder: &Folder, build @ Build(direction, compiler): Build) {
    build.library(folder, "features.c", "-g");
    direction.translate(folder, "liboriginal.so").args(only(&["t_*"])).arg("--assume-scalars").succeed();
    let calls = if compiler.contains("-O0") { "-DPARITY=1001" } else { "-DPARITY=3000001" };
    direction.assert_same_results(folder, "features.c", calls, "liboriginal.so");
}

fn scalar_procedures_need_no_debug_information(folder: &Folder, build @ Build(direction, _): Build) {
    build.library(folder, "routines.c", "-s");
    direction.translate(folder, "liboriginal.so").args(only(&ROUTINES)).arg("--assume-scalars").succeed();
    direction.assert_same_results(folder, "routines.c", "", "liboriginal.so");
}

fn signatures_are_read_across_units_and_from_old_definitions(folder: &Folder, build @ Build(direction, _): Build) {
    build.library(folder, "declarations.c", "-g");
    direction.translate(folder, "liboriginal.so").args(only(&["scale", "old_style"])).succeed();
    direction.assert_same_results(folder, "declarations.c", "", "liboriginal.so");
}

fn faults_keep_their_signals_and_sections_their_distances(folder: &Folder, direction: Direction) {
    Build(direction, "gcc -O2").library(folder, "edges.c", "-g");
    direction.translate(folder, "liboriginal.so").args(only(&["t_*"])).succeed();
    direction.assert_same_results(folder, "edges.c", "", "liboriginal.so");
}

fn debians_zlib_computes_the_same(folder: &Folder, direction: Direction) {
    let is_x86 = matches!(direction.source, Architecture::X86_64);
    // The arm64 Python depends on it.
    let foreign = || arm64_root().join("lib/aarch64-linux-gnu/libz.so.1");
    folder.copy(if is_x86 { installed("libz.so.1").to_owned() } else { foreign() }, "libz.so.1");
    let names = ["adler32", "crc32", "crc32_combine", "compress2", "uncompress"];
    direction.translate(folder, "libz.so.1").args(only(&names)).arg("--assume-scalars").succeed();
    direction.assert_same_results(folder, "zlib.c", "", "libz.so.1");
}

fn a_stated_signature_carries_structures(folder: &Folder, direction: Direction) {
    Build(direction, "gcc -O2").library(folder, "features.c", "-s");
    let signatures = [
        "t_spilled(i32, f64, f32, f64, f64, f64, f64, f64, f64, f32, f64, i64) -> f64",
        "t_pair(i64, i64, i64, i64, i64, {i64, i64}, i64) -> {i64, i64}",
        "t_point({f32[3]}, f32) -> {f32[3]}",
        "t_mixed({f64, i32}, u8) -> {f64, i32}",
        "t_box({f64[4]}, i32) -> {f64[4]}",
        "t_record(i32, {i8[37], i64, i16[5]}) -> {i8[37], i64, i16[5]}",
        "t_wide(i32, i128, i128) -> i128",
        "t_complex({f32, f32}) -> {f32, f32}",
        "snprintf(ptr, u64, ptr, ...) -> i32",
    ];
    let stated = signatures.into_iter().flat_map(|signature| ["--signature", signature]);
    direction.translate(folder, "liboriginal.so").args(only(&["t_*"])).args(stated).arg("--assume-scalars").succeed();
    direction.assert_same_results(folder, "features.c", "-DPARITY=11", "liboriginal.so");
}

fn the_object_suits_other_linkers_and_does_not_depend_on_threads(folder: &Folder, direction: Direction) {
    Build(direction, "gcc -O2").library(folder, "routines.c", "-g");
    let objects = ["1", "4"].map(|threads| {
        direction.translate(folder, "liboriginal.so").args(only(&ROUTINES)).env("RAYON_NUM_THREADS", threads).succeed();
        folder.read("translated.o")
    });
    assert!(objects[0] == objects[1]);
    let symbols = folder.run("readelf --wide --symbols translated.o").text();
    let line = |name: &str| symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap_or_default();
    assert!(line("sort").contains("FUNC    GLOBAL") && line("sort.body").contains("FUNC    LOCAL"), "{symbols}");
    assert!(line("strlen").contains(" UND "), "{symbols}");
    installed("ld.lld-19");
    let linker = direction.target.tool("clang-19");
    folder
        .run(&format!("{linker} -fuse-ld=lld -shared -Wl,-z,text,--fatal-warnings translated.o -o linked.so"))
        .succeed();
    direction.assert_same_results(folder, "routines.c", "-no-pie", "liboriginal.so");
}
