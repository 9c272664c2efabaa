//! Floating point. The conversions that one instruction set lacks are made from those that it has.

use regraft_ir::BinaryOperator::{And, Or, Xor};
use regraft_ir::{Condition, Extension, FloatOperator, Relations, Width};

use super::facts::{Fact, Pair};
use super::integer::RIGHT;
use super::{Constant, Held, Selector, Value};
use crate::codegen::code::{Class, Instruction, Opcode};

const AT_LEAST: Relations = Relations::GREATER.or(Relations::EQUAL);

fn power_of_two(exponent: u32, width: Width) -> Value {
    let number = 2_f64.powi(exponent as i32);
    Constant(if width == Width::W64 { number.to_bits() as i64 } else { (number as f32).to_bits().into() })
}

impl Selector {
    pub fn float(&mut self, operator: FloatOperator, width: Width, operands: [Value; 3]) -> Value {
        let [left, right, _] = operands;
        let result = match operator {
            FloatOperator::Holds(relations) => return self.bit(Fact::Floats(Pair { width, left, right }, relations)),
            FloatOperator::ToInteger { integer, saturates } => return self.truncate(width, integer, saturates, left),
            FloatOperator::FromInteger(Extension { from, signed: false }) if !self.isa.converts_unsigned => {
                self.convert_unsigned(width, from, left)
            }
            _ => self.encode_float(operator, width, &operands),
        };
        self.zero_extend(width, result)
    }

    /// The bits above a float result are unknown.
    fn encode_float(&mut self, operator: FloatOperator, width: Width, operands: &[Value]) -> Value {
        let read = |this: &mut Self, value| match (operator, width) {
            (FloatOperator::FromInteger(integer), _) => this.general(integer.from, value),
            (FloatOperator::Resize, Width::W32) => this.vector(Width::W64, value),
            (FloatOperator::Resize, _) => this.vector(Width::W32, value),
            _ => this.vector(width, value),
        };
        let inputs: Vec<_> = operands[..operator.operand_count()].iter().map(|&value| read(self, value)).collect();
        let (class, replaced) = match operator {
            FloatOperator::ToInteger { .. } => (Class::Int, None),
            FloatOperator::FromInteger(_) => (Class::Float, None),
            FloatOperator::MultiplyAdd => (Class::Float, Some(2)),
            _ => (Class::Float, Some(0)),
        };
        let instruction = inputs.into_iter().fold(Instruction::new(Opcode::Float(operator), width), Instruction::read);
        Held(self.define_over(replaced, class, instruction))
    }

    fn convert_unsigned(&mut self, width: Width, size: Width, from: Value) -> Value {
        let (convert, from) = (FloatOperator::FromInteger(Extension::sign(Width::W64)), self.zero_extend(size, from));
        let small = self.encode_float(convert, width, &[from]);
        if size < Width::W64 {
            return small;
        }
        // Half of it rounds in the same way if its lowest bit is kept.
        let (half, odd) = (self.binary(RIGHT, size, from, Constant(1)), self.binary(And, size, from, Constant(1)));
        let half = self.binary(Or, size, half, odd);
        let half = self.encode_float(convert, width, &[half]);
        let large = self.encode_float(FloatOperator::Add, width, &[half, half]);
        self.choose(Fact::compares(size, from, Condition::Negative, Constant(0)), width, large, small)
    }

    fn truncate(&mut self, width: Width, integer: Extension, saturates: bool, from: Value) -> Value {
        let (size, is_native) = (integer.from, saturates == self.isa.saturates);
        let relates = |relations, right| Fact::Floats(Pair { width, left: from, right }, relations);
        let reaches = |exponent| relates(AT_LEAST, power_of_two(exponent, width));
        let convert = |this: &mut Self, integer: Extension, from| {
            let saturates = this.isa.saturates;
            let result = this.encode_float(FloatOperator::ToInteger { integer, saturates }, width, &[from]);
            this.zero_extend(integer.from, result)
        };
        let lowest = Constant(-1 << (size.bits() - 1));
        if is_native {
            return convert(self, integer, from);
        }
        if !saturates {
            let result = convert(self, integer, from);
            return self.choose(relates(Relations::LESS, power_of_two(size.bits() - 1, width)), size, result, lowest);
        }
        if integer.signed {
            let result = convert(self, integer, from);
            let limited = self.choose(reaches(size.bits() - 1), size, Constant((size.mask() >> 1) as i64), result);
            return self.choose(relates(Relations::UNORDERED, from), size, Constant(0), limited);
        }
        let mut result = convert(self, Extension::sign(Width::W64), from);
        if size == Width::W64 {
            let rest = self.encode_float(FloatOperator::Subtract, width, &[from, power_of_two(63, width)]);
            let rest = convert(self, Extension::sign(size), rest);
            let large = self.binary(Xor, size, rest, lowest);
            result = self.choose(reaches(63), size, large, result);
        }
        let limited = self.choose(reaches(size.bits()), size, Constant(-1), result);
        self.choose(relates(Relations::GREATER, Constant(0)), size, limited, Constant(0))
    }
}
