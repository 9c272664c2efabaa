//! A probe that uses `std`. This file is both a `cdylib` and a module of the tool, which so knows the probe's types.
use std::ffi::{CStr, c_char};
use std::io::Write;

#[regraft::probe(library = "liblog_opens_probes.so")]
pub fn on_open(log: &str, path: *const c_char) {
    // SAFETY: the program passes a path.
    let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
    let mut log = std::fs::File::options().append(true).create(true).open(log).expect("the log can be opened");
    writeln!(log, "{path}").expect("the log can be written");
}
