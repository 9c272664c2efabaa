//! From one operation and its operands to text.

use super::Printer;
use crate::text::spelling::{binary_name, comparison_name, extended, flags_note, magnitude, shift_name, snake_case};
use crate::{Base, Index, Memory, Operand, Operation, ProbeCall, Shifted, Target, Test, Value, Width};

/// Shows the operation of one instruction, whose target its operands may name.
pub struct Operands<'a> {
    pub printer: &'a Printer<'a>,
    pub target: Option<Target>,
}

impl Operands<'_> {
    /// `None` for a native one.
    pub fn operation(&self, operation: Operation) -> Option<String> {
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
            Operation::Binary { operator, width, to, left, right, flags } => assign(
                to,
                &binary_name(operator),
                width,
                format!("{}, {}{}", show(left), show(right), flags_note(flags)),
            ),
            Operation::Unary { operator, width, to, from, flags } => {
                assign(to, &snake_case(operator), width, show(from) + flags_note(flags))
            }
            Operation::Compare { comparison, width, left, right } => {
                format!("{}.{} {}, {}", comparison_name(comparison), width.bits(), show(left), show(right))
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
            Operation::Probe(probe) => self.probe(&self.printer.body.probes[probe]),
            Operation::Native => return None,
        })
    }

    fn probe(&self, call: &ProbeCall) -> String {
        let value = |value: &Value| Self { target: value.target(), ..*self }.value(*value);
        format!("probe {}({})", call.callee, Vec::from_iter(call.values.iter().map(value)).join(", "))
    }

    fn value(&self, value: Value) -> String {
        let register = |register| self.printer.register(register);
        match value {
            Value::Constant(constant) => self.operand(constant.into()),
            Value::Register(it) => register(it),
            Value::Variable(it) => format!("variable {}", register(it)),
            Value::Address(memory, _) => format!("address {}", self.address(memory)),
            Value::ShiftedAddress(memory, _, shifted, bytes) => {
                let way = if let Shifted::ByBit(_) = shifted { "by_bit" } else { "if_backward" };
                format!("address {} {way} {}*{bytes}", self.address(memory), register(shifted.register()))
            }
            Value::Load(memory, _) => self.operand(memory.into()),
            Value::Holds(test) => format!("holds {}", self.test(test)),
        }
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
