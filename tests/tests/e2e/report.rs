//! What `report` shows.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

claims![text_leads_with_the_hottest_procedure, json_uses_the_addresses_of_the_original, folders_are_merged];

const TICKS: &str = "subjects/ticks.c";

fn text_leads_with_the_hottest_procedure(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("./counted 900").succeed();
    let text = folder.run("regraft report regraft.data").text();
    let row = |name| text.lines().position(|line| line.split_whitespace().any(|word| word == name));
    let (Some(tick), Some(tock)) = (row("tick"), row("tock")) else { panic!("a procedure is missing from {text}") };
    assert!(tick < tock, "{text}");
    assert!(text.lines().nth(tick).is_some_and(|line| line.contains("900") && line.contains('%')), "{text}");
}

fn json_uses_the_addresses_of_the_original(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("./counted").succeed();
    let (report, original) = (folder.report(), folder.elf("program"));
    assert_eq!(report.kind, "report");
    for (name, count) in [("tick", 100), ("tock", 10), ("never", 0)] {
        let (procedure, address) = (report.procedure(name), original.address_of(name));
        assert_eq!((procedure.address, procedure.count), (address, Some(count)));
        assert_eq!((procedure.blocks[0].address, procedure.blocks[0].count), (address, Some(count)));
    }
}

fn folders_are_merged(folder: &Folder) {
    folder.compile_and_count("gcc -O2", TICKS);
    folder.run("./counted 30").env("REGRAFT_DATA", "monday").succeed();
    folder.run("./counted 12").env("REGRAFT_DATA", "tuesday").succeed();
    assert_eq!(folder.run("regraft report monday tuesday").json().entries("tick"), 42);
    assert_eq!(folder.run("regraft report monday tuesday ./monday/").json().entries("tick"), 42);
}
