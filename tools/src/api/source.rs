//! Where in the source an instruction came from.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use regraft_ir::{Address, ProcedureId, Span};
use regraft_reader::{Lines, ReadOptions};

use super::{Component, Instruction, Unit};

/// A line of a source file, as the debug information names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file's path on the machine where it was compiled.
    pub file: Arc<str>,
    /// The first line is 1.
    pub number: u32,
}

/// Sorted.
type Rows = Vec<(Span, SourceLine)>;

#[derive(Default)]
pub struct SourceCache {
    lines: OnceCell<Option<Lines>>,
    rows: HashMap<ProcedureId, Rows>,
}

impl Unit {
    fn lines(&self, options: &ReadOptions) -> Option<&Lines> {
        self.source.lines.get_or_init(|| Lines::of(&self.input.component.path, &self.input.bytes, options)).as_ref()
    }

    /// Opening the tables costs much, so it is done for all the chosen procedures at once, or else for all.
    fn read_rows(&self, wanted: ProcedureId, options: &ReadOptions) -> HashMap<ProcedureId, Rows> {
        let Some(lookup) = self.lines(options).and_then(Lines::lookup) else { return [(wanted, Rows::new())].into() };
        let all = Vec::from_iter(self.input.component.procedures.ids());
        let mut files = HashMap::new();
        let of_procedure = |&id: &ProcedureId| {
            let procedure = self.procedure(id);
            let rows = lookup.rows(Span::sized(procedure.address, procedure.span.size())).map(|(span, line)| {
                let file = Arc::clone(files.entry(line.file).or_insert_with(|| Arc::from(line.file)));
                (span, SourceLine { file, number: line.number })
            });
            let mut rows = Rows::from_iter(rows.filter(|(span, _)| !span.is_empty()));
            rows.sort_by_key(|&(span, _)| span);
            (id, rows)
        };
        if self.chosen.contains(&wanted) { &self.chosen } else { &all }.iter().map(of_procedure).collect()
    }
}

impl Component<'_> {
    /// Whether it has a table of source lines, in its own file or in a separate debug file.
    pub fn has_source_lines(self) -> bool {
        self.unit().lines(&self.program.setup.read_options).is_some()
    }
}

impl Instruction<'_> {
    /// The line that it was compiled from. For inlined code, that is a line of the inlined function.
    pub fn source_line(self) -> Option<SourceLine> {
        let (address, id, component) = (self.address_for_lines()?, self.procedure.id, self.procedure.component);
        let mut unit = component.unit_mut();
        if !unit.source.rows.contains_key(&id) {
            let rows = unit.read_rows(id, &component.program.setup.read_options);
            unit.source.rows.extend(rows);
        }
        let rows = &unit.source.rows[&id];
        Span::search(rows, address, |&(span, _)| span).map(|index| rows[index].1.clone())
    }

    /// After an earlier rewrite, only blocks know where they were.
    fn address_for_lines(self) -> Option<Address> {
        let procedure = self.procedure.ir();
        if procedure.span.contains(procedure.address) { self.address() } else { self.block()?.address() }
    }
}
