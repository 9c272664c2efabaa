//! Flags, as the comparisons that decide them. The target compares again just before each use, so its own flags
//! never have to mean what the source's did.

use regalloc2::RegClass;
use regraft_ir::BinaryOperator::{self, And, Or, Subtract, Xor};
use regraft_ir::Condition::{self, *};
use regraft_ir::{
    Architecture, Comparison, Operand, Operation, Register, RegisterSet, Relations, UnaryOperator, Width,
};

use super::integer::{LEFT, RIGHT};
use super::{Constant, Form, Held, Selector, Value};
use crate::translate::code::Kind;

/// Those that both instruction sets have.
const CONDITIONS: [Condition; 14] = [
    Equal,
    NotEqual,
    Below,
    AboveOrEqual,
    BelowOrEqual,
    Above,
    Less,
    GreaterOrEqual,
    LessOrEqual,
    Greater,
    Negative,
    NotNegative,
    Overflow,
    NoOverflow,
];

/// Each flag, with the condition that says it is set.
pub const FLAGS: [(Register, Condition); 5] = [
    (Register::CARRY, Below),
    (Register::ZERO, Equal),
    (Register::SIGN, Negative),
    (Register::OVERFLOW, Overflow),
    (Register::PARITY, EvenParity),
];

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

/// By the place of each flag in [`FLAGS`]. `None` is a flag that nothing may read.
pub type Facts = [Option<Fact>; 5];

/// An operation whose flags are wanted.
pub struct Arithmetic {
    pub operator: BinaryOperator,
    pub pair: Pair,
    pub result: Value,
    /// Whether the result is needed for itself.
    pub is_kept: bool,
}

impl Selector {
    /// That the value's low bits are not all zero.
    pub(super) fn is_set(&self, width: Width, value: Value) -> Fact {
        match self.narrowed(value, width) {
            Held(held) if let Some(&meaning) = self.meanings.get(&held) => meaning,
            Constant(constant) => Fact::Known(constant != 0),
            _ => Fact::compares(width, value, NotEqual, Constant(0)),
        }
    }

    pub(super) fn condition(&mut self, facts: &Facts, condition: Condition) -> Option<Fact> {
        Some(match condition {
            Below | Equal | Negative | Overflow | EvenParity => {
                facts[FLAGS.iter().position(|&(_, own)| own == condition)?]?
            }
            BelowOrEqual => self.combine(Or, facts[0]?, facts[1]?),
            Less => self.combine(Xor, facts[2]?, facts[3]?),
            LessOrEqual => {
                let less = self.condition(facts, Less)?;
                self.combine(Or, less, facts[1]?)
            }
            _ => self.condition(facts, condition.negated())?.negated(),
        })
    }

    fn combine(&mut self, operator: BinaryOperator, one: Fact, other: Fact) -> Fact {
        match (operator, one, other) {
            (_, Fact::Known(false), fact) | (_, fact, Fact::Known(false)) => return fact,
            (_, Fact::Floats(pair, one), Fact::Floats(same, other)) if pair == same => {
                let (either, both) = (one.or(other), one.negated().or(other.negated()).negated());
                return Fact::Floats(pair, if operator == Or { either } else { either.negated().or(both).negated() });
            }
            (_, Fact::Integers(pair, one), Fact::Integers(same, other)) if pair == same => match (operator, one, other)
            {
                (Or, Below, Equal) => return Fact::Integers(pair, BelowOrEqual),
                (Or, Less, Equal) => return Fact::Integers(pair, LessOrEqual),
                (Xor, Negative, Overflow) => return Fact::Integers(pair, Less),
                _ => {}
            },
            _ => {}
        }
        let (one, other) = (self.bit(one), self.bit(other));
        let both = self.binary(operator, Width::W32, one, other);
        self.is_set(Width::W32, both)
    }

    /// The flags of a result. Those that are not `wanted` are left unknown.
    pub(super) fn flags_of(&mut self, arithmetic: &Arithmetic, wanted: RegisterSet) -> Facts {
        use BinaryOperator::{Add, AddWithCarry, SubtractWithBorrow};
        let &Arithmetic { operator, pair: pair @ Pair { width, left, right }, result, is_kept } = arithmetic;
        let of_result = |condition| Fact::compares(width, result, condition, Constant(0));
        // AArch64's carry is set where `Below` does not hold.
        let is_inverted = self.source == Architecture::Aarch64;
        let carries = |fact: Fact| if is_inverted { fact.negated() } else { fact };
        let subtraction = match (operator, self.narrowed(right, width)) {
            _ if is_kept && !wanted.intersects(RegisterSet::of(&[Register::CARRY, Register::OVERFLOW])) => None,
            (Subtract, _) => Some(pair),
            (Add, Constant(small @ 1..)) if is_inverted => Some(Pair { right: Constant(-small), ..pair }),
            _ => None,
        };
        FLAGS.map(|(flag, condition)| {
            Some(match (condition, operator) {
                _ if !wanted.contains(flag) => return None,
                (EvenParity, _) => {
                    let fold = |this: &mut Self, value, count: i64| {
                        let shifted = this.binary(RIGHT, Width::W32, value, count.into());
                        this.binary(Xor, Width::W32, value, shifted)
                    };
                    let folded = [4, 2, 1].into_iter().fold(result, |value, count| fold(self, value, count));
                    Fact::compares(Width::W32, self.binary(And, Width::W32, folded, Constant(1)), Equal, Constant(0))
                }
                _ if let Some(pair) = subtraction => Fact::Integers(pair, condition),
                (Equal | Negative, _) => of_result(condition),
                (Below, And | Or | Xor) if is_inverted => Fact::Known(true),
                (_, And | Or | Xor) => of_result(condition),
                (Below, Add) => carries(Fact::compares(width, result, Below, left)),
                (Below, AddWithCarry) => carries(self.top_carry(pair, result)),
                (Below, SubtractWithBorrow) => {
                    let [left, result] = [left, result].map(|value| self.unary(UnaryOperator::Not, width, value));
                    self.top_carry(Pair { left, ..pair }, result)
                }
                (_, Add | AddWithCarry | SubtractWithBorrow) => {
                    let changed = self.binary(Xor, width, left, result);
                    let other =
                        self.binary(Xor, width, right, if operator == SubtractWithBorrow { left } else { result });
                    Fact::compares(width, self.binary(And, width, changed, other), Negative, Constant(0))
                }
                _ => return None,
            })
        })
    }

