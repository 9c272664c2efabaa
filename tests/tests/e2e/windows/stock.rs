//! Programs and libraries that others built.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::pe::Pe;
use regraft_tests::{claims, sources, wine};

claims![cmake_from_microsofts_tools_throws_and_catches, exceptions_cross_gccs_own_rewritten_libraries];

/// Bad arithmetic and bad JSON are exceptions inside CMake. Its static C++ library has `__CxxFrameHandler4`, with and
/// without `/GS`, and no names.
const SCRIPT: &str = r#"
string(JSON value ERROR_VARIABLE error GET "{\"a\": [1, 2]}" a 7)
string(JSON value ERROR_VARIABLE syntax GET "{]" a)
string(REGEX REPLACE "([a-z]+) ([a-z]+)" "\\2-\\1" swapped "${error}")
string(SHA256 hash "${swapped}")
message(STATUS "${swapped} ${syntax} ${hash}")
math(EXPR quotient "1 / 0")
"#;

fn cmake_from_microsofts_tools_throws_and_catches(folder: &Folder) {
    folder.write("script.cmake", SCRIPT);
    let stock = wine::stock("cmake");
    std::os::unix::fs::symlink(stock.join("share"), folder.path("share")).expect("the folder is writable");
    folder.child("bin").copy(stock.join("bin/cmake.exe"), "cmake.exe");
    let original = wine::run(folder, "bin/cmake.exe -P script.cmake").attempt();
    assert!(original.stderr.contains("divide by zero") && original.text().contains("failed parsing"), "{original}");

    let counting = folder.run("regraft count bin/cmake.exe -o bin/cmake.exe").succeed();
    assert!(counting.stderr.contains("its signature was removed"), "{counting}");
    let output = Pe::parse(folder.read("bin/cmake.exe"));
    assert!(output.has_right_checksum() && output.directory(object::pe::IMAGE_DIRECTORY_ENTRY_SECURITY).is_none());
    wine::run(folder, "bin/cmake.exe -P script.cmake").attempt().assert_same_as(&original);

    folder.run("regraft optimize -o bin/cmake.exe").arg(stock.join("bin/cmake.exe")).succeed();
    wine::run(folder, "bin/cmake.exe -P script.cmake").attempt().assert_same_as(&original);

    let report = folder.report();
    let skipped = report.procedures().filter(|procedure| procedure.skipped.is_some()).count();
    assert!(report.executed_blocks() > 5000 && skipped < 20, "{} ran, {skipped} skipped", report.executed_blocks());
}

fn exceptions_cross_gccs_own_rewritten_libraries(folder: &Folder) {
    wine::compile(folder, "gcc -O2", &[wine::part("thrower.cpp")], "thrower.dll");
    let inputs = [sources::program("windows/cpp_exceptions_keep_their_meaning.cpp"), folder.path("thrower.dll")];
    wine::compile(folder, "gcc -O2", &inputs, "program.exe");
    let original = wine::run(folder, "program.exe").succeed();
    folder.run("regraft count -o .").args(["libstdc++-6.dll", "libgcc_s_seh-1.dll"].map(installed)).succeed();
    wine::run(folder, "program.exe").attempt().assert_same_as(&original);
    let report = folder.report();
    assert_eq!((report.entries("__cxa_throw"), report.entries("__cxa_rethrow")), (4, 1));
}
