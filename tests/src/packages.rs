//! Finds Debian's own programs and libraries, whatever else is on `PATH`.

use std::path::Path;

const PACKAGES: &str = include_str!("../packages.txt");

/// The installed file with this base name. Panics with the package to install if it is missing.
#[track_caller]
pub fn installed(name: &str) -> &'static Path {
    for line in PACKAGES.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let package = words.next().unwrap_or_default();
        if let Some(file) = words.map(Path::new).find(|file| file.ends_with(name)) {
            assert!(file.exists(), "{name} is missing: install the Debian package {package}, or run scripts/setup");
            return file;
        }
    }
    panic!("{name} is not listed in tests/packages.txt");
}
