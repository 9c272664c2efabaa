//! Any memory in a core file is searched for leaks without a panic, and the blocks that are reported lie apart.

#![cfg_attr(fuzzing, no_main)]

use regraft::reflect::Snapshot;
use regraft_fuzz::{focus, folder_with};

regraft_fuzz::target!(check, |bytes| focus::segments(bytes, object::elf::PT_LOAD));

fn check(bytes: &[u8]) {
    let (_folder, path) = folder_with("core", bytes);
    let Ok(report) = Snapshot::open(path).and_then(|snapshot| snapshot.leaks()) else { return };
    assert!(report.leaks.is_sorted_by(|one, next| one.address + one.size <= next.address));
    assert_eq!(report.groups.iter().map(|group| group.lost).sum::<u64>(), report.leaks.len() as u64);
}
