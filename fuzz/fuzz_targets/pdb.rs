//! A Windows file with any bytes as its PDB is read without a panic, with its names and its lines.

#![cfg_attr(fuzzing, no_main)]

use std::{env, fs, process};

use regraft_ir::{Address, Span};
use regraft_reader::{Lines, ReadOptions};

regraft_fuzz::target!(check);

const MAGIC: &[u8] = b"Microsoft C/C++ MSF 7.00";

/// The input is the file and then its PDB.
fn check(bytes: &[u8]) {
    let Some(start) = bytes.windows(MAGIC.len()).position(|window| window == MAGIC) else { return };
    let path = env::temp_dir().join(format!("regraft-fuzz-{}.exe", process::id()));
    let (pdb, options) = (path.with_extension("pdb"), ReadOptions::default());
    fs::write(&pdb, &bytes[start..]).expect("the temporary folder is writable");
    if let Ok(input) = regraft_reader::read_bytes(&path, bytes[..start].to_vec(), &options)
        && let Some(lines) = Lines::of(&path, &input.bytes, &options)
        && let Some(lookup) = lines.lookup()
    {
        std::hint::black_box(lookup.rows(Span::new(Address(0), Address(u32::MAX.into()))).count());
    }
    fs::remove_file(&pdb).expect("the file was just written");
}
