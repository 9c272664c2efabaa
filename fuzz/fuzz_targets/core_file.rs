//! A core file with any headers and notes is refused, or read, searched and diagnosed without a panic.

#![cfg_attr(fuzzing, no_main)]

use regraft::internal::check_core;
use regraft_fuzz::focus;

regraft_fuzz::target!(check_core, parts);

fn parts(bytes: &[u8]) -> focus::Parts {
    [vec![focus::headers(bytes)], focus::segments(bytes, object::elf::PT_NOTE)].concat()
}
