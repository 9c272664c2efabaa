//! Telling of results that were left in processes.

use std::path::PathBuf;

use anyhow::Result;

use super::place::Failures;
pub use crate::process::session::pending::forget_lost;
use crate::process::session::pending::losses;

/// Fails if results that were meant for these folders may never come.
pub fn check(folders: &[PathBuf]) -> Result<()> {
    let mut failures = Failures::default();
    losses(folders)?.into_iter().for_each(|loss| failures.add(loss.into()));
    failures.into_result()
}
