//! What the fuzz targets share.

pub mod code;
pub mod focus;
pub mod program;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

/// Makes a program of a check on some bytes. A second function may name the parts of an input that are worth changing.
///
/// Under `fuzz/run`, libFuzzer calls the check. Otherwise the program checks the files that it is given, so that a
/// plain build needs no C++ compiler and can replay a crash.
#[macro_export]
macro_rules! target {
    ($check:expr) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $check(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|bytes| $check(&bytes)))
        }
    };
    ($check:expr, $parts:expr) => {
        $crate::target!($check);

        const _: fn(&[u8]) -> $crate::focus::Parts = $parts;

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
            match $crate::focus::window(&bytes[..size], &$parts(&bytes[..size]), seed) {
                Some(window) => {
                    let length = window.len();
                    libfuzzer_sys::fuzzer_mutate(&mut bytes[window], length, length);
                    size.min(most)
                }
                None => libfuzzer_sys::fuzzer_mutate(bytes, size, most),
            }
        });
    };
}

/// A temporary folder that holds one file, and the path of that file.
pub fn folder_with(name: &str, content: &[u8]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().expect("the temporary folder is writable");
    let path = folder.path().join(name);
    fs::write(&path, content).expect("the temporary folder is writable");
    (folder, path)
}
