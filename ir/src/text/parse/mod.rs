//! From text to the IR, so that a test can state its input as `inspect` would show it.
//!
//! Whatever [`Printer`](super::Printer) prints is accepted, and prints the same again. A procedure with an address
//! stands for one that was read from a file, and so does an instruction with an address. Nothing is verified.
//!
//! The text starts with its instruction set. Other lines state what the printer does not show:
//!
//! ```text
//! architecture x86-64
//! import puts, slot 0x3000, stub 0x1010
//! padding at 0x1020, size 16
//! callee0 @hit clobbers(rax flags), takes list
//! ```
//!
//! Imports and data exist once they are named. A line that starts with `//` is a comment. A native instruction may end
//! in `overwrites(…)`. A bare id, such as `procedure9`, is a target that need not exist.

mod cursor;
mod instruction;
mod operand;
mod procedure;
mod source;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Address, Architecture, Callee, CalleeId, Component, Id, Import, ProcedureId, Register, RegisterSet, Span, Target,
};
pub use cursor::ParseError;
use cursor::{Cursor, Result};
use instruction::Mnemonic;
use source::TextSource;

struct Parser<'a> {
    /// Those that are yet to come, from the last one back.
    lines: Vec<Cursor<'a>>,
    line: Cursor<'a>,
    /// The target that the operands so far have named.
    target: Option<Target>,
    component: Component,
    source: TextSource,
    procedures: FxHashMap<&'a str, ProcedureId>,
    registers: FxHashMap<String, Register>,
    mnemonics: FxHashMap<String, Mnemonic>,
}

pub fn parse(text: &str) -> Result<Component> {
    let lines = text.lines().zip(1..).map(|(line, number)| Cursor::new(number, line));
    let mut lines = Vec::from_iter(lines.filter(|line| !line.is_at_end() && !{ *line }.eat("//")));
    let mut procedures = FxHashMap::default();
    let mut count = 0;
    for mut line in lines.iter().copied() {
        if line.eat("procedure") {
            procedures.entry(line.symbol()).or_insert(ProcedureId::new(count));
            count += 1;
        }
    }
    lines.reverse();

    let mut line = lines.pop().unwrap_or(Cursor::new(1, ""));
    line.expect("architecture")?;
    let architecture =
        line.choose(&Architecture::ALL, |it| it.to_string()).ok_or_else(|| line.expected("an instruction set"))?;
    let general = architecture.general_registers().chain([architecture.convention().stack_pointer]);
    let registers = general.chain(((RegisterSet::ALL | Register::MONITOR) - RegisterSet::GENERAL).iter());
    let parser = Parser {
        lines,
        line,
        target: None,
        component: Component::new("text".into(), architecture),
        source: TextSource::default(),
        procedures,
        registers: registers.map(|register| (architecture.register_name(register), register)).collect(),
        mnemonics: Mnemonic::all(),
    };
    parser.component()
}

impl<'a> Parser<'a> {
    fn component(mut self) -> Result<Component> {
        let mut headings = Vec::new();
        while self.advance_if(|_| true)? {
            let next_callee = CalleeId::new(self.component.changes.callees.len()).to_string();
            if self.line.eat("procedure") {
                headings.push(self.procedure()?);
            } else if self.line.eat("import") {
                self.import_declaration()?;
            } else if self.line.eat("padding at") {
                let start = self.line.address()?;
                self.line.expect(", size")?;
                self.component.padding.push(Span::sized(start, self.line.number()?));
            } else if self.line.eat(&next_callee) {
                self.callee()?;
            } else {
                return Err(self.line.expected(&format!("`procedure`, `import`, `padding` or `{next_callee}`")));
            }
        }
        let source = Arc::new(self.source);
        let procedures = headings.into_iter().enumerate();
        self.component.procedures = procedures.map(|(index, it)| it.finish(ProcedureId::new(index), &source)).collect();
        Ok(self.component)
    }

    /// Checks that the line is used up, and goes on to the next one if that `is_wanted`.
    fn advance_if(&mut self, is_wanted: impl FnOnce(Cursor<'a>) -> bool) -> Result<bool> {
        if !self.line.is_at_end() {
            return Err(self.line.expected("the end of the line"));
        }
        Ok(self.lines.pop_if(|line| is_wanted(*line)).inspect(|&line| self.line = line).is_some())
    }

    fn import_declaration(&mut self) -> Result<()> {
        let name = self.line.symbol().into();
        let slot = self.line.address_after(", slot")?.unwrap_or(Address(0));
        self.component.imports.push(Import { name, slot, stub: self.line.address_after(", stub")? });
        Ok(())
    }

    fn callee(&mut self) -> Result<()> {
        self.line.expect("@")?;
        let (procedure, (clobbers, _)) = (self.procedure_name()?, self.touched("clobbers(")?);
        self.component.changes.callees.push(Callee { procedure, clobbers, takes_list: self.line.eat(", takes list") });
        Ok(())
    }
}
