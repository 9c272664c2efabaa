//! The text form of the IR. `docs/commands.md` explains the notation.

mod print;

pub use print::Printer;
