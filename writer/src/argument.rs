//! What the code that maps counters passes to the system, on Linux or on Windows.

use regraft_ir::{Builder, Operand, Register, Target};

#[derive(Clone, Copy)]
pub enum Argument {
    Value(Operand),
    /// The address of one of the process's variables.
    State(i64),
    Address(Target),
}

impl<T: Into<Operand>> From<T> for Argument {
    fn from(operand: T) -> Self {
        Self::Value(operand.into())
    }
}

impl Argument {
    /// `state` holds the address of the process's variables.
    pub fn load(self, builder: &mut Builder, to: Register, state: Register) {
        match self {
            Self::Value(operand) => builder.copy(to, operand),
            Self::State(offset) => builder.offset(to, state, offset),
            Self::Address(target) => builder.address_of(to, target),
        }
    }
}
