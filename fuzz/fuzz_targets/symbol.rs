//! Any symbol has a name of bounded length.

#![cfg_attr(fuzzing, no_main)]

regraft_fuzz::target!(check);

fn check(bytes: &[u8]) {
    let rest = String::from_utf8_lossy(bytes);
    for symbol in [format!("_Z{rest}"), format!("_R{rest}")] {
        assert!(regraft::names::demangle(&symbol).len() <= symbol.len().max(16 << 10));
    }
}
