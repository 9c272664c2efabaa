//! Where in the source an instruction came from.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use regraft_ir::{Address, ProcedureId, Span};
use regraft_reader::{Function, Line, Lines, ReadOptions, Scope, SourceTable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Component, Instruction, Unit};
use crate::text::names::demangle;

/// A line of a source file, as the debug information names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file's path on the machine where it was compiled.
    pub file: Arc<str>,
    /// The first line is 1.
    pub number: u32,
}

impl SourceLine {
    fn of(line: &Line) -> Self {
        Self { file: Arc::clone(&line.file), number: line.number }
    }
}

/// One copy of a function of the source: a procedure, or a call that was inlined into one.
#[derive(Clone)]
pub struct SourceFunction {
    table: Arc<SourceTable>,
    index: usize,
}

impl SourceFunction {
    fn scope(&self) -> &Scope {
        self.table.scope(self.index)
    }

    /// Its symbol, or its plain name if the debug information has no symbol for it.
    pub fn name(&self) -> Option<&str> {
        self.scope().function.name.as_deref()
    }

    /// The line on which its definition names it.
    pub fn line(&self) -> Option<SourceLine> {
        self.scope().function.defined.as_ref().map(SourceLine::of)
    }

    /// Whether the compiler wrote it, as it does an implicit destructor.
    pub fn is_implicit(&self) -> bool {
        self.scope().function.is_implicit
    }

    /// The function that this copy was inlined into.
    pub fn inlined_into(&self) -> Option<Self> {
        self.scope().caller.map(|index| Self { table: Arc::clone(&self.table), index })
    }
}

impl PartialEq for SourceFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.table, &other.table) && self.index == other.index
    }
}

impl Eq for SourceFunction {}

impl fmt::Debug for SourceFunction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SourceFunction").field("name", &self.name()).field("line", &self.line()).finish()
    }
}

#[derive(Default)]
pub struct SourceCache {
    lines: OnceCell<Option<Lines>>,
    tables: FxHashMap<ProcedureId, Arc<SourceTable>>,
    pub(super) folded: Option<std::rc::Rc<super::block_lines::Folded>>,
}

impl Unit {
    fn lines(&self, options: &ReadOptions) -> Option<&Lines> {
        self.source.lines.get_or_init(|| Lines::of(&self.input.component.path, &self.input.bytes, options)).as_ref()
    }

    /// Opening the tables costs much, so it is done for all the chosen procedures at once, or else for all.
    fn source_table(&mut self, wanted: ProcedureId, options: &ReadOptions) -> &Arc<SourceTable> {
        if !self.source.tables.contains_key(&wanted) {
            let all = self.input.component.procedures.ids();
            let ids: Vec<_> = if self.chosen.contains(&wanted) { self.chosen.clone() } else { all.collect() };
            let spans = ids.iter().map(|&id| self.procedure(id)).map(|it| Span::sized(it.address, it.span.size()));
            let table = Arc::new(self.lines(options).map(|lines| lines.table(spans)).unwrap_or_default());
            self.source.tables.extend(ids.into_iter().chain([wanted]).map(|id| (id, Arc::clone(&table))));
        }
        &self.source.tables[&wanted]
    }
}

/// Without suffixes such as `.cold`. Empty if it has no alias.
fn function_names(procedure: &regraft_ir::Procedure) -> Vec<&str> {
    let symbols = procedure.symbol.iter().filter(|_| !procedure.aliases.is_empty()).chain(&procedure.aliases);
    symbols.filter_map(|symbol| symbol.split('.').next()).collect()
}

/// A constructor has several symbols that demangle alike, and a PDB gives a function a plain name beside its symbol.
fn are_several<'a>(symbols: impl Iterator<Item = &'a str>) -> bool {
    let mut first = FxHashMap::default();
    symbols.into_iter().any(|symbol| {
        let other = *first.entry(symbol.starts_with('?') || symbol.starts_with("_Z")).or_insert(symbol);
        other != symbol && demangle(other) != demangle(symbol)
    })
}

impl Component<'_> {
    /// Whether it has a table of source lines, in its own file or in a separate debug file.
    pub fn has_source_lines(self) -> bool {
        self.unit().lines(&self.program.setup.read_options).is_some()
    }

    /// The chosen procedures that a linker or a compiler made the code of several functions, and those functions.
    pub(crate) fn folded(self) -> (FxHashSet<ProcedureId>, Vec<Function>) {
        let (unit, options) = (&mut *self.unit_mut(), &self.program.setup.read_options);
        let mut folded = FxHashSet::default();
        for id in unit.chosen.clone() {
            let address = unit.procedure(id).address;
            folded.extend(unit.source_table(id, options).is_shared(address).then_some(id));
        }
        let named = unit.chosen.iter().map(|&id| (id, function_names(unit.procedure(id))));
        let named = Vec::from_iter(named.filter(|(_, names)| are_several(names.iter().copied())));
        let names = named.iter().flat_map(|(_, names)| names).copied().collect();
        let mut functions = unit.lines(options).map(|lines| lines.definitions(&names)).unwrap_or_default();
        let defined: FxHashSet<String> = functions.iter().filter_map(|function| function.name.clone()).collect();
        let mut names = FxHashSet::default();
        for (id, own) in named {
            if are_several(own.iter().copied().filter(|&name| defined.contains(name))) {
                folded.insert(id);
                names.extend(own);
            }
        }
        functions.retain(|function| function.name.as_deref().is_some_and(|name| names.contains(name)));
        (folded, functions)
    }
}

impl Instruction<'_> {
    /// The line that it was compiled from. For inlined code, that is a line of the inlined function.
    pub fn source_line(self) -> Option<SourceLine> {
        self.look_up(|table, address| table.line_at(address).map(SourceLine::of))
    }

    /// The function that it was compiled from. For inlined code, that is the inlined function.
    pub fn source_function(self) -> Option<SourceFunction> {
        self.look_up(|table, address| {
            Some(SourceFunction { index: table.scope_at(address)?, table: Arc::clone(table) })
        })
    }

    fn look_up<T>(self, find: impl FnOnce(&Arc<SourceTable>, Address) -> Option<T>) -> Option<T> {
        let (address, component) = (self.address_for_lines()?, self.procedure.component);
        find(component.unit_mut().source_table(self.procedure.id, &component.program.setup.read_options), address)
    }

    /// After an earlier rewrite, only blocks know where they were.
    fn address_for_lines(self) -> Option<Address> {
        let procedure = self.procedure.ir();
        if procedure.span.contains(procedure.address) { self.address() } else { self.block()?.address() }
    }
}
