//! An ELF file is refused, or read and rewritten without a panic.

#![cfg_attr(fuzzing, no_main)]

use regraft_fuzz::{focus, program};

regraft_fuzz::target!(program::check, parts);

/// The section headers come last.
fn parts(bytes: &[u8]) -> focus::Parts {
    let ends = [focus::headers(bytes), bytes.len().saturating_sub(2048)..bytes.len()];
    [vec![ends; 4].concat(), focus::sections(bytes, |_| true)].concat()
}
