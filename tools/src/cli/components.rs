//! `--component`, where components are known only by their paths.

use std::path::Path;

use anyhow::{Result, bail};

use crate::engine::component_name::matches;

fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Without patterns, every path is chosen.
pub fn is_chosen(patterns: &[String], path: &Path) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, path))
}

/// Fails if a pattern matches none of the paths.
pub fn check_all_match<'a>(patterns: &[String], paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let paths = Vec::from_iter(paths);
    let names = Vec::from_iter(paths.iter().copied().map(base_name));
    match patterns.iter().find(|pattern| !paths.iter().any(|path| matches(pattern, path))) {
        Some(pattern) => bail!("'{pattern}' matches no component; there are {}", names.join(", ")),
        None => Ok(()),
    }
}
