//! What a probe's values come from. No user can name this type, so none can implement the traits that give it.

use regraft_ir::{InstructionId, Register, Value};

use crate::Data;

/// A value, apart from the type that it is passed as.
#[derive(Clone, Debug)]
pub enum Source<'p> {
    Constant(u64),
    Text(String),
    Data(Data<'p>),
    Register(Register),
    Argument(usize),
    FloatArgument(usize),
    ReturnValue,
    FloatReturnValue,
    ReturnAddress,
    StackPointer,
    BranchTarget,
    BranchTaken,
    Site,
    Before(InstructionId, Value),
    /// The address of the value, which the probe may change.
    Variable(Box<Self>),
}