    /// The carry out of the top bit of a sum, whatever came in at the bottom.
    fn top_carry(&mut self, Pair { width, left, right }: Pair, sum: Value) -> Fact {
        let (both, either) = (self.binary(And, width, left, right), self.binary(Or, width, left, right));
        let cleared = self.unary(UnaryOperator::Not, width, sum);
        let passed = self.binary(And, width, either, cleared);
        Fact::compares(width, self.binary(Or, width, both, passed), Negative, Constant(0))
    }

    /// A way to ask with one comparison: the condition, and whether the operands change places.
    fn float_condition(&self, relations: Relations) -> Option<(Condition, bool)> {
        let parity = [EvenParity, OddParity].into_iter().filter(|_| self.is_x86());
        let asks = |condition| {
            [(relations, false), (relations.swapped(), true)]
                .into_iter()
                .find(|&(wanted, _)| Relations::of(condition, self.target) == wanted)
        };
        CONDITIONS.into_iter().chain(parity).find_map(|condition| Some((condition, asks(condition)?.1)))
    }

    /// Adds a comparison, and gives the condition that then tells the fact. The next instruction must be its user.
    pub(super) fn establish(&mut self, fact: Fact) -> Condition {
        let mut form = Form::default();
        let (operation, condition) = match fact {
            Fact::Known(holds) => {
                return self.establish(Fact::compares(Width::W32, Constant(holds.into()), NotEqual, Constant(0)));
            }
            Fact::Integers(Pair { width, left, right }, condition) if width < Width::W32 => {
                let [left, right] =
                    [left, right].map(|value| self.binary(LEFT, width, value, i64::from(32 - width.bits()).into()));
                return self.establish(Fact::compares(Width::W32, left, condition, right));
            }
            Fact::Integers(Pair { width, left, right }, condition) => {
                let left = form.read(self.general(width, left)).into();
                let constant = self.immediate(Subtract, width, self.narrowed(right, width));
                let right = constant.map_or_else(|| form.read(self.general(width, right)).into(), Operand::Immediate);
                (Operation::Compare { comparison: Comparison::Subtract, width, left, right }, condition)
            }
            Fact::Floats(pair @ Pair { width, left, right }, relations) => {
                let Some((condition, swaps)) = self.float_condition(relations) else {
                    let fact = self.float_fact_in_parts(pair, relations);
                    return self.establish(fact);
                };
                let [left, right] =
                    if swaps { [right, left] } else { [left, right] }.map(|value| form.read(self.vector(width, value)));
                (Operation::FloatCompare { width, left, right }, condition)
            }
        };
        self.push(Kind::Compare(operation), form);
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
    pub(super) fn bit(&mut self, fact: Fact) -> Value {
        if let Fact::Known(holds) = fact {
            return Constant(holds.into());
        }
        let (condition, width) = (self.establish(fact), if self.is_x86() { Width::W8 } else { Width::W32 });
        let mut bit = Held(self.define(RegClass::Int, |form, to| Operation::Select {
            condition,
            width,
            to: form.write(to).into(),
            then: 1.into(),
            otherwise: 0.into(),
        }));
        if self.is_x86() {
            bit = self.zero_extend(Width::W8, bit);
        }
        let Held(held) = bit else { return bit };
        self.narrower.remove(&held);
        self.meanings.insert(held, fact);
        self.sized(Width::W8, held)
    }

    pub(super) fn choose(&mut self, fact: Fact, width: Width, then: Value, otherwise: Value) -> Value {
        let (then, otherwise) = (self.narrowed(then, width), self.narrowed(otherwise, width));
        let width = width.max(Width::W32);
        match (fact, then, otherwise) {
            (Fact::Known(holds), ..) => return self.zero_extend(width, if holds { then } else { otherwise }),
            (_, Constant(1), Constant(0)) => return self.bit(fact),
            (_, Constant(0), Constant(1)) => return self.bit(fact.negated()),
            _ => {}
        }
        let (is_x86, then, otherwise) = (self.is_x86(), self.general(width, then), self.general(width, otherwise));
        let condition = self.establish(fact);
        let result = self.define(RegClass::Int, |form, to| {
            let (then, otherwise) = (form.read(then), form.read(otherwise));
            let to = if is_x86 { form.replace(otherwise, to) } else { form.write(to) }.into();
            Operation::Select { condition, width, to, then: then.into(), otherwise: otherwise.into() }
        });
        self.sized(width, result)
    }
}
