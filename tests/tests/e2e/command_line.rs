//! Exit statuses, and what goes to which stream.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, product};

claims![
    wrong_usage_exits_with_2: [
        "regraft", "regraft frobnicate", "regraft count", "regraft rewrite file", "regraft inspect file --frobnicate",
        "regraft inspect file --format frobnicate", "regraft inspect file --at frobnicate",
    ],
    help_lists_the_commands,
    the_version_is_that_of_the_workspace,
    time_adds_the_phases_to_standard_error,
    progress_is_not_drawn_into_a_pipe,
    a_reader_that_stops_early_is_no_error: ["text", "json", "dot"],
    a_failed_write_of_results_is_an_error,
];

fn wrong_usage_exits_with_2(folder: &Folder, command: &str) {
    folder.copy(installed("gzip"), "file");
    folder.run(command).attempt().assert_refused(2, &["--help"]);
}

fn help_lists_the_commands(folder: &Folder) {
    let help = folder.run("regraft --help").text();
    for command in ["inspect", "rewrite", "count", "report", "reset"] {
        assert!(help.lines().any(|line| line.trim_start().starts_with(command)), "{help}");
        assert!(folder.run("regraft").args([command, "--help"]).text().contains(&format!("regraft {command}")));
    }
}

fn the_version_is_that_of_the_workspace(folder: &Folder) {
    assert_eq!(folder.run("regraft --version").text(), format!("regraft {}\n", env!("CARGO_PKG_VERSION")));
}

fn time_adds_the_phases_to_standard_error(folder: &Folder) {
    let [plain, timed] =
        ["", "--time"].map(|flag| folder.run(&format!("regraft count -o out {flag}")).arg(installed("gzip")).succeed());
    assert!(timed.stdout.is_empty() && timed.stderr.lines().count() >= plain.stderr.lines().count() + 2, "{timed}");
}

fn progress_is_not_drawn_into_a_pipe(folder: &Folder) {
    let outcome = folder.run("regraft count -o out").arg(installed("perl")).succeed();
    assert!(!outcome.stderr.is_empty() && !outcome.stderr.contains(['\r', '\x1b']), "{outcome}");
}

fn a_reader_that_stops_early_is_no_error(folder: &Folder, format: &str) {
    let pipeline = format!(r#""$0" inspect "$1" --format {format} | read -r -n 1"#);
    let outcome = folder.run("bash -c").arg(pipeline).args([product::binary(), installed("lua5.4")]).succeed();
    assert_eq!(outcome.stderr, "");
}

fn a_failed_write_of_results_is_an_error(folder: &Folder) {
    let redirected = folder.run("bash -c").arg(r#"ulimit -f 1; "$0" inspect "$1" >listing"#);
    redirected.args([product::binary(), installed("gzip")]).attempt().assert_refused(1, &["File too large"]);
}
