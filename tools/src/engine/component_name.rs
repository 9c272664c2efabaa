//! What a pattern of `--component` matches.
//!
//! A process shows a library under the name of its file, such as `libstdc++.so.6.0.30`. People know it by the name that
//! programs ask for, which `ldd` shows.

use std::path::Path;

use regraft_reader::DynamicTables;
use wildmatch::WildMatch;

use crate::error::{Error, Result};

/// A glob is matched with the file's base name. A plain name may also be one that leads to the file.
pub fn matches(pattern: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if WildMatch::new(pattern).matches(&name) {
        return true;
    }
    let is_link = || {
        let linked = path.with_file_name(pattern).canonicalize();
        linked.is_ok_and(|linked| path.canonicalize().is_ok_and(|own| own == linked))
    };
    let is_soname = || regraft_reader::open_with_build_id(path).is_ok_and(|(file, _)| has_soname(&file, pattern));
    !pattern.contains(['*', '?'])
        && (has_longer_version(&name, pattern)
            || is_link()
            || (pattern.contains(".so") && path.is_file() && is_soname()))
}

/// Without patterns, every path is chosen.
pub fn is_chosen(patterns: &[String], path: &Path) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, path))
}

/// Fails if a pattern matches none of the paths.
pub fn check_all_match<'a>(patterns: &[String], paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let paths = Vec::from_iter(paths);
    let unmatched = patterns.iter().find(|pattern| !paths.iter().any(|path| matches(pattern, path)));
    unmatched.map_or(Ok(()), |pattern| Err(no_match(pattern, paths.into_iter())))
}

pub fn no_match<'a>(pattern: &str, paths: impl Iterator<Item = &'a Path>) -> Error {
    let names = Vec::from_iter(paths.map(|path| path.file_name().unwrap_or_default().to_string_lossy()));
    Error::not_found(format!("'{pattern}' matches no component; there are {}", names.join(", ")))
}

pub fn has_soname(file: &[u8], name: &str) -> bool {
    DynamicTables::parse(file).and_then(|tables| tables.soname()) == Some(name)
}

/// It needs no file, so it serves for another machine too.
fn has_longer_version(name: &str, short: &str) -> bool {
    let rest = name.strip_prefix(short).and_then(|rest| rest.strip_prefix('.'));
    short.contains(".so") && rest.is_some_and(|rest| rest.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_has_the_names_of_its_shorter_versions() {
        let path = Path::new("/nowhere/libstdc++.so.6.0.30");
        for pattern in ["libstdc++.so.6", "libstdc++.so", "libstdc++*", "libstdc++.so.6.0.30"] {
            assert!(matches(pattern, path), "{pattern}");
        }
        for pattern in ["libstdc++.so.6.0.3", "libstdc++.so.7", "libstdc++", "*.so"] {
            assert!(!matches(pattern, path), "{pattern}");
        }
    }
}
