//! All that the reader asks of debug information: which line and which function each address belongs to.

use std::path::Path;
use std::sync::Arc;

use regraft_ir::{Address, Signature, Span};
use rustc_hash::{FxHashMap, FxHashSet};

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

    /// What procedures take and give, by their addresses.
    pub fn signatures(&self) -> FxHashMap<Address, Signature> {
        self.0.signatures()
    }

    /// The functions of the source that have these symbols. An alias has none.
    pub fn definitions(&self, symbols: &FxHashSet<&str>) -> Vec<Function> {
        if symbols.is_empty() { Vec::new() } else { self.0.definitions(symbols) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

/// A function of the source.
#[derive(Debug, Default)]
pub struct Function {
    /// Its symbol, or its plain name if the compiler gave none.
    pub name: Option<String>,
    pub defined: Option<Line>,
    /// The compiler wrote it, as it does an implicit destructor.
    pub is_implicit: bool,
}

/// One copy of a function in the code.
#[derive(Debug)]
pub struct Scope {
    pub function: Arc<Function>,
    /// The index of the scope that it is inlined into, which is lower than its own.
    pub caller: Option<usize>,
    /// The line of the call that was inlined.
    pub called: Option<Line>,
}

#[derive(Debug, Default)]
pub struct SourceTable {
    /// Sorted and apart.
    pub(crate) rows: Vec<(Span, Line)>,
    pub(crate) scopes: Vec<Scope>,
    /// Sorted and apart, each with the index of its innermost scope.
    pub(crate) innermost: Vec<(Span, usize)>,
    /// The first line of each sequence, overlapping ones too. Sorted.
    pub(crate) starts: Vec<(Address, Line)>,
}

impl SourceTable {
    /// A linker keeps the first of several copies of a function, and may point the records of the others at it. So
    /// where units overlap, the first one holds.
    pub(crate) fn join(units: Vec<Self>) -> Self {
        let (mut all, mut taken) = (Self::default(), std::collections::BTreeMap::new());
        for unit in units {
            let is_free = |span: Span| taken.range(..span.end).next_back().is_none_or(|(_, &end)| end <= span.start);
            let (first_row, first_scope) = (all.rows.len(), all.scopes.len());
            all.rows.extend(unit.rows.into_iter().filter(|&(span, _)| is_free(span)));
            let innermost = unit.innermost.into_iter().filter(|&(span, _)| is_free(span));
            all.innermost.extend(innermost.map(|(span, scope)| (span, first_scope + scope)));
            all.starts.extend(unit.starts);
            let renumbered = |scope: Scope| Scope { caller: scope.caller.map(|index| first_scope + index), ..scope };
            all.scopes.extend(unit.scopes.into_iter().map(renumbered));
            let runs = all.rows[first_row..].chunk_by(|row, next| row.0.end == next.0.start);
            taken.extend(runs.map(|run| (run[0].0.start, run[run.len() - 1].0.end)));
        }
        all.starts.sort_by_cached_key(|&(start, _)| start);
        keep_apart(&mut all.rows);
        keep_apart(&mut all.innermost);
        all
    }

    /// Whether the code of different places in the source starts here. One file may be spelled in several ways.
    pub fn is_shared(&self, address: Address) -> bool {
        let rest = &self.starts[self.starts.partition_point(|&(start, _)| start < address)..];
        let mut lines = rest.iter().take_while(|&&(start, _)| start == address);
        let place =
            |(_, line): &'_ (Address, Line)| (line.number, line.file.rsplit(['/', '\\']).next().map(str::to_owned));
        lines.next().is_some_and(|first| lines.any(|other| place(other) != place(first)))
    }

    pub fn line_at(&self, address: Address) -> Option<&Line> {
        Span::search(&self.rows, address, |&(span, _)| span).map(|index| &self.rows[index].1)
    }

    /// The index of the innermost scope.
    pub fn scope_at(&self, address: Address) -> Option<usize> {
        Span::search(&self.innermost, address, |&(span, _)| span).map(|index| self.innermost[index].1)
    }

    pub fn scope(&self, index: usize) -> &Scope {
        &self.scopes[index]
    }

    /// The functions that are inlined at an address, the innermost first, and last the one that holds them. Each comes
    /// with the line that it has reached.
    pub fn frames_at(&self, address: Address) -> Vec<(Option<&str>, Option<&Line>)> {
        let (mut frames, mut line, mut next) = (Vec::new(), self.line_at(address), self.scope_at(address));
        while let Some(scope) = next.map(|index| &self.scopes[index]) {
            frames.push((scope.function.name.as_deref(), line));
            (line, next) = (scope.called.as_ref(), scope.caller);
        }
        if frames.is_empty() && line.is_some() {
            frames.push((None, line));
        }
        frames
    }
}

/// Sorts, and drops whatever overlaps an earlier item.
pub(crate) fn keep_apart<T>(items: &mut Vec<(Span, T)>) {
    items.sort_by_key(|(span, _)| span.start);
    items.dedup_by(|next, kept| next.0.start < kept.0.end);
}
