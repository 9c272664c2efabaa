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

// The IR has types like these, which the reader and the writer match exhaustively and which have variants that only
// those two need. So the public ones are separate. No conversion has a wildcard: a new variant has to be given a meaning.

/// Declares a public enum with the variants of one of the IR's.
macro_rules! mirror {
    ($($(#[$attribute:meta])* pub enum $name:ident = $ir:ident { $($(#[$doc:meta])* $variant:ident,)* })*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        #[allow(dead_code, reason = "some are converted one way only")]
        impl $name {
            pub(crate) const fn from_ir(ir: regraft_ir::$ir) -> Self {
                match ir {
                    $(regraft_ir::$ir::$variant => Self::$variant,)*
                }
            }

            pub(crate) const fn to_ir(self) -> regraft_ir::$ir {
                match self {
                    $(Self::$variant => regraft_ir::$ir::$variant,)*
                }
            }
        }
    )*};
}

pub(crate) mod architecture;
mod flow;
mod operand;
mod operation;
mod register;

pub use flow::{Condition, EdgeKind, Flow, Test};
pub use operand::{Base, Extension, Index, Memory, Operand, Shift, Width};
pub use operation::{BinaryOperator, Comparison, FlagEffect, Operation, UnaryOperator};
pub use register::{Register, RegisterSet};
