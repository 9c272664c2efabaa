//! From the IR to text.

mod operation;

use std::fmt;

use super::spelling::extended;
use crate::{
    Arena, BlockId, Body, Cfa, Column, Component, Contents, Effects, Exposure, Form, InstructionId, JumpTable, Origin,
    Procedure, ProcedureId, Register, RegisterSet, Row, Rule, Target,
};
use operation::Operands;

/// Shows one procedure, in whole through [`fmt::Display`] or in parts. It lifts the procedure if need be.
pub struct Printer<'a> {
    component: &'a Component,
    procedure: &'a Procedure,
    body: &'a Body,
    show_symbol: &'a dyn Fn(&str) -> String,
    is_landing_pad: Arena<BlockId, bool>,
    remarks: Arena<BlockId, Option<String>>,
}

impl<'a> Printer<'a> {
    /// Every name passes through `show_symbol`, which may demangle it and must make it fit for where it goes.
    pub fn new(component: &'a Component, id: ProcedureId, show_symbol: &'a dyn Fn(&str) -> String) -> Self {
        let procedure = &component.procedures[id];
        let body = procedure.body();
        let mut is_landing_pad = Arena::filled(body.blocks.len(), false);
        body.landing_pads().for_each(|pad| is_landing_pad[pad] = true);
        Self { component, procedure, body, show_symbol, is_landing_pad, remarks: Arena::default() }
    }

    /// Ends the heading of each block with its remark.
    pub fn with_remarks(self, remarks: Arena<BlockId, Option<String>>) -> Self {
        Self { remarks, ..self }
    }

    /// Lines that say what the procedure is.
    pub fn heading(&self) -> String {
        let procedure = self.procedure;
        let mut text = format!("procedure {}", (self.show_symbol)(&procedure.raw_name()));
        if !procedure.span.is_empty() {
            text += &format!(" at {}", procedure.address);
        }
        text += if procedure.origin == Origin::Added { ", added\n" } else { "\n" };
        for alias in &procedure.aliases {
            text += &format!("  alias {}\n", (self.show_symbol)(alias));
        }
        if let Some(obstacle) = &procedure.obstacle {
            text += &format!("  skipped: {obstacle}\n");
        }
        text
    }

    /// A block's lines, without unwind rules.
    pub fn block(&self, block: BlockId) -> String {
        self.block_with(block, |_| None)
    }

    fn block_with(&self, block: BlockId, mut note_before: impl FnMut(InstructionId) -> Option<String>) -> String {
        let mut text = self.block_heading(block);
        for &id in self.body.instructions(block) {
            if let Some(note) = note_before(id) {
                text += &format!("  {:10}{note}\n", "");
            }
            let address = self.body.original_bytes(id).map_or_else(String::new, |bytes| bytes.start.to_string());
            text += &format!("  {address:9} {}\n", self.instruction(id));
        }
        if let Some(next) = self.body.blocks[block].next {
            text += &format!("  {:10}next {}\n", "", self.target(next));
        }
        text
    }

    fn block_heading(&self, id: BlockId) -> String {
        let block = &self.body.blocks[id];
        let mut parts = vec![match block.address() {
            Some(address) => format!("{id} at {address}, size {}", block.size()),
            None => id.to_string(),
        }];
        parts.extend((!block.is_code()).then(|| "data".to_owned()));
        for (number, _) in self.body.entries.iter().enumerate().filter(|&(_, &entry)| entry == id) {
            let exposure = match self.procedure.entries.get(number).map(|entry| entry.exposure) {
                Some(Exposure::Pointer) => " (by pointer)",
                Some(Exposure::Label) => " (by computed jump)",
                Some(Exposure::Linked) | None => "",
            };
            parts.push(format!("entry {number}{exposure}"));
        }
        parts.extend(self.is_landing_pad[id].then(|| "landing pad".to_owned()));
        parts.extend(self.remarks.get(id).cloned().flatten());
        parts.join(", ") + ":\n"
    }

    pub fn instruction(&self, id: InstructionId) -> String {
        let (instruction, target) = (self.body.instruction(id), self.body.target(id));
        let operands = Operands { printer: self, target };
        let mut text = match operands.operation(self.procedure.operation(id)) {
            Some(text) => text,
            None => self.native(id),
        };
        // A native instruction, or a load from a table, has a target that none of its operands shows.
        if let Some(target) = target.map(|target| self.target(target)).filter(|target| !text.contains(target)) {
            text += &format!(" -> {target}");
        }
        let call_site = self.body.frames[instruction.frame].call_site.filter(|_| instruction.flow.is_call());
        if let Some(pad) = call_site.and_then(|site| site.landing_pad) {
            text += &format!(", unwinds to {pad}");
        }
        text
    }

