//! What instructions do, in terms that fit every instruction set.
//!
//! These types are for reading code, and for altering what was read. [`Code`](crate::Code) builds new code.
//!
//! ```
//! use regraft::code::{BinaryOperator, Operation};
//! use regraft::prelude::*;
//!
//! // Turns each addition into a subtraction.
//! let program = Program::open("/usr/bin/bash")?;
//! for instruction in program.procedure("strvec_len")?.instructions() {
//!     let mut operation = instruction.operation();
//!     if let Operation::Binary { operator: operator @ BinaryOperator::Add, .. } = &mut operation {
//!         *operator = BinaryOperator::Subtract;
//!         instruction.replace(Code::new().operation(operation))?;
//!     }
//! }
//! # Ok::<(), regraft::Error>(())
//! ```

pub(crate) mod architecture;
mod flow;
mod mirror;
mod operand;
mod operation;
mod register;

pub use flow::{Condition, EdgeKind, Flow, Test};
pub use operand::{Base, Extension, Index, Memory, Operand, Shift, Width};
pub use operation::{BinaryOperator, Comparison, FlagEffect, Operation, UnaryOperator};
pub use register::{Register, RegisterSet};
