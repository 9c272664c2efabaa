//! Parsing one instruction.

use rustc_hash::FxHashMap;

use super::operand::{SHIFTS, WIDTHS, conditions};
use super::{Parser, Result};
use crate::text::spelling::{binary_name, comparison_name, flags_note, snake_case};
use crate::{
    BinaryOperator, BlockId, Comparison, CounterId, Effects, Extension, Fence, Flags, FloatOperator, Operand,
    Operation, ProbeCall, Relations, Rounding, Shifted, Target, UnaryOperator, Value,
};

pub struct Parsed<'a> {
    pub kind: Kind<'a>,
    pub target: Option<Target>,
    pub landing_pad: Option<BlockId>,
}

pub enum Kind<'a> {
    Neutral(Operation),
    Probe(ProbeCall),
    Native { assembly: &'a str, effects: Effects },
}

/// What can stand between `=` and a width.
#[derive(Clone, Copy)]
pub enum Mnemonic {
    Move,
    Extend,
    Address,
    Select,
    CompareExchange,
    Deposit,
    Binary(BinaryOperator),
    Unary(UnaryOperator),
    Float(FloatOperator),
}

fn binary_operators() -> impl Iterator<Item = BinaryOperator> {
    use BinaryOperator::*;
    let plain = [Add, AddWithCarry, Subtract, SubtractWithBorrow, Multiply, And, Or, Xor];
    let signed = [false, true].into_iter().flat_map(|signed| [MultiplyHigh { signed }, Divide { signed }]);
    plain.into_iter().chain(signed).chain(SHIFTS.map(Shift)).chain(conditions().into_iter().map(Holds))
}

fn float_operators() -> impl Iterator<Item = FloatOperator> {
    use FloatOperator::*;
    let plain = [Add, Subtract, Multiply, Divide, MultiplyAdd, SquareRoot, Resize];
    let roundings = [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero].map(Round);
    let integers = WIDTHS.into_iter().flat_map(|width| [Extension::zero(width), Extension::sign(width)]);
    let conversions = integers.flat_map(|integer| {
        [FromInteger(integer), ToInteger { integer, saturates: false }, ToInteger { integer, saturates: true }]
    });
    let subsets = [Relations::LESS, Relations::EQUAL, Relations::GREATER, Relations::UNORDERED]
        .into_iter()
        .fold(vec![Relations::NONE], |sets, one| sets.into_iter().flat_map(|set| [set, set.or(one)]).collect());
    plain.into_iter().chain(roundings).chain(conversions).chain(subsets.into_iter().map(Holds))
}

impl Mnemonic {
    /// Each by the name that the printer gives it.
    pub fn all() -> FxHashMap<String, Self> {
        use UnaryOperator::*;
        let fixed = [
            ("move", Self::Move),
            ("extend", Self::Extend),
            ("address", Self::Address),
            ("select", Self::Select),
            ("compare_exchange", Self::CompareExchange),
            ("deposit", Self::Deposit),
        ];
        let mut all = FxHashMap::from_iter(fixed.map(|(name, mnemonic)| (name.to_owned(), mnemonic)));
        all.extend(binary_operators().map(|it| (binary_name(it), Self::Binary(it))));
        all.extend([Negate, Not, ReverseBytes, HighestBit].map(|it| (snake_case(it), Self::Unary(it))));
        all.extend(float_operators().map(|it| (format!("float_{}", snake_case(it)), Self::Float(it))));
        all
    }
}