    fn native(&self, id: InstructionId) -> String {
        let assembly = match (self.body.form(id), self.procedure.source()) {
            _ if let Some(encoding) = self.body.encoding(id) => format!("{:02x?}", encoding.bytes),
            (Form::Lifted { address, .. }, Some(source)) => source.disassemble(address),
            _ => "?".to_owned(),
        };
        let effects = self.body.instruction(id).effects;
        if *effects == Effects::UNKNOWN {
            return format!("native `{assembly}` touches everything");
        }
        let reads = self.touched("reads", effects.reads, effects.reads_memory);
        format!("native `{assembly}`{reads}{}", self.touched("writes", effects.writes, effects.writes_memory))
    }

    fn touched(&self, verb: &str, mut registers: RegisterSet, touches_memory: bool) -> String {
        let mut groups = Vec::new();
        for (class, name) in [(RegisterSet::VECTORS, "vectors"), (RegisterSet::FLAGS, "flags")] {
            if (class - registers).is_empty() {
                registers -= class;
                groups.push(name.to_owned());
            }
        }
        groups.extend(touches_memory.then(|| "memory".to_owned()));
        let names: Vec<_> = registers.iter().map(|register| self.register(register)).chain(groups).collect();
        if names.is_empty() { String::new() } else { format!(" {verb}({})", names.join(" ")) }
    }

    fn register(&self, register: Register) -> String {
        self.body.architecture.register_name(register)
    }

    pub fn target(&self, target: Target) -> String {
        let (component, show) = (self.component, self.show_symbol);
        match target {
            Target::Block(block) => block.to_string(),
            Target::Table(table) => table.to_string(),
            Target::Procedure(id, 0) => format!("@{}", show(&component.procedures[id].raw_name())),
            Target::Procedure(id, entry) => format!("@{} entry {entry}", show(&component.procedures[id].raw_name())),
            Target::Import(id) => format!("import({})", show(&component.imports[id].name)),
            Target::ImportSlot(id) => format!("slot({})", show(&component.imports[id].name)),
            Target::Data(id, offset) => {
                let data = &component.data[id];
                let name = if data.name.is_empty() { id.to_string() } else { show(&data.name) };
                match data.contents {
                    Contents::Original(span) => format!("data({name} at {})", span.start.offset(offset.into())),
                    _ if offset == 0 => format!("data({name})"),
                    _ => format!("data({name}{offset:+})"),
                }
            }
        }
    }

    fn table(&self, table: &JumpTable) -> String {
        let format = table.format;
        let mut text = format!("at {}, {}", table.address, extended(format.extension, "entry", format.shift));
        if let Some(base) = format.base {
            text += &format!(" + {base}");
        }
        let name = |target: &Option<Target>| target.map_or_else(|| "null".to_owned(), |target| self.target(target));
        format!("{text}: {}", table.targets.iter().map(name).collect::<Vec<_>>().join(", "))
    }

    fn column(&self, column: Column) -> String {
        let architecture = self.body.architecture;
        if column == architecture.return_address_column() {
            return "return".to_owned();
        }
        let mut registers = architecture.general_registers().chain([architecture.convention().stack_pointer]);
        let register = registers.find(|&register| architecture.column(register) == column);
        register.map_or_else(|| format!("column{}", column.0), |register| self.register(register))
    }

    fn row(&self, row: &Row) -> String {
        let mut text = match row.cfa {
            Cfa::Offset(column, offset) => format!("unwind cfa={}{offset:+}", self.column(column)),
            Cfa::Expression(index) => format!("unwind cfa=expression{index}"),
        };
        for &(column, rule) in &row.rules {
            let rule = match rule {
                Rule::Undefined => "undefined".to_owned(),
                Rule::Same => "same".to_owned(),
                Rule::SavedAt(offset) => format!("[cfa{offset:+}]"),
                Rule::Value(offset) => format!("cfa{offset:+}"),
                Rule::In(other) => self.column(other),
                Rule::SavedAtExpression(index) => format!("[expression{index}]"),
                Rule::ValueExpression(index) => format!("expression{index}"),
            };
            text += &format!(" {}={rule}", self.column(column));
        }
        if row.argument_bytes != 0 {
            text += &format!(" arguments={}", row.argument_bytes);
        }
        text + if row.return_address_is_signed { " signed" } else { "" }
    }
}

impl fmt::Display for Printer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = self.body;
        f.write_str(&self.heading())?;
        let mut shown = None;
        for &block in &body.layout {
            f.write_str(&self.block_with(block, |id| {
                let row = body.unwind.as_ref()?.rows.get(body.frames[body.instruction(id).frame].row as usize)?;
                (shown.replace(row) != Some(row)).then(|| format!("; {}", self.row(row)))
            }))?;
        }
        body.tables.iter().try_for_each(|(id, table)| writeln!(f, "{id} {}", self.table(table)))
    }
}
