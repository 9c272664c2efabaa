//! `--binary`: local copies of the files that a process has loaded.

use std::path::PathBuf;

use anyhow::Result;

use crate::process::live::System;

#[derive(clap::Args)]
#[group(skip)]
pub struct Binaries {
    /// Read a loaded program's or library's code and names from this local copy; may repeat
    #[arg(long, value_name = "FILE", help_heading = "Running processes")]
    binary: Vec<PathBuf>,
}

impl Binaries {
    pub fn register_with(&self, system: &System) -> Result<()> {
        Ok(self.binary.iter().try_for_each(|path| system.use_local_copy(path))?)
    }
}
