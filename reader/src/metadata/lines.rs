//! All that the reader asks of debug information.

use std::path::Path;

use regraft_ir::{Address, Signature, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::source_table::{Function, SourceTable};
use crate::{FileBytes, ReadOptions, format, spans};

/// Damaged information gives no answer.
pub trait DebugFormat: Send + Sync {
    /// `wanted` is sorted and apart.
    fn table(&self, wanted: &[Span]) -> SourceTable;
    fn definitions(&self, symbols: &FxHashSet<&str>) -> Vec<Function>;
    fn signatures(&self) -> FxHashMap<Address, Signature>;
}

/// The debug information of one file.
pub struct Lines(pub(crate) Box<dyn DebugFormat>);

impl Lines {
    /// `bytes` are those of the file at `path`. `None` means that no line table was found.
    pub fn of(path: &Path, bytes: &FileBytes, options: &ReadOptions) -> Option<Self> {
        let lines = (format::detect(bytes).lines)(path, bytes, options);
        if lines.is_none() {
            log::debug!("{}: no line table was found", path.display());
        }
        lines
    }

    /// The lines and functions of some code. Only the compilation units that hold it are read.
    pub fn table(&self, wanted: impl IntoIterator<Item = Span>) -> SourceTable {
        self.0.table(&spans::merged(wanted.into_iter().collect()))
    }

    /// The functions of the source that have these symbols. An alias has none.
    pub fn definitions(&self, symbols: &FxHashSet<&str>) -> Vec<Function> {
        if symbols.is_empty() { Vec::new() } else { self.0.definitions(symbols) }
    }
}

/// What procedures take and give, by their addresses.
pub fn signatures(debug: &Lines) -> FxHashMap<Address, Signature> {
    debug.0.signatures()
}
