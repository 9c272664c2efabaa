//! The hierarchy as a tool sees it: thin handles over the engine's state.
//!
//! Every handle is a few ids and a reference to the [`Program`], which owns the IR, so a tool can change what it is
//! iterating over. Each handle has a file of its name. The methods that change code are in `edit`, and those that add
//! probes in `instrument`.

/// Makes a handle equal to another, and hash alike, if this expression gives the same for both.
macro_rules! identified_by {
    ($type:ty, |$handle:ident| $key:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                let key = |$handle: &Self| $key;
                key(self) == key(other)
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                let $handle = self;
                std::hash::Hash::hash(&$key, state);
            }
        }
    };
}

/// Implements `From` with one expression.
macro_rules! converts {
    ($(<$life:lifetime>)? From<$from:ty> for $to:ty, |$value:ident| $body:expr) => {
        impl$(<$life>)? From<$from> for $to {
            fn from($value: $from) -> Self {
                $body
            }
        }
    };
}

mod access;
mod block;
mod block_lines;
pub mod code;
mod component;
mod data;
mod edit;
mod graph;
mod instruction;
pub(crate) mod instrument;
mod linkage;
mod procedure;
mod program;
mod source;
mod target;
mod tool;
mod translate;

pub use access::Access;
pub use block::{Block, Edge};
pub use code::architecture::Architecture;
pub use component::Component;
pub use data::Data;
pub use edit::{Code, ProcedureCopy};
pub use graph::Loop;
pub use instruction::Instruction;
pub use instrument::{At, Instrument, values};
pub use linkage::{Export, Import};
pub use procedure::Procedure;
pub use program::Program;
pub use source::{SourceFunction, SourceLine};
pub use target::Target;
pub use tool::Tool;
pub use translate::Object;
