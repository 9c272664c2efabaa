//! A Windows file and its PDB are refused, or read and rewritten without a panic. The input is the file and then any
//! PDB, as `cat` joins them.

#![cfg_attr(fuzzing, no_main)]

use regraft_fuzz::{focus, folder_with, program};

regraft_fuzz::target!(check, parts);

fn start_of_pdb(bytes: &[u8]) -> usize {
    const MAGIC: &[u8] = b"Microsoft C/C++ MSF 7.00";
    (0..bytes.len()).step_by(512).find(|&start| bytes[start..].starts_with(MAGIC)).unwrap_or(bytes.len())
}

fn check(bytes: &[u8]) {
    let (file, pdb) = bytes.split_at(start_of_pdb(bytes));
    let (_folder, path) = folder_with("input.pdb", pdb);
    program::check_at(&path.with_extension("exe"), file);
}

fn parts(bytes: &[u8]) -> focus::Parts {
    let pdb = start_of_pdb(bytes);
    [vec![[focus::headers(bytes), 0..pdb, pdb..bytes.len()]; 3].concat(), focus::sections(bytes, |_| true)].concat()
}
