//! Changing code. Each edit checks what it can at once, and leaves the IR as it was if it fails. The verifier checks
//! the rest when the program is written.

mod blocks;
mod code;
mod data;
mod instructions;
mod large_model;
mod operands;
mod procedures;
mod red_zone;
mod redirect;
pub(crate) mod results;
mod splice;
mod thunks;

pub use code::Code;
pub(crate) use operands::width_of;
pub use procedures::ProcedureCopy;
pub(crate) use thunks::Redirections;
