//! The writer on real files, judged by objdump and by running what it writes.

mod code_map;
mod encoders;
mod in_place;
mod veneers;

use std::path::Path;

use regraft_reader::{Input, ReadOptions};
use regraft_tests::folder::Folder;

fn read(path: &Path) -> Input {
    regraft_reader::read_file(path, &ReadOptions::default()).unwrap()
}

fn in_scratch_folder(test: impl FnOnce(&Folder)) {
    let scratch = tempfile::tempdir().unwrap();
    test(&Folder::at(scratch.path()));
}
