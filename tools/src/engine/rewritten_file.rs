//! The steps from a changed component to its file, which the library and the command line share.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regraft_ir::Component;
use regraft_reader::Input;
use regraft_writer::{CounterStore, Loggers, Output};

use crate::output_file;

/// A rewritten file maps its store from the data folder when it runs.
pub fn add_store(_: usize, component: &mut Component, store: CounterStore) -> Option<Loggers> {
    regraft_writer::add_counters(component, store)
}

pub fn link(input: &Input) -> Result<Output<'_>> {
    regraft_writer::write(&input.component, &input.bytes).with_context(|| cannot_rewrite(input))
}

/// Gives it the permissions of the input.
pub fn save(output: Output<'_>, input: &Input, destination: &Path) -> Result<()> {
    let (metadata, name) = (fs::metadata(&input.component.path), destination.display());
    let metadata = metadata.with_context(|| cannot_rewrite(input))?;
    output.warnings.iter().for_each(|warning| log::warn!("{name}: {warning}"));
    if !output_file::write(output, destination, &metadata).with_context(|| format!("cannot write {name}"))? {
        log::warn!("{name} lost the input's set-uid or set-gid bit: its owner or group differs");
    }
    Ok(())
}

fn cannot_rewrite(input: &Input) -> String {
    format!("cannot rewrite {}", input.component.path.display())
}

/// Puts a library of probes where a rewritten file looks for it, and gives that path.
pub fn copy_beside(library: &Path, destination: &Path) -> Result<PathBuf> {
    let copy = destination.with_file_name(library.file_name().unwrap_or_default());
    output_file::copy(library, &copy).with_context(|| format!("cannot write {}", copy.display()))?;
    Ok(copy)
}
