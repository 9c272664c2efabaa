//! Input past a limit of `docs/limits.md` is refused, and no small file costs much.

mod cores;
mod data_folders;
mod programs;

use std::fs::File;
use std::os::unix::fs::FileExt;

use regraft_tests::folder::Folder;

pub(crate) fn claims() -> Vec<libtest_mimic::Trial> {
    [programs::claims(), cores::claims(), data_folders::claims()].into_iter().flatten().collect()
}

fn open(folder: &Folder, name: &str) -> File {
    File::options().write(true).open(folder.path(name)).expect("the file exists")
}

fn overwrite(folder: &Folder, name: &str, offset: u64, bytes: &[u8]) {
    open(folder, name).write_all_at(bytes, offset).expect("the file is writable");
}

/// What is added takes no disk space.
fn lengthen(folder: &Folder, name: &str, length: u64) {
    open(folder, name).set_len(length).expect("the file system has holes");
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
