//! Where in the source an instruction came from.

use std::sync::Arc;

use regraft_ir::Address;
use regraft_reader::{Line, Scope, SourceTable};

use super::Instruction;
use crate::text::formats;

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

identified_by!(SourceFunction, |it| (Arc::as_ptr(&it.table), it.index));

formats!(Debug for SourceFunction, |it, f| {
    f.debug_struct("SourceFunction").field("name", &it.name()).field("line", &it.line()).finish()
});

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
        find(component.state_mut().source_table(self.procedure.id, &component.program.setup().read_options), address)
    }

    /// After an earlier rewrite, only blocks know where they were.
    fn address_for_lines(self) -> Option<Address> {
        let procedure = self.procedure.ir();
        if procedure.span.contains(procedure.address) { self.address() } else { self.block()?.address() }
    }
}
