//! What each neutral operation of a graph does to the source's registers and flags.

use regraft_ir::BinaryOperator::{self, Add, AddWithCarry, And, Subtract, SubtractWithBorrow};
use regraft_ir::{
    Base, Comparison, Condition, Fence, Flags, Index, Memory, Operand, Operation, RegisterSet, Relations, Shift,
    UnaryOperator, Width,
};

use super::flags::{FLAGS, Facts};
use super::{Walker, flag_place};
use crate::codegen::Class;
use crate::codegen::select::{Constant, Fact, LEFT, Location, Pair, Start, Value};
use crate::translate::demand::Demand;
use crate::translate::error::Reason;
use crate::translate::graph::Place;

impl Walker<'_> {
    fn index(&mut self, index: Index, width: Width) -> (Value, u8) {
        let value = self.state.get(index.register);
        (if index.extension.from < width { self.selector.extend(index.extension, value) } else { value }, index.shift)
    }

    fn location(&mut self, memory: Memory, place: Option<Place>, width: Width) -> Result<Location, Reason> {
        let start = match (memory.base, place) {
            (Base::Target, Some(place)) => self.start(place)?,
            (Base::Register(base), _) => Location::at(Start::Value(self.state.get(base)), memory.displacement),
            _ => Location::at(Start::Value(Constant(0)), memory.displacement),
        };
        Ok(Location { index: memory.index.map(|index| self.index(index, width)), ..start })
    }

    fn operand(&mut self, operand: Operand, width: Width) -> Value {
        match operand {
            Operand::Register(register) => self.state.get(register),
            Operand::Immediate(constant) => Constant(constant),
            Operand::Shifted(register, shift, count) => {
                let value = self.state.get(register);
                self.selector.binary(BinaryOperator::Shift(shift), width, value, Constant(count.into()))
            }
            Operand::Extended(index) => {
                let (value, shift) = self.index(index, width);
                self.selector.binary(LEFT, width, value, Constant(shift.into()))
            }
            Operand::Memory(_) => unreachable!("a graph's loads stand alone"),
        }
    }

    /// x86-64 keeps every order but that of a store with a later load. Other threads cannot see the difference in
    /// constants, or in a frame whose address they never get.
    fn keep_order(&mut self, fence: Fence, place: Option<Place>) {
        let may_be_shared = match place {
            Some(Place::Frame(_)) => self.view.own.shares_frame,
            Some(Place::Image(address)) => !self.translator.image.is_constant(address),
            place => place != Some(Place::Guard),
        };
        if may_be_shared && self.translator.image.isa.orders_memory && !self.translator.request.relaxes_order {
            self.selector.fence(fence);
        }
    }

    pub(super) fn operation(
        &mut self,
        operation: Operation,
        place: Option<Place>,
        is_vector: bool,
        after: &Demand,
    ) -> Result<(), Reason> {
        let (is_pure, wanted) = (matches!(place, Some(Place::Frame(_))), after.among(RegisterSet::FLAGS));
        let (to, width, value) = match operation {
            Operation::Move { width, to: Operand::Memory(to), from } => {
                let (value, location) = (self.operand(from, width), self.location(to, place, Width::W64)?);
                self.keep_order(Fence::Stores, place);
                self.selector.store(width, location, value);
                return Ok(());
            }
            Operation::Extend { width, to, from: Operand::Memory(from), extension } => {
                let location = self.location(from, place, Width::W64)?;
                let class = if is_vector { Class::Float } else { Class::Int };
                let value = self.selector.load(extension, class, location, is_pure);
                self.keep_order(Fence::Loads, place);
                (to.into(), width, value)
            }
            Operation::Move { width, to, from } => (to, width, self.operand(from, width)),
            Operation::Extend { width, to, from, extension } => {
                let value = self.operand(from, extension.from);
                (to.into(), width, self.selector.extend(extension, value))
            }
            Operation::AddressOf { width, to, of } => {
                let location = self.location(of, place, width)?;
                (to.into(), width, self.selector.address(width, location))
            }
            Operation::Binary { operator, width, to, left, right, flags } => {
                let is_kept = matches!(to, Operand::Register(to) if after.of(to).is_some());
                (to, width, self.arithmetic(operator, width, [left, right], flags, (wanted, is_kept))?)
            }
            Operation::Compare { comparison, width, left, right } => {
                let operator = match comparison {
                    Comparison::Subtract => Subtract,
                    Comparison::Add => Add,
                    Comparison::And => And,
                };
                return self.arithmetic(operator, width, [left, right], Flags::Set, (wanted, false)).map(drop);
            }
            Operation::Unary { operator, width, to, from, flags } => {
                if operator == UnaryOperator::Negate {
                    self.arithmetic(Subtract, width, [0.into(), from], flags, (wanted, false))?;
                }
                let from = self.operand(from, width);
                (to, width, self.selector.unary(operator, width, from))
            }
            Operation::Select { condition, width, to, then, otherwise } => {
                let fact = self.condition(condition)?;
                let [then, otherwise] = [then, otherwise].map(|operand| self.operand(operand, width));
                (to, width, self.selector.choose(fact, width, then, otherwise))
            }
            Operation::Deposit { width, to, from } => {
                (to.into(), Width::W64, self.selector.deposit(width, self.state.get(to), self.state.get(from)))
            }
            Operation::Float { operator, width, to, operands } => {
                (to.into(), Width::W64, self.selector.float(operator, width, operands.map(|it| self.state.get(it))))
            }
            Operation::FloatCompare { width, left, right } => {
                let pair = Pair { width, left: self.state.get(left), right: self.state.get(right) };
                let fact = |(_, condition)| Some(Fact::Floats(pair, Relations::of(condition, self.translator.source)));
                self.state.facts = FLAGS.map(fact);
                return Ok(());
            }
            Operation::CompareExchange { width, old, memory, expected, new } => {
                let location = self.location(memory, place, Width::W64)?;
                let [expected, new] = [expected, new].map(|register| self.state.get(register));
                (old.into(), Width::W64, self.selector.compare_exchange(width, location, expected, new))
            }
            Operation::ThreadIdentity(to) => (to.into(), Width::W64, self.selector.thread()),
            Operation::Fence(fence) => {
                self.selector.fence(fence);
                return Ok(());
            }
            _ => return Err(Reason::NoExpansion),
        };
        let Operand::Register(to) = to else { unreachable!("a graph's stores stand alone") };
        match flag_place(to) {
            Some(place) => self.state.facts[place] = Some(self.selector.is_set(width, value)),
            None if width == Width::W64 => self.state.set(to, value),
            None if width == Width::W32 => self.state.set(to, self.selector.zero_extend(width, value)),
            None => self.state.set(to, self.selector.deposit(width, self.state.get(to), value)),
        }
        Ok(())
    }

    /// Gives the result, and notes the flags that are wanted.
    fn arithmetic(
        &mut self,
        operator: BinaryOperator,
        width: Width,
        operands: [Operand; 2],
        flags: Flags,
        (wanted, is_kept): (RegisterSet, bool),
    ) -> Result<Value, Reason> {
        let [left, right] = operands.map(|operand| self.operand(operand, width));
        let is_inverted = self.translator.image.isa.inverts_borrow;
        let result = match (operator, operands[1]) {
            (BinaryOperator::Holds(condition), _) => self.selector.bit(Fact::compares(width, left, condition, right)),
            (AddWithCarry | SubtractWithBorrow, _) => {
                let is_negated = operator == AddWithCarry && is_inverted;
                let carry = self.condition(if is_negated { Condition::AboveOrEqual } else { Condition::Below })?;
                let (plain, carry) = (if operator == AddWithCarry { Add } else { Subtract }, self.selector.bit(carry));
                let partial = self.selector.binary(plain, width, left, right);
                self.selector.binary(plain, width, partial, carry)
            }
            (Add, Operand::Shifted(index, Shift::Left, shift)) => {
                self.selector.scaled_sum(width, left, self.state.get(index), shift)
            }
            (Add, Operand::Extended(index)) => {
                let (index, shift) = self.index(index, width);
                self.selector.scaled_sum(width, left, index, shift)
            }
            _ => self.selector.binary(operator, width, left, right),
        };
        let (pair, carry) = (Pair { width, left, right }, self.state.facts[0]);
        self.state.facts = match flags {
            Flags::Keep => self.state.facts,
            Flags::Clobber => Facts::default(),
            _ => self.selector.flags_of(operator, pair, result, (wanted, is_kept), is_inverted),
        };
        if flags == Flags::SetExceptCarry {
            self.state.facts[0] = carry;
        }
        Ok(result)
    }
}
