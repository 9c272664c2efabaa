//! The hierarchy as a tool sees it. Every handle is a few ids and a reference to the [`Program`], which owns the IR,
//! so a tool can change what it is iterating over.

mod access;
mod block;
mod component;
mod data;
mod finish;
mod graph;
mod instruction;
mod libraries;
mod linkage;
mod lookup;
mod procedure;
mod program;
mod source;
mod target;
mod unit;

pub use access::Access;
pub use block::{Block, Edge};
pub use component::Component;
pub use data::Data;
pub(crate) use data::WORD;
pub(crate) use finish::Finished;
pub use graph::Loop;
pub use instruction::Instruction;
pub use linkage::{Export, Import};
pub use procedure::Procedure;
pub use program::Program;
pub(crate) use program::{Member, Setup};
pub use source::{SourceFunction, SourceLine};
pub use target::Target;
pub(crate) use unit::Unit;
