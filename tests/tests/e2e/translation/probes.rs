//! Probes that were built for the host, in a target of the other instruction set.

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::{claims, product};

claims![translated_probes_do_what_native_ones_do: ["values", "core", "panic"]];

fn translated_probes_do_what_native_ones_do(folder: &Folder, scenario: &str) {
    let [native, translated] = Architecture::ALL.map(|architecture| {
        let folder = folder.child(architecture.name());
        let tool = || Run::new(&product::example("scenarios"), folder.root());
        folder.compile(&format!("{} -O2", architecture.tool("gcc")), "subjects/arithmetic.c");
        tool().args(["--do", scenario, "program", "-o", "changed"]).succeed();
        let run = architecture.run(&folder, "changed").input("\n\n").succeed();
        (run.text(), run.stderr, tool().arg("report").text())
    });
    assert!(native.2.contains("tally"), "{native:?}");
    assert_eq!(translated, native);
}
