//! Makes one call of `malloc` fail, with a replacement that passes the others on.
use std::sync::atomic::{AtomicU64, Ordering};

use regraft::prelude::*;

regraft::setting!(static NTH: u64);
static CALLS: AtomicU64 = AtomicU64::new(0);

#[regraft::replacement]
fn failing(malloc: impl Fn(usize) -> *mut u8, size: usize) -> *mut u8 {
    let number = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    if number == NTH.get() { std::ptr::null_mut() } else { malloc(size) }
}

fn main() -> ExitCode {
    Tool::new(|program| {
        program.set(NTH, program.option("nth")?);
        program.main_component().import("malloc")?.replace_with(failing)
    })
    .option("nth", "N", "The call that fails, from 1")
    .main()
}
