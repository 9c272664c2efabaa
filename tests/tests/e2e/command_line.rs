//! Exit statuses, and what goes to which stream.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, product};

claims![
    wrong_usage_exits_with_2: [
        "regraft", "regraft frobnicate", "regraft count", "regraft rewrite file", "regraft inspect file --frobnicate",
        "regraft inspect file --format frobnicate", "regraft inspect file --at frobnicate",
        "regraft inspect --frobnicate -- file", "regraft ps --remote-command frobnicate",
        "regraft rewrite file -o out --binary file", "regraft count file -o out --override-seccomp",
    ],
    wrong_usage_with_a_command_exits_with_125: ["count --frobnicate", "cover --format json", "watch --limit 0"],
    completions_offer_commands_and_flags,
    components_are_chosen_by_name_in_files_and_reports,
    a_tools_report_may_be_read_in_part,
    the_log_gives_reasons_only_when_asked: ["regraft", "tool"],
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

fn wrong_usage_with_a_command_exits_with_125(folder: &Folder, flags: &str) {
    folder.run(&format!("regraft {flags} -- echo ran")).attempt().assert_refused(125, &["--help"]);
}

fn help_lists_the_commands(folder: &Folder) {
    let help = folder.run("regraft --help").text();
    for command in ["inspect", "rewrite", "count", "report", "reset"] {
        assert!(help.lines().any(|line| line.trim_start().starts_with(command)), "{help}");
        let own = folder.run("regraft").args([command, "--help"]).text();
        assert!(own.split_once("Examples:").unwrap().1.contains(&format!("regraft {command}")), "{own}");
    }
}

fn completions_offer_commands_and_flags(folder: &Folder) {
    folder.write("script", folder.run("regraft completions bash").text());
    let complete = r#"source ./script; COMP_WORDS=(regraft "$@"); COMP_CWORD=$#
        _regraft regraft "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let offers = |words: &[&str]| folder.run("bash -c").args([complete, "bash"]).args(words).text();
    assert_eq!(offers(&["opt"]), "optimize\n");
    assert_eq!(offers(&["watch", "--on-cr"]), "--on-crash\n");
    assert_eq!(offers(&["report", "--format", "fl"]), "flamegraph\n");
}

fn components_are_chosen_by_name_in_files_and_reports(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/answer.c");
    folder.write_program("other", &[folder.read("program"), b"another build".to_vec()].concat());
    folder.run("regraft count program other -o counted").succeed();
    for program in ["counted/program", "counted/other"] {
        folder.run(program).attempt();
    }
    let chosen = folder.run("regraft report --component oth*").json().components;
    assert_eq!(Vec::from_iter(chosen.iter().map(|component| &*component.path)), ["other"]);
    for command in ["report", "inspect program"] {
        let outcome = folder.run(&format!("regraft {command} --component libz*")).attempt();
        outcome.assert_refused(1, &["libz*", "there are", "program"]);
    }
}

fn a_tools_report_may_be_read_in_part(folder: &Folder) {
    let tool = product::example("count_blocks");
    folder.run("env").arg(&tool).arg(installed("lua5.4")).args(["-o", "lua"]).succeed();
    folder.run("./lua -v").succeed();
    let outcome = folder.run("bash -o pipefail -c").arg(r#""$0" report | read -r"#).arg(tool).succeed();
    assert_eq!(outcome.stderr, "");
}

fn the_log_gives_reasons_only_when_asked(folder: &Folder, program: &str) {
    let start = || match program {
        "regraft" => folder.run("regraft count"),
        _ => folder.run("env").arg(product::example("count_blocks")),
    };
    let launch = || start().args(["--child", "true", "--", "env", "/bin/true"]);
    let (quiet, logged) = (launch().succeed(), launch().env("REGRAFT_LOG", "debug").succeed());
    let (reasons, others): (Vec<_>, Vec<_>) = logged.stderr.lines().partition(|line| line.starts_with("[DEBUG "));
    assert!(reasons.iter().any(|line| line.ends_with(r#"["env"], which is not chosen"#)), "{logged}");
    assert_eq!(others, Vec::from_iter(quiet.stderr.lines()));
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
