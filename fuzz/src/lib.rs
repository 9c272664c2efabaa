//! Makes a program of a check on some bytes.

/// Under `cargo fuzz`, libFuzzer calls the check. Otherwise the program checks the files that it is given, so that a
/// plain build needs no C++ compiler and can replay a crash.
#[macro_export]
macro_rules! target {
    ($check:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $check(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|bytes| $check(&bytes)))
        }
    };
}
