//! Finds Debian's own programs and libraries, whatever else is on `PATH`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::sources::workspace;

/// The installed file with this base name. Panics with the package to install if it is missing.
#[track_caller]
pub fn installed(name: &str) -> &'static Path {
    let Some((package, file)) = find(include_str!("../packages.txt"), name) else {
        panic!("{name} is not listed in tests/packages.txt");
    };
    assert!(file.exists(), "{name} is missing: install the Debian package {package}, or run scripts/setup");
    file
}

/// The file of an arm64 package with this base name.
#[track_caller]
pub fn arm64(name: &str) -> PathBuf {
    let Some((_, file)) = find(include_str!("../packages-arm64.txt"), name) else {
        panic!("{name} is not listed in tests/packages-arm64.txt");
    };
    arm64_root().join(file.strip_prefix("/").expect("listed paths are absolute"))
}

/// Where the arm64 packages are unpacked. They are fetched on first use.
#[track_caller]
pub fn arm64_root() -> PathBuf {
    static UNPACKED: OnceLock<bool> = OnceLock::new();
    let unpack = || Command::new(workspace().join("scripts/arm64-sysroot")).status().is_ok_and(|end| end.success());
    assert!(*UNPACKED.get_or_init(unpack), "the arm64 packages are missing: scripts/arm64-sysroot failed");
    workspace().join("target/arm64/root")
}

/// The package and the path of a file in one of the lists.
fn find(list: &'static str, name: &str) -> Option<(&'static str, &'static Path)> {
    list.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut words = line.split_whitespace();
        Some((words.next()?, words.map(Path::new).find(|file| file.ends_with(name))?))
    })
}
