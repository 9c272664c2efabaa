//! Where a Windows program's counts go.

use regraft_tests::folder::Folder;
use regraft_tests::{claims, wine};

use super::compile;

claims![
    runs_add_up_in_the_chosen_folder_however_they_end,
    a_program_that_cannot_write_runs_on_with_a_warning: ["", "--atomic-counters"],
    a_library_without_tls_slots_or_code_changes_reports_its_loss,
    a_windows_path_is_kept_as_the_folder,
    processes_that_run_together_lose_no_count,
];

/// It calls `tick` a million times, and is then killed.
const KILLED: &str = "subjects/windows/killed.c";

fn ticks(folder: &Folder, data: &str) -> u64 {
    folder.run("regraft report").arg(data).json().entries("tick")
}

fn runs_add_up_in_the_chosen_folder_however_they_end(folder: &Folder) {
    compile(folder, "msvc -O2", KILLED);
    folder.run("regraft count program.exe --data chosen/früh -o counted.exe").succeed();
    let elsewhere = folder.child("elsewhere");
    let run = || wine::run(&elsewhere, "../counted.exe").env("LC_ALL", "C.UTF-8");
    for run in [run(), run(), run().env("REGRAFT_DATA", "a\\b")] {
        assert_eq!(run.attempt().status.code(), Some(7));
    }
    assert_eq!((ticks(folder, "chosen/früh"), ticks(folder, "elsewhere/a/b")), (2_000_000, 1_000_000));
    folder.run("regraft reset chosen/früh").succeed();
    assert_eq!(ticks(folder, "chosen/früh"), 0);
}

fn a_program_that_cannot_write_runs_on_with_a_warning(folder: &Folder, flags: &str) {
    compile(folder, "msvc -O2", KILLED);
    folder.run(&format!("regraft count {flags} program.exe -o counted.exe")).succeed();
    folder.write("regraft.data", "not a folder");
    let outcome = wine::run(folder, "counted.exe").attempt();
    assert_eq!((outcome.status.code(), outcome.text().trim(), outcome.stderr.lines().count()), (Some(7), "ticked", 1));
    assert!(outcome.stderr.starts_with("regraft: cannot record counts in regraft.data\\program.exe-"), "{outcome}");
}

fn a_library_without_tls_slots_or_code_changes_reports_its_loss(folder: &Folder) {
    compile(folder, "gcc -O2", "subjects/windows/no_tls_slots.c");
    wine::compile(folder, "gcc -O2", &[wine::part("plugin.c")], "original.dll");
    folder.run("regraft count original.dll -o plugin.dll").succeed();
    let outcome = wine::run(folder, "program.exe").succeed();
    assert!(outcome.text().trim() == "done" && outcome.stderr.contains("cannot record counts"), "{outcome}");
    let report = folder.run("regraft report").succeed();
    assert!(report.stderr.contains("2 threads could not get counters"), "{report}");
}

/// Wine's drive `Z:` is the root folder.
fn a_windows_path_is_kept_as_the_folder(folder: &Folder) {
    compile(folder, "msvc -O2", KILLED);
    let path = format!("Z:{}", folder.path("counts").display()).replace('/', "\\");
    folder.run("regraft count program.exe -o counted.exe --data").arg(path).succeed();
    wine::run(folder, "counted.exe").attempt();
    assert_eq!(ticks(folder, "counts"), 1_000_000);
}

fn processes_that_run_together_lose_no_count(folder: &Folder) {
    compile(folder, "msvc -O2 -DTICKS=20000000", KILLED);
    folder.run("regraft count program.exe -o counted.exe").succeed();
    std::thread::scope(|scope| {
        for run in [(); 4].map(|()| wine::run(folder, "counted.exe")) {
            scope.spawn(|| run.attempt());
        }
    });
    assert_eq!(ticks(folder, "regraft.data"), 80_000_000);
}
