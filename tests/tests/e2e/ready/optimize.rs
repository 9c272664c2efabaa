//! `optimize`.

use regraft_tests::architecture::Architecture::{self, X86_64};
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, workloads};

use super::prepare;

claims![
    a_stock_program_behaves_the_same_on_other_input: ["lua5.4", "python3.11"],
    hot_code_comes_first_and_cold_code_still_runs: Architecture::ALL,
    the_output_can_be_counted_again,
    a_profile_of_something_else_is_refused,
];

const PATHS: (&str, &str) = ("gcc -O1", "subjects/paths.c");

fn a_stock_program_behaves_the_same_on_other_input(folder: &Folder, program: &str) {
    folder.copy(installed(program), "program");
    folder.run("regraft count program -o counted").succeed();
    folder.run(if program == "lua5.4" { "./counted -e print(1)" } else { "./counted -S -c print(1)" }).succeed();
    folder.run("regraft optimize program --data regraft.data -o optimized").succeed();
    let arguments = workloads::short(program, folder);
    let run = |file| folder.run(file).args(&arguments);
    run("./optimized").attempt().assert_same_as(&run("./program").succeed());
}

fn optimize_for_b(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, PATHS, "count");
    architecture.run(folder, "changed").arg("b").succeed();
    folder.run("regraft optimize program -o optimized").succeed();
}

fn hot_code_comes_first_and_cold_code_still_runs(folder: &Folder, architecture: Architecture) {
    optimize_for_b(folder, architecture);
    let (old, new) = (folder.elf("program"), folder.elf("optimized"));
    let moved = |name| new.addresses_of(name).find(|&address| !old.maps(address));
    let order = ["main", "for_b", "leave", "main.cold"].map(|name| moved(name).unwrap_or_else(|| panic!("{name}")));
    assert!(order.is_sorted() && moved("never").is_none() && moved("for_a").is_none(), "{order:x?}");
    for choice in ["a", "b"] {
        let run = |program| architecture.run(folder, program).arg(choice).attempt();
        run("optimized").assert_same_as(&run("program"));
    }
}

fn the_output_can_be_counted_again(folder: &Folder) {
    optimize_for_b(folder, X86_64);
    folder.run("regraft count optimized --data again -o counted").succeed();
    folder.assert_same_behaviour("./program a", "./counted a");
    let report = folder.run("regraft report again").json();
    assert_eq!(["main", "for_a", "for_b"].map(|name| report.entries(name)), [1, 1, 0]);
}

fn a_profile_of_something_else_is_refused(folder: &Folder) {
    optimize_for_b(folder, X86_64);
    folder.remove("optimized");
    let optimize = |data| folder.run("regraft optimize program -o optimized --data").arg(data).attempt();
    prepare(X86_64, folder, ("gcc -O2", PATHS.1), "cover --data covered");
    folder.run("./changed b").succeed();
    optimize("regraft.data").assert_refused(1, &["different build", "program"]);
    optimize("covered").assert_refused(1, &["no profile", "regraft count"]);
    assert!(!folder.path("optimized").exists());
}
