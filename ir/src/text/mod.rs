//! The text form of the IR, both ways. `docs/commands.md` explains the notation.
//!
//! Only tests need the parser, so it is built only with the feature `parser`.

#[cfg(feature = "parser")]
mod parse;
mod print;
mod spelling;

#[cfg(feature = "parser")]
pub use parse::{ParseError, parse};
pub use print::Printer;
