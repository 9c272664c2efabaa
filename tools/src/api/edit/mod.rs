//! Changing code. Each edit checks what it can at once, and leaves the IR as it was if it fails. The verifier checks
//! the rest when the program is written.

mod blocks;
mod code;
mod instructions;
mod procedures;

pub use code::Code;
pub(crate) use instructions::width_of;
pub use procedures::ProcedureCopy;
