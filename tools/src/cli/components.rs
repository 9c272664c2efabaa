//! `--component`, where components are known only by their paths.

use std::path::Path;

use anyhow::{Result, bail};
use wildmatch::WildMatch;

fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Without patterns, every path is chosen.
pub fn is_chosen(patterns: &[String], path: &Path) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&base_name(path)))
}

/// Fails if a pattern matches none of the paths.
pub fn check_all_match<'a>(patterns: &[String], paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let names = Vec::from_iter(paths.into_iter().map(base_name));
    match patterns.iter().find(|pattern| !names.iter().any(|name| WildMatch::new(pattern).matches(name))) {
        Some(pattern) => bail!("'{pattern}' matches no component; there are {}", names.join(", ")),
        None => Ok(()),
    }
}
