//! Finding the folder, and naming and listing its files.

use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::results;
use super::slots::CounterFileError;
use crate::error::{Error, ErrorKind, Result};

pub const EXTENSION: &str = "counts";
const LONGEST_STEM: usize = 64;

/// The folder to use when the user names none.
pub fn default() -> PathBuf {
    env::var_os("REGRAFT_DATA").filter(|folder| !folder.is_empty()).unwrap_or_else(|| "regraft.data".into()).into()
}

/// A folder that is named twice is given once, since its results would count twice.
pub fn or_default(named: &[PathBuf]) -> Vec<PathBuf> {
    let real = Vec::from_iter(named.iter().map(|folder| folder.canonicalize().unwrap_or_else(|_| folder.clone())));
    let distinct = named.iter().enumerate().filter(|&(index, _)| !real[..index].contains(&real[index]));
    if named.is_empty() { vec![default()] } else { distinct.map(|(_, folder)| folder.clone()).collect() }
}

/// A name that two rewritten files share only if they can count in the same file. It covers the description, which has
/// a hash of the input, and the release, since releases may share counters among threads in different ways.
pub fn counter_file_name(input: &Path, description: &[u8], force_atomic: bool) -> String {
    let tame = |(index, letter): (usize, char)| match letter {
        '.' | '-' | '+' if index != 0 => letter,
        _ if letter.is_ascii_alphanumeric() => letter,
        _ => '_',
    };
    let base_name = input.file_name().unwrap_or_default().to_string_lossy();
    let stem: String = base_name.chars().take(LONGEST_STEM).enumerate().map(tame).collect();
    let seed = xxh3_64_with_seed(env!("CARGO_PKG_VERSION").as_bytes(), force_atomic.into());
    format!("{stem}-{:016x}.{EXTENSION}", xxh3_64_with_seed(description, seed))
}

/// The files of a folder that have this extension, sorted.
pub fn files(folder: &Path, wanted: &str) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let attempt = format_args!("cannot read the data folder {}", folder.display());
    let mut paths: Vec<PathBuf> = listed.map_err(|cause| Error::wrap(ErrorKind::Read, cause).during(attempt))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == wanted) && path.is_file());
    paths.sort();
    Ok(paths)
}

pub fn holds_block_counts(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

/// Visits each file of results, and gives their number. One that a starting program has not finished is passed over.
pub(super) fn for_each_file(
    folder: &Path,
    verb: &str,
    mut visit: impl FnMut(&Path) -> Result<(), CounterFileError>,
) -> Result<usize> {
    let mut visited = 0;
    for path in [files(folder, results::EXTENSION)?, files(folder, EXTENSION)?].concat() {
        match visit(&path) {
            Ok(()) => visited += 1,
            Err(cause @ CounterFileError::Incomplete) => log::warn!("passing over {}: {cause}", path.display()),
            Err(cause) => {
                return Err(Error::wrap(ErrorKind::Read, cause).during(format!("cannot {verb} {}", path.display())));
            }
        }
    }
    Ok(visited)
}

/// Whether a path is absolute on Windows, so that a rewritten file should remember it as it is.
pub fn is_for_windows(folder: &Path) -> bool {
    matches!(folder.as_os_str().as_encoded_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..] | [b'\\', b'\\', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_is_plain_and_bounded() {
        let name = counter_file_name(Path::new("/opt/.my program, ü"), b"", false);
        assert!(name.starts_with("_my_program___-") && name.ends_with(".counts"), "{name}");
        assert!(counter_file_name(Path::new(&"x".repeat(255)), b"", false).len() < 100);
    }

    #[test]
    fn descriptions_and_ways_of_sharing_stay_apart() {
        let name = |description, force_atomic| counter_file_name(Path::new("lua"), description, force_atomic);
        assert_eq!(name(b"a", false), name(b"a", false));
        assert_ne!(name(b"a", false), name(b"b", false));
        assert_ne!(name(b"a", false), name(b"a", true));
    }
}
