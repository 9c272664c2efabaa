//! A component's source lines, which are read when they are first asked for.

use std::rc::Rc;
use std::sync::Arc;

use regraft_ir::{ProcedureId, Span};
use regraft_reader::{Function, Lines, ReadOptions, SourceTable};
use rustc_hash::FxHashSet;

use super::ComponentState;
use crate::text::names::demangle;

/// The chosen procedures into which a linker or a compiler folded several functions, and those functions.
pub struct Folded {
    pub procedures: FxHashSet<ProcedureId>,
    pub functions: Vec<Function>,
}

impl ComponentState {
    pub fn lines(&self, options: &ReadOptions) -> Option<&Lines> {
        self.cache.lines.get_or_init(|| Lines::of(&self.input.component.path, &self.input.bytes, options)).as_ref()
    }

    /// Opening the tables costs much, so it is done for all the chosen procedures at once, or else for all.
    pub fn source_table(&mut self, wanted: ProcedureId, options: &ReadOptions) -> &Arc<SourceTable> {
        if !self.cache.source_tables.contains_key(&wanted) {
            let all = self.input.component.procedures.ids();
            let ids: Vec<_> = if self.chosen.contains(&wanted) { self.chosen.clone() } else { all.collect() };
            let spans = ids.iter().map(|&id| self.procedure(id)).map(|it| Span::sized(it.address, it.span.size()));
            let table = Arc::new(self.lines(options).map(|lines| lines.table(spans)).unwrap_or_default());
            self.cache.source_tables.extend(ids.into_iter().chain([wanted]).map(|id| (id, Arc::clone(&table))));
        }
        &self.cache.source_tables[&wanted]
    }

    pub fn folded(&mut self, options: &ReadOptions) -> Rc<Folded> {
        if let Some(known) = &self.cache.folded {
            return Rc::clone(known);
        }
        let mut folded = FxHashSet::default();
        for id in self.chosen.clone() {
            let address = self.procedure(id).address;
            folded.extend(self.source_table(id, options).is_shared(address).then_some(id));
        }
        let named = self.chosen.iter().map(|&id| (id, function_names(self.procedure(id))));
        let named = Vec::from_iter(named.filter(|(_, names)| are_several(names.iter().copied())));
        let names = named.iter().flat_map(|(_, names)| names).copied().collect();
        let mut functions = self.lines(options).map(|lines| lines.definitions(&names)).unwrap_or_default();
        let defined: FxHashSet<String> = functions.iter().filter_map(|function| function.name.clone()).collect();
        let mut names = FxHashSet::default();
        for (id, own) in named {
            if are_several(own.iter().copied().filter(|&name| defined.contains(name))) {
                folded.insert(id);
                names.extend(own);
            }
        }
        functions.retain(|function| function.name.as_deref().is_some_and(|name| names.contains(name)));
        Rc::clone(self.cache.folded.insert(Rc::new(Folded { procedures: folded, functions })))
    }
}

/// The symbols of a procedure that has aliases, without suffixes such as `.cold`.
fn function_names(procedure: &regraft_ir::Procedure) -> Vec<&str> {
    let symbols = procedure.symbol.iter().filter(|_| !procedure.aliases.is_empty()).chain(&procedure.aliases);
    symbols.filter_map(|symbol| symbol.split('.').next()).collect()
}

/// Whether the symbols are those of several functions.
/// A constructor has several symbols that demangle alike, and a PDB gives a function a plain name beside its symbol.
fn are_several<'a>(symbols: impl Iterator<Item = &'a str>) -> bool {
    // The first plain symbol, and the first mangled one.
    let mut first = [None; 2];
    symbols.into_iter().any(|symbol| {
        let other = *first[usize::from(symbol.starts_with('?') || symbol.starts_with("_Z"))].get_or_insert(symbol);
        other != symbol && demangle(other) != demangle(symbol)
    })
}
