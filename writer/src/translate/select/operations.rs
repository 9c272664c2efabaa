//! What each neutral operation of a graph does to the source's registers and flags.

use regraft_ir::BinaryOperator::{self, Add, AddWithCarry, And, Subtract, SubtractWithBorrow};
use regraft_ir::{
    Base, Comparison, Condition, Fence, Flags, Index, Memory, Operand, Operation, RegisterSet, Relations, Shift,
    UnaryOperator, Width,
};

use super::flags::{Arithmetic, FLAGS, Facts};
use super::procedure::{Walker, flag_place};
use crate::codegen::Class;
use crate::codegen::select::{Constant, Fact, LEFT, Location, Pair, Start, Value};
use crate::translate::demand::Demand;
use crate::translate::error::Reason;
use crate::translate::graph::Place;
use crate::translate::isa;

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
            Operand::Shifted(register, shift, count) => self.selector.binary(
                BinaryOperator::Shift(shift),
                width,
                self.state.get(register),
                Constant(count.into()),
            ),
            Operand::Extended(index) => {
                let (value, shift) = self.index(index, width);
                self.selector.binary(LEFT, width, value, Constant(shift.into()))
            }
            Operand::Memory(_) => unreachable!("a graph's loads stand alone"),
        }
    }

    fn write(&mut self, to: impl Into<Operand>, width: Width, value: Value) {
        let Operand::Register(to) = to.into() else { unreachable!("a graph's stores stand alone") };
        if let Some(place) = flag_place(to) {
            self.state.facts[place] = Some(self.selector.is_set(width, value));
        } else if width < Width::W32 {
            let merged = self.selector.deposit(width, self.state.get(to), value);
            self.state.set(to, merged);
        } else {
            let widened = self.selector.zero_extend(width, value);
            self.state.set(to, widened);
        }
    }

    /// x86-64 keeps every order but that of a store with a later load. Other threads cannot see the difference in
    /// constants, or in a frame whose address they never get.
    fn needs_fence(&self, place: Option<Place>) -> bool {
        let may_be_shared = || match place {
            Some(Place::Frame(_)) => self.view.own.shares_frame,
            Some(Place::Image(address)) => !self.translator.image.is_constant(address),
            place => place != Some(Place::Guard),
        };
        let is_ordered = crate::codegen::isa::of(self.translator.source).orders_memory;
        is_ordered && !self.translator.request.relaxes_order && may_be_shared()
    }

    pub(super) fn operation(
        &mut self,
        operation: Operation,
        place: Option<Place>,
        is_vector: bool,
        after: &Demand,
    ) -> Result<(), Reason> {
        match operation {
            Operation::Move { width, to: Operand::Memory(to), from } => {
                let (value, location) = (self.operand(from, width), self.location(to, place, Width::W64)?);
                if self.needs_fence(place) {
                    self.selector.fence(Fence::Stores);
                }
                self.selector.store(width, location, value);
            }
            Operation::Extend { width, to, from: Operand::Memory(from), extension } => {
                let location = self.location(from, place, Width::W64)?;
                let class = if is_vector { Class::Float } else { Class::Int };
                let value = self.selector.load(extension, class, location, matches!(place, Some(Place::Frame(_))));
                if self.needs_fence(place) {
                    self.selector.fence(Fence::Loads);
                }
                self.write(to, width, value);
            }
            Operation::Move { width, to, from } => {
                let value = self.operand(from, width);
                self.write(to, width, value);
            }
            Operation::Extend { width, to, from, extension } => {
                let value = self.operand(from, extension.from);
                let value = self.selector.extend(extension, value);
                self.write(to, width, value);
            }
            Operation::AddressOf { width, to, of } => {
                let location = self.location(of, place, width)?;
                let value = self.selector.address(width, location);
                self.write(to, width, value);
            }
            Operation::Binary { operator, width, to, left, right, flags } => {
                let is_kept = matches!(to, Operand::Register(to) if after.of(to).is_some());
                let result = self.arithmetic(operator, width, [left, right], flags, (after.flags(), is_kept))?;
                self.write(to, width, result);
            }
            Operation::Compare { comparison, width, left, right } => {
                let operator = match comparison {
                    Comparison::Subtract => Subtract,
                    Comparison::Add => Add,
                    Comparison::And => And,
                };
                self.arithmetic(operator, width, [left, right], Flags::Set, (after.flags(), false))?;
            }
            Operation::Unary { operator, width, to, from, flags } => {
                if operator == UnaryOperator::Negate {
                    self.arithmetic(Subtract, width, [0.into(), from], flags, (after.flags(), false))?;
                }
                let from = self.operand(from, width);
                let result = self.selector.unary(operator, width, from);
                self.write(to, width, result);
            }
            Operation::Select { condition, width, to, then, otherwise } => {
                let (fact, then, otherwise) =
                    (self.condition(condition)?, self.operand(then, width), self.operand(otherwise, width));
                let result = self.selector.choose(fact, width, then, otherwise);
                self.write(to, width, result);
            }
            Operation::Deposit { width, to, from } => {
                let merged = self.selector.deposit(width, self.state.get(to), self.state.get(from));
                self.state.set(to, merged);
            }
            Operation::Float { operator, width, to, operands } => {
                let result = self.selector.float(operator, width, operands.map(|operand| self.state.get(operand)));
                self.state.set(to, result);
            }
            Operation::FloatCompare { width, left, right } => {
                let pair = Pair { width, left: self.state.get(left), right: self.state.get(right) };
                self.state.facts = FLAGS
                    .map(|(_, condition)| Some(Fact::Floats(pair, Relations::of(condition, self.translator.source))));
            }
            Operation::CompareExchange { width, old, memory, expected, new } => {
                let location = self.location(memory, place, Width::W64)?;
                let result =
                    self.selector.compare_exchange(width, location, self.state.get(expected), self.state.get(new));
                self.state.set(old, result);
            }
            Operation::ThreadIdentity(to) => {
                let thread = self.selector.thread();
                self.state.set(to, thread);
            }
            Operation::Fence(fence) => self.selector.fence(fence),
            _ => return Err(Reason::NoExpansion),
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
        let is_inverted = isa::of(self.translator.source).inverts_borrow;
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
        let carry = self.state.facts[0];
        match flags {
            Flags::Keep => {}
            Flags::Clobber => self.state.facts = Facts::default(),
            Flags::Set | Flags::SetExceptCarry => {
                let arithmetic =
                    Arithmetic { operator, pair: Pair { width, left, right }, result, is_kept, is_inverted };
                self.state.facts = self.selector.flags_of(&arithmetic, wanted);
            }
        }
        if flags == Flags::SetExceptCarry {
            self.state.facts[0] = carry;
        }
        Ok(result)
    }
}