impl<'a> Parser<'a> {
    pub(super) fn instruction(&mut self) -> Result<Parsed<'a>> {
        let kind = if self.line.eat("native `") {
            self.native()?
        } else if self.line.eat("probe") {
            Kind::Probe(self.probe()?)
        } else {
            Kind::Neutral(self.operation()?)
        };
        let named = self.target.take();
        let target = if self.line.eat("->") { Some(self.expect_target()?) } else { named };
        let landing_pad = self.line.eat(", unwinds to").then(|| self.line.expect_id("block")).transpose()?;
        Ok(Parsed { kind, target, landing_pad })
    }

    fn native(&mut self) -> Result<Kind<'a>> {
        let assembly = self.line.until(&['`']);
        self.line.expect("`")?;
        if self.line.eat("touches everything") {
            return Ok(Kind::Native { assembly, effects: Effects::UNKNOWN });
        }
        let (reads, reads_memory) = self.touched("reads(")?;
        let (writes, writes_memory) = self.touched("writes(")?;
        let (overwrites, _) = self.touched("overwrites(")?;
        let effects = Effects { reads, writes: writes | overwrites, overwrites, reads_memory, writes_memory };
        Ok(Kind::Native { assembly, effects })
    }

    fn probe(&mut self) -> Result<ProbeCall> {
        let (callee, mut values) = (self.line.expect_id("callee")?, Vec::new());
        self.line.expect("(")?;
        while !self.line.eat(")") {
            values.push(if values.is_empty() { self.value()? } else { self.after_comma(Self::value)? });
        }
        Ok(ProbeCall { callee, values: values.into() })
    }

    fn value(&mut self) -> Result<Value> {
        Ok(if self.line.eat("variable") {
            Value::Variable(self.register()?)
        } else if self.line.eat("holds") {
            Value::Holds(self.test()?)
        } else if self.line.eat("address") {
            let (memory, target) = (self.sum()?, self.target.take());
            let shifted = match self.line.choose(&["by_bit", "if_backward"], |it| it) {
                None => return Ok(Value::Address(memory, target)),
                Some("by_bit") => Shifted::ByBit(self.register()?),
                Some(_) => Shifted::IfBackward(self.register()?),
            };
            self.line.expect("*")?;
            Value::ShiftedAddress(memory, target, shifted, self.line.number()?)
        } else if self.line.is_at_number() {
            Value::Constant(self.line.signed()?)
        } else if { self.line }.eat("[") {
            Value::Load(self.memory()?, self.target.take())
        } else {
            Value::Register(self.register()?)
        })
    }

    fn operation(&mut self) -> Result<Operation> {
        use Operation::*;
        if let Some(operation) = self.line.choose(&[Nothing, BranchTarget, Return, SystemCall, Trap], snake_case) {
            return Ok(operation);
        }
        let comparisons = [Comparison::Subtract, Comparison::Add, Comparison::And];
        if let Some(comparison) = self.line.choose(&comparisons, comparison_name) {
            let (width, left) = (self.width()?, self.operand()?);
            return Ok(Compare { comparison, width, left, right: self.after_comma(Self::operand)? });
        }
        let start = self.line;
        Ok(match self.line.word(Some).unwrap_or_default() {
            "jump" if self.takes_target()? => Jump,
            "jump" => IndirectJump(self.operand()?),
            "call" if self.takes_target()? => Call,
            "call" => IndirectCall(self.operand()?),
            "link" if self.takes_target()? => Link,
            "branch" if self.takes_target()? => self.line.expect("if").and_then(|()| self.test()).map(Branch)?,
            "link" | "branch" => return Err(self.line.expected("a target")),
            "push" => Push(self.operand()?),
            "exchange" => Exchange { register: self.register()?, memory: self.after_comma(Self::memory)? },
            "float_compare" => {
                FloatCompare { width: self.width()?, left: self.register()?, right: self.after_comma(Self::register)? }
            }
            "fence" => {
                let fence = self.line.choose(&[self::Fence::Loads, self::Fence::Stores, self::Fence::All], snake_case);
                Operation::Fence(fence.ok_or_else(|| self.line.expected("`loads`, `stores` or `all`"))?)
            }
            "increment" => Increment(self.line.expect_id::<CounterId>("counter")?),
            "flag" => Flag(self.line.number()?),
            word if !word.is_empty() && !self.registers.contains_key(word) => {
                return Err(start.expected("an instruction"));
            }
            _ => {
                self.line = start;
                self.assignment()?
            }
        })
    }

    fn assignment(&mut self) -> Result<Operation> {
        let (start, to) = (self.line, self.operand()?);
        let register = || if let Operand::Register(it) = to { Ok(it) } else { Err(start.expected("a register")) };
        self.line.expect("=")?;
        if self.line.eat("pop") {
            return Ok(Operation::Pop(to));
        } else if self.line.eat("thread_identity") {
            return register().map(Operation::ThreadIdentity);
        }
        let (at_name, name) = (self.line, self.line.until(&['.']));
        let mnemonic = *self.mnemonics.get(name).ok_or_else(|| at_name.expected("an operation and its width"))?;
        let width = self.width()?;
        Ok(match mnemonic {
            Mnemonic::Move => Operation::Move { width, to, from: self.operand()? },
            Mnemonic::Extend => {
                let (extension, from) = self.extended(Self::operand)?;
                Operation::Extend { width, to: register()?, from, extension }
            }
            Mnemonic::Address => Operation::AddressOf { width, to: register()?, of: self.sum()? },
            Mnemonic::Select => {
                let then = self.operand()?;
                let condition = self.line.expect("if").and_then(|()| self.condition())?;
                let otherwise = self.line.expect("else").and_then(|()| self.operand())?;
                Operation::Select { condition, width, to, then, otherwise }
            }
            Mnemonic::CompareExchange => {
                let (memory, expected) = (self.memory()?, self.after_comma(Self::register)?);
                let new = self.after_comma(Self::register)?;
                Operation::CompareExchange { width, old: register()?, memory, expected, new }
            }
            Mnemonic::Deposit => Operation::Deposit { width, to: register()?, from: self.register()? },
            Mnemonic::Binary(operator) => {
                let (left, right) = (self.operand()?, self.after_comma(Self::operand)?);
                Operation::Binary { operator, width, to, left, right, flags: self.flags() }
            }
            Mnemonic::Unary(operator) => {
                Operation::Unary { operator, width, to, from: self.operand()?, flags: self.flags() }
            }
            Mnemonic::Float(operator) => {
                let mut operands = [self.register()?; 3];
                for operand in &mut operands[1..operator.operand_count()] {
                    *operand = self.after_comma(Self::register)?;
                }
                Operation::Float { operator, width, to: register()?, operands }
            }
        })
    }

    fn flags(&mut self) -> Flags {
        let noted = [Flags::SetExceptCarry, Flags::Set, Flags::Clobber];
        self.line.choose(&noted, |flags| flags_note(flags).trim()).unwrap_or(Flags::Keep)
    }
}
