//! Names for the new code. A procedure's own name is at its body, so that a breakpoint there sees every call.

use regraft_ir::{Address, Span};

use super::{CodeMap, Table};
use crate::error::Result;
use crate::parallel;

pub struct Symbol {
    pub name: String,
    pub span: Span,
}

pub struct Symbols;

impl Table for Symbols {
    type Written = Vec<Symbol>;

    fn write(self, map: &CodeMap<'_>, _: Address) -> Result<Vec<Symbol>> {
        let symbols = parallel::map(&map.procedures, |new| {
            let name = map.component.procedures[new.id].raw_name().into_owned();
            let stub = Span::new(new.span.start, new.body.start);
            let stub = (!stub.is_empty()).then(|| Symbol { name: format!("{name}.entry"), span: stub });
            [stub, Some(Symbol { name, span: Span::new(new.body.start, new.span.end) })]
        });
        Ok(symbols.into_iter().flatten().flatten().collect())
    }
}
