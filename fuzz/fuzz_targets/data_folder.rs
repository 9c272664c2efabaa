//! Any file of `count`, `cover` or `trace` is refused, or reported in each format and reset without a panic.

#![cfg_attr(fuzzing, no_main)]

#[path = "../../tools/src/commands/mod.rs"]
mod commands;
#[path = "../../tools/src/ready/mod.rs"]
mod ready;

use std::ffi::OsString;
use std::path::Path;

use commands::main_with;
use regraft::internal::{Description, seal};
use regraft_fuzz::{focus, folder_with};
use regraft_ir::stored::counter_file::{HEADER_SIZE, Header};

const FORMATS: [&str; 8] = ["text", "json", "lcov", "drcov", "callgrind", "chrome", "folded", "flamegraph"];

regraft_fuzz::target!(check, parts);

fn parts(bytes: &[u8]) -> focus::Parts {
    let Ok(header) = Header::decode(bytes) else { return Vec::new() };
    let [description_end, slots] = [HEADER_SIZE + header.description_size, header.slots_offset].map(|it| it as usize);
    vec![0..description_end, 0..description_end, slots..bytes.len()]
}

/// No fuzzer guesses a checksum, or keeps the header in step with the description.
fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut header = Header::decode(bytes).ok()?;
    let (description, rest) = bytes.get(HEADER_SIZE as usize..)?.split_at_checked(header.description_size as usize)?;
    let description = seal(description.split_last_chunk::<8>()?.0.to_vec());
    if let Ok(decoded) = Description::decode(&description) {
        header = Header::new(decoded.heading.architecture, decoded.counters() as u64, header.description_size);
    }
    Some([&header.encode(), &description, rest].concat())
}

fn regraft(arguments: &[&str], folder: &Path) {
    main_with(["regraft"].iter().chain(arguments).map(OsString::from).chain([folder.into()]));
}

fn check(bytes: &[u8]) {
    let bytes = mended(bytes).unwrap_or_else(|| bytes.to_vec());
    let is_counts = bytes.get(HEADER_SIZE as usize..).is_some_and(|description| description.starts_with(b"\x05count"));
    let (folder, _) = folder_with(if is_counts { "input.counts" } else { "input.results" }, &bytes);
    let choice = bytes.iter().fold(0usize, |sum, &byte| sum + usize::from(byte));
    regraft(&["report", "--blocks", "--format", FORMATS[choice % FORMATS.len()]], folder.path());
    regraft(&["reset"], folder.path());
    for counts in regraft::Results::open(folder.path()).into_iter().flat_map(regraft::Results::into_profiles) {
        assert!(counts.procedures.iter().all(|it| it.entries.get() == 0 && it.instructions_run() == 0));
    }
}
