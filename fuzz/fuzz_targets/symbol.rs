//! Any symbol has a name of bounded length.

#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &str| {
    for symbol in [format!("_Z{rest}"), format!("_R{rest}")] {
        assert!(regraft::internal::demangle(&symbol).len() <= symbol.len().max(16 << 10));
    }
});
