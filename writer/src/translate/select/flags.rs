//! The source's flags, kept as the comparisons that decide them, so the target's flags never have to imitate them.

use regraft_ir::BinaryOperator::{self, Add, AddWithCarry, And, Or, Subtract, SubtractWithBorrow, Xor};
use regraft_ir::Condition::{self, *};
use regraft_ir::{Register, RegisterSet, UnaryOperator, Width};

use crate::codegen::select::{Constant, Fact, Pair, RIGHT, Selector, Value};

/// Each flag, with the condition that says it is set.
pub const FLAGS: [(Register, Condition); 5] = [
    (Register::CARRY, Below),
    (Register::ZERO, Equal),
    (Register::SIGN, Negative),
    (Register::OVERFLOW, Overflow),
    (Register::PARITY, EvenParity),
];

/// By the place of each flag in [`FLAGS`]. `None` is a flag that nothing may read.
pub type Facts = [Option<Fact>; 5];

impl Selector {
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

    /// The flags of a result, which `is_kept` if it is needed for itself. Those that are not `wanted` are left unknown.
    pub(super) fn flags_of(
        &mut self,
        operator: BinaryOperator,
        pair: Pair,
        result: Value,
        (wanted, is_kept): (RegisterSet, bool),
        is_inverted: bool,
    ) -> Facts {
        let Pair { width, left, right } = pair;
        let of_result = |condition| Fact::compares(width, result, condition, Constant(0));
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
                    let folded = [4, 2, 1].into_iter().fold(result, |value, count| {
                        let shifted = self.binary(RIGHT, Width::W32, value, Constant(count));
                        self.binary(Xor, Width::W32, value, shifted)
                    });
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
}
