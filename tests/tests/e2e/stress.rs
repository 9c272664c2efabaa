//! A short run of the stress test. It has each command left to finish, and then killed.

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::stress::{self, Rounds};
use regraft_tests::{claim, claims};

claims![a_busy_server_loses_nothing_and_nothing_is_left: stress::SERVERS];

fn a_busy_server_loses_nothing_and_nothing_is_left(folder: &Folder, server: &str) {
    claim::require_root();
    let rounds = Rounds { attachments: 30, reflections: 24, seed: 1 };
    let totals = stress::command(Architecture::X86_64, folder, server, rounds).text();
    assert!(totals.starts_with("30 attachments, 24 reflections,") && !totals.contains(" 0 kills"), "{totals}");
}
