//! Writing expansions: the short programs of neutral operations that complex instructions stand for.

mod bits;
mod lanes;

use regraft_ir::{
    BinaryOperator, Comparison, Condition, Extension, Flags, FloatOperator, Memory, Operand, Operation, Register,
    Relations, Shift, Step, Test, Width,
};

pub const LEFT: BinaryOperator = BinaryOperator::Shift(Shift::Left);
pub const RIGHT: BinaryOperator = BinaryOperator::Shift(Shift::Right);
pub const SIGNED_RIGHT: BinaryOperator = BinaryOperator::Shift(Shift::ArithmeticRight);

/// A register, a constant or memory.
pub trait Value: Into<Operand> {}
impl<T: Into<Operand>> Value for T {}

/// Operations keep the flags unless they say otherwise. A method that returns a register gives a new temporary.
#[derive(Default)]
pub struct Steps {
    steps: Vec<Step>,
    temporaries: usize,
    labels: u8,
}

/// The place that is `bytes` further on.
pub fn beyond(memory: Memory, bytes: u64) -> Memory {
    Memory { displacement: memory.displacement.wrapping_add_unsigned(bytes), ..memory }
}

pub fn sign_bit(width: Width) -> i64 {
    -1 << (width.bits() - 1)
}

impl Steps {
    /// What `write` adds, unless it gives up or runs out of temporaries.
    pub fn of(write: impl FnOnce(&mut Self) -> Option<()>) -> Option<Vec<Step>> {
        let mut steps = Self::default();
        write(&mut steps)?;
        Register::temporary(steps.temporaries.try_into().ok()?).map(|_| steps.steps)
    }

    pub fn push(&mut self, operation: Operation) {
        self.steps.push(Step::Do(operation));
    }

    pub fn temporary(&mut self) -> Register {
        self.temporaries += 1;
        Register::temporary((self.temporaries - 1) as u8).unwrap_or(Register::OTHER)
    }

    /// The temporaries that `write` takes are free again afterwards.
    pub fn briefly(&mut self, write: impl FnOnce(&mut Self)) {
        let before = self.temporaries;
        write(self);
        if Register::temporary(self.temporaries.min(255) as u8).is_some() {
            self.temporaries = before;
        }
    }

    pub fn copy(&mut self, width: Width, to: impl Value, from: impl Value) {
        self.push(Operation::Move { width, to: to.into(), from: from.into() });
    }

    pub fn extend(&mut self, extension: Extension, from: impl Value) -> Register {
        let to = self.temporary();
        self.push(Operation::Extend { width: Width::W64, to, from: from.into(), extension });
        to
    }

    /// The low part of an operand, with zeros above.
    pub fn value(&mut self, width: Width, from: impl Value) -> Register {
        self.extend(Extension::zero(width), from)
    }

    pub fn compute(&mut self, operator: BinaryOperator, width: Width, left: impl Value, right: impl Value) -> Register {
        let (to, left, right) = (self.temporary(), left.into(), right.into());
        let width = width.max(Width::W32);
        self.push(Operation::Binary { operator, width, to: to.into(), left, right, flags: Flags::Keep });
        to
    }

    /// On all 64 bits.
    pub fn wide(&mut self, operator: BinaryOperator, left: impl Value, right: impl Value) -> Register {
        self.compute(operator, Width::W64, left, right)
    }

    /// `register = register OPERATOR right`.
    pub fn update(&mut self, register: Register, operator: BinaryOperator, right: impl Value) {
        let (to, right) = (register.into(), right.into());
        self.push(Operation::Binary { operator, width: Width::W64, to, left: to, right, flags: Flags::Keep });
    }

    pub fn holds(&mut self, width: Width, left: impl Value, condition: Condition, right: impl Value) -> Register {
        self.compute(BinaryOperator::Holds(condition), width, left, right)
    }

    pub fn compare(&mut self, width: Width, left: impl Value, right: impl Value) {
        let (left, right) = (left.into(), right.into());
        self.push(Operation::Compare { comparison: Comparison::Subtract, width, left, right });
    }

    /// One of two values, by the flags.
    pub fn select(&mut self, condition: Condition, width: Width, then: impl Value, otherwise: impl Value) -> Register {
        let (to, then, otherwise) = (self.temporary(), then.into(), otherwise.into());
        self.push(Operation::Select { condition, width, to: to.into(), then, otherwise });
        to
    }

    pub fn set_flag(&mut self, flag: Register, bit: impl Value) {
        self.copy(Width::W32, flag, bit);
    }

    /// The bits of `then` where `mask` is set, and elsewhere those of `otherwise`.
    pub fn blend(&mut self, mask: impl Value, then: impl Value, otherwise: impl Value) -> Register {
        let otherwise = otherwise.into();
        let difference = self.wide(BinaryOperator::Xor, then, otherwise);
        self.update(difference, BinaryOperator::And, mask);
        self.wide(BinaryOperator::Xor, difference, otherwise)
    }

    /// One of two values, by a register that holds 1 or 0.
    pub fn choose(&mut self, bit: Register, then: impl Value, otherwise: impl Value) -> Register {
        let mask = self.wide(BinaryOperator::Subtract, 0, bit);
        self.blend(mask, then, otherwise)
    }

    pub fn float(&mut self, operator: FloatOperator, width: Width, operands: &[Register]) -> Register {
        let to = self.temporary();
        let operands = std::array::from_fn(|index| operands[index.min(operands.len() - 1)]);
        self.push(Operation::Float { operator, width, to, operands });
        to
    }

    pub fn relates(&mut self, width: Width, left: Register, relations: Relations, right: Register) -> Register {
        self.float(FloatOperator::Holds(relations), width, &[left, right])
    }

    pub fn fault(&mut self, signal: regraft_ir::Signal) {
        self.steps.push(Step::Fault(signal));
    }

    pub fn label(&mut self) -> u8 {
        self.labels += 1;
        self.labels - 1
    }

    pub fn bind(&mut self, label: u8) {
        self.steps.push(Step::Label(label));
    }

    pub fn here(&mut self) -> u8 {
        let label = self.label();
        self.bind(label);
        label
    }

    pub fn skip(&mut self, test: Option<Test>, to: u8) {
        self.steps.push(Step::Skip(test, to));
    }

    pub fn skip_if_zero(&mut self, register: Register, to: u8) {
        self.skip(Some(Test::Zero { register, width: Width::W64, is_zero: true }), to);
    }

    pub fn skip_unless_zero(&mut self, register: Register, to: u8) {
        self.skip(Some(Test::Zero { register, width: Width::W64, is_zero: false }), to);
    }

    pub fn compare_exchange(&mut self, width: Width, memory: Memory, expected: Register, new: Register) -> Register {
        let old = self.temporary();
        self.push(Operation::CompareExchange { width, old, memory, expected, new });
        old
    }

    /// Replaces memory, in one indivisible step, with what `change` makes of it. Gives the old value.
    pub fn atomically(
        &mut self,
        width: Width,
        memory: Memory,
        change: impl FnOnce(&mut Self, Register) -> Option<Register>,
    ) -> Option<Register> {
        let again = self.here();
        let old = self.value(width, memory);
        let new = change(self, old)?;
        let found = self.compare_exchange(width, memory, old, new);
        let has_changed = self.holds(Width::W64, found, Condition::NotEqual, old);
        self.skip_unless_zero(has_changed, again);
        Some(old)
    }
}
