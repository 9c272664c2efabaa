//! The hierarchy as a tool sees it. Every handle is a few ids and a reference to the [`Program`], which owns the IR,
//! so a tool can change what it is iterating over.

mod access;
mod block;
mod block_lines;
pub mod code;
mod component;
mod data;
pub(crate) mod edit;
pub(crate) mod graph;
mod instruction;
pub(crate) mod instrument;
mod linkage;
mod lookup;
mod procedure;
mod program;
pub(crate) mod source;
mod target;
pub(crate) mod tool;
pub(crate) mod translate;

pub(crate) use crate::engine::finish::Finished;
pub(crate) use crate::engine::unit::Unit;
pub use access::Access;
pub use block::{Block, Edge};
pub use component::Component;
pub use data::Data;
pub(crate) use data::WORD;
pub use graph::Loop;
pub use instruction::Instruction;
pub use linkage::{Export, Import};
pub use procedure::Procedure;
pub use program::Program;
pub(crate) use program::{Member, Setup};
pub use source::{SourceFunction, SourceLine};
pub use target::Target;
pub use tool::Tool;
