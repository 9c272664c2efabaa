//! The hierarchy as a tool sees it. Every handle is a few ids and a reference to the [`Program`], which owns the IR,
//! so a tool can change what it is iterating over.

mod block;
mod component;
mod finish;
mod graph;
mod instruction;
mod procedure;
mod program;
mod unit;

pub use block::{Block, Edge};
pub use component::Component;
pub(crate) use finish::Finished;
pub use graph::Loop;
pub use instruction::Instruction;
pub use procedure::Procedure;
pub use program::Program;
pub(crate) use program::{Member, Setup};
pub(crate) use unit::Unit;
