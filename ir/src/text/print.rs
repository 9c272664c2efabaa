//! From the IR to text.

use std::fmt;

use crate::{
    Arena, Base, BinaryOperator, BlockId, Body, Cfa, Column, Comparison, Component, Contents, Effects, Exposure,
    Extension, Flags, Form, Index, InstructionId, JumpTable, Memory, Operand, Operation, Origin, Procedure,
    ProcedureId, Register, RegisterSet, Row, Rule, Shift, Target, Test, Width,
};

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

/// Shows the operation of one instruction, whose target its operands may name.
struct Operands<'a> {
    printer: &'a Printer<'a>,
    target: Option<Target>,
}

impl Operands<'_> {
    /// `None` for a native one.
    fn operation(&self, operation: Operation) -> Option<String> {
        let show = |operand: Operand| self.operand(operand);
        let assign = |to: Operand, name: &str, width: Width, operands: String| {
            format!("{} = {name}.{} {operands}", show(to), width.bits())
        };
        Some(match operation {
            Operation::Nothing => "nothing".to_owned(),
            Operation::BranchTarget => "branch_target".to_owned(),
            Operation::Move { width, to, from } => assign(to, "move", width, show(from)),
            Operation::Extend { width, to, from, extension } => {
                assign(to.into(), "extend", width, extended(extension, &show(from), 0))
            }
            Operation::AddressOf { width, to, of } => assign(to.into(), "address", width, self.address(of)),
            Operation::Binary { operator, width, to, left, right, flags } => {
                let name = match operator {
                    BinaryOperator::Shift(shift) => shift_name(shift).to_owned(),
                    other => snake_case(other),
                };
                assign(to, &name, width, format!("{}, {}{}", show(left), show(right), flags_note(flags)))
            }
            Operation::Unary { operator, width, to, from, flags } => {
                assign(to, &snake_case(operator), width, show(from) + flags_note(flags))
            }
            Operation::Compare { comparison, width, left, right } => {
                let name = match comparison {
                    Comparison::Subtract => "compare",
                    Comparison::Add => "compare_negated",
                    Comparison::And => "test",
                };
                format!("{name}.{} {}, {}", width.bits(), show(left), show(right))
            }
            Operation::Select { condition, width, to, then, otherwise } => assign(
                to,
                "select",
                width,
                format!("{} if {} else {}", show(then), snake_case(condition), show(otherwise)),
            ),
            Operation::Push(from) => format!("push {}", show(from)),
            Operation::Pop(to) => format!("{} = pop", show(to)),
            Operation::Exchange { register, memory } => {
                format!("exchange {}, {}", show(register.into()), show(memory.into()))
            }
            Operation::CompareExchange { width, old, memory, expected, new } => {
                let operands = [memory.into(), expected.into(), new.into()].map(show).join(", ");
                assign(old.into(), "compare_exchange", width, operands)
            }
            Operation::Fence(fence) => format!("fence {}", snake_case(fence)),
            Operation::Deposit { width, to, from } => assign(to.into(), "deposit", width, show(from.into())),
            Operation::Float { operator, width, to, operands } => {
                let operands = operands.map(|operand| show(operand.into()))[..operator.operand_count()].join(", ");
                assign(to.into(), &format!("float_{}", snake_case(operator)), width, operands)
            }
            Operation::FloatCompare { width, left, right } => {
                format!("float_compare.{} {}, {}", width.bits(), show(left.into()), show(right.into()))
            }
            Operation::ThreadIdentity(to) => format!("{} = thread_identity", show(to.into())),
            Operation::Link => format!("link {}", self.target()),
            Operation::Jump => format!("jump {}", self.target()),
            Operation::Branch(test) => format!("branch {} if {}", self.target(), self.test(test)),
            Operation::Call => format!("call {}", self.target()),
            Operation::IndirectJump(to) => format!("jump {}", show(to)),
            Operation::IndirectCall(to) => format!("call {}", show(to)),
            Operation::Return => "return".to_owned(),
            Operation::SystemCall => "system_call".to_owned(),
            Operation::Trap => "trap".to_owned(),
            Operation::Increment(counter) => format!("increment {counter}"),
            Operation::Flag(counter) => format!("flag {counter}"),
            Operation::Probe(probe) => format!("probe {}", self.printer.body.probes[probe].callee),
            Operation::Native => return None,
        })
    }

    fn target(&self) -> String {
        self.target.map_or_else(|| "?".to_owned(), |target| self.printer.target(target))
    }

    fn test(&self, test: Test) -> String {
        match test {
            Test::Flags(condition) => snake_case(condition),
            Test::Zero { register, width, is_zero } => {
                format!(
                    "{}zero.{} {}",
                    if is_zero { "" } else { "not_" },
                    width.bits(),
                    self.printer.register(register)
                )
            }
            Test::Bit { register, bit, is_set } => {
                format!("bit_{} {}, {bit}", if is_set { "set" } else { "clear" }, self.printer.register(register))
            }
        }
    }

    fn operand(&self, operand: Operand) -> String {
        match operand {
            Operand::Register(register) => self.printer.register(register),
            Operand::Immediate(value) => format!("{}{}", if value < 0 { "-" } else { "" }, magnitude(value)),
            Operand::Memory(memory) => format!("[{}]", self.address(memory)),
            Operand::Extended(index) => self.index(index),
            Operand::Shifted(register, shift, amount) => {
                format!("{}({}, {amount})", shift_name(shift), self.printer.register(register))
            }
        }
    }

    fn index(&self, index: Index) -> String {
        extended(index.extension, &self.printer.register(index.register), index.shift)
    }

    fn address(&self, memory: Memory) -> String {
        let base = match memory.base {
            Base::None => None,
            Base::Register(register) => Some(self.printer.register(register)),
            Base::Target => Some(self.target()),
            Base::Thread => Some("thread".to_owned()),
        };
        let terms = Vec::from_iter(base.into_iter().chain(memory.index.map(|index| self.index(index)))).join(" + ");
        match memory.displacement {
            displacement if terms.is_empty() => self.operand(displacement.into()),
            0 => terms,
            displacement => format!("{terms} {} {}", if displacement < 0 { '-' } else { '+' }, magnitude(displacement)),
        }
    }
}

fn magnitude(value: i64) -> String {
    match value.unsigned_abs() {
        small @ ..256 => small.to_string(),
        large => format!("{large:#x}"),
    }
}

fn extended(extension: Extension, value: &str, shift: u8) -> String {
    let widened = match extension {
        Extension { from: Width::W64, .. } => value.to_owned(),
        Extension { from, signed } => format!("{}{}({value})", if signed { 's' } else { 'u' }, from.bits()),
    };
    if shift == 0 { widened } else { format!("{widened}*{}", 1u64.wrapping_shl(shift.into())) }
}

fn shift_name(shift: Shift) -> &'static str {
    match shift {
        Shift::Left => "shift_left",
        Shift::Right => "shift_right",
        Shift::ArithmeticRight => "shift_right_signed",
        Shift::RotateRight => "rotate_right",
    }
}

fn flags_note(flags: Flags) -> &'static str {
    match flags {
        Flags::Keep => "",
        Flags::Set => " !flags",
        Flags::SetExceptCarry => " !flags-carry",
        Flags::Clobber => " !clobber",
    }
}

/// The name of an enum's variant, as `not_equal` for `NotEqual`.
fn snake_case(variant: impl fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
