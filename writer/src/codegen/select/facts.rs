//! Conditions, as the comparisons that decide them. The comparison is made just before each use, so nothing ever has
//! to keep the flags.

use regraft_ir::BinaryOperator::{Or, Subtract};
use regraft_ir::Condition::{self, *};
use regraft_ir::{Relations, Width};

use super::integer::LEFT;
use super::{Constant, Held, Selector, Value};
use crate::codegen::code::{Argument, Class, Instruction, Opcode};

/// The conditions that every instruction set has, apart from their negations.
const CONDITIONS: [Condition; 7] = [Equal, Below, BelowOrEqual, Less, LessOrEqual, Negative, Overflow];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub width: Width,
    pub left: Value,
    pub right: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Known(bool),
    /// The condition holds after subtracting.
    Integers(Pair, Condition),
    Floats(Pair, Relations),
}

impl Fact {
    pub fn compares(width: Width, left: Value, condition: Condition, right: Value) -> Self {
        Self::Integers(Pair { width, left, right }, condition)
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Known(holds) => Self::Known(!holds),
            Self::Integers(pair, condition) => Self::Integers(pair, condition.negated()),
            Self::Floats(pair, relations) => Self::Floats(pair, relations.negated()),
        }
    }
}

impl Selector {
    /// That the value's low bits are not all zero.
    pub fn is_set(&self, width: Width, value: Value) -> Fact {
        match self.narrowed(value, width) {
            Held(held) if let Some(&meaning) = self.meanings.get(&held) => meaning,
            Constant(constant) => Fact::Known(constant != 0),
            _ => Fact::compares(width, value, NotEqual, Constant(0)),
        }
    }

    /// A way to ask with one comparison: the condition, and whether the operands change places.
    fn float_condition(&self, relations: Relations) -> Option<(Condition, bool)> {
        let conditions = CONDITIONS.into_iter().chain(self.isa.has_parity.then_some(EvenParity));
        conditions.flat_map(|condition| [condition, condition.negated()]).find_map(|condition| {
            let asked = Relations::of(condition, self.code.convention.architecture);
            (asked == relations || asked == relations.swapped()).then_some((condition, asked != relations))
        })
    }

    /// Adds a comparison, and gives the condition that then tells the fact. The next instruction must be its user.
    pub fn establish(&mut self, fact: Fact) -> Condition {
        let (comparison, condition) = match fact {
            Fact::Known(holds) => {
                return self.establish(Fact::compares(Width::W32, Constant(holds.into()), NotEqual, Constant(0)));
            }
            Fact::Integers(Pair { width, left, right }, condition) if width < Width::W32 => {
                let [left, right] =
                    [left, right].map(|value| self.binary(LEFT, width, value, Constant((32 - width.bits()).into())));
                return self.establish(Fact::compares(Width::W32, left, condition, right));
            }
            Fact::Integers(Pair { width, left, right }, condition) => {
                let comparison = Instruction::new(Opcode::Compare, width).read(self.general(width, left));
                match self.immediate(Subtract, width, self.narrowed(right, width)) {
                    Some(constant) => (comparison.with(Argument::Immediate(constant)), condition),
                    None => (comparison.read(self.general(width, right)), condition),
                }
            }
            Fact::Floats(pair @ Pair { width, left, right }, relations) => {
                let Some((condition, swaps)) = self.float_condition(relations) else {
                    let fact = self.float_fact_in_parts(pair, relations);
                    return self.establish(fact);
                };
                let [left, right] =
                    if swaps { [right, left] } else { [left, right] }.map(|value| self.vector(width, value));
                (Instruction::new(Opcode::FloatCompare, width).read(left).read(right), condition)
            }
        };
        self.push(comparison);
        condition
    }

    fn float_fact_in_parts(&mut self, pair: Pair, relations: Relations) -> Fact {
        use Relations as R;
        let (negates, relations) =
            if relations.or(R::UNORDERED) == relations { (true, relations.negated()) } else { (false, relations) };
        // Neither instruction set lacks a test for less or greater alone, and x86-64 lacks one for equal.
        let parts = match relations {
            R::EQUAL => [R::LESS.or(R::GREATER), R::UNORDERED],
            _ if relations == R::LESS.or(R::GREATER) => [R::LESS, R::GREATER],
            _ => return Fact::Known(negates),
        };
        let [one, other] = parts.map(|part| self.bit(Fact::Floats(pair, part)));
        let either = self.binary(Or, Width::W32, one, other);
        let fact = self.is_set(Width::W32, either);
        if negates == (relations == R::EQUAL) { fact } else { fact.negated() }
    }

    /// 1 if the fact holds, and else 0.
    pub fn bit(&mut self, fact: Fact) -> Value {
        if let Fact::Known(holds) = fact {
            return Constant(holds.into());
        }
        let (condition, width) = (self.establish(fact), self.isa.condition_width);
        let select = Instruction::new(Opcode::Select(condition), width);
        let mut bit = Held(self.define(Class::Int, select.with(Argument::Immediate(1)).with(Argument::Immediate(0))));
        if width < Width::W32 {
            bit = self.zero_extend(width, bit);
        }
        let Held(held) = bit else { return bit };
        self.narrower.remove(&held);
        self.meanings.insert(held, fact);
        self.sized(Width::W8, held)
    }

    pub fn choose(&mut self, fact: Fact, width: Width, then: Value, otherwise: Value) -> Value {
        let (then, otherwise) = (self.narrowed(then, width), self.narrowed(otherwise, width));
        let width = width.max(Width::W32);
        match (fact, then, otherwise) {
            (Fact::Known(holds), ..) => return self.zero_extend(width, if holds { then } else { otherwise }),
            (_, Constant(1), Constant(0)) => return self.bit(fact),
            (_, Constant(0), Constant(1)) => return self.bit(fact.negated()),
            _ => {}
        }
        let [then, otherwise] = [then, otherwise].map(|value| self.general(width, value));
        let select = Instruction::new(Opcode::Select(self.establish(fact)), width).read(then).read(otherwise);
        let result = self.define_over(Some(1), Class::Int, select);
        self.sized(width, result)
    }
}
