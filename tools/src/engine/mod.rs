//! What tools ask for, from the queue to IR that a writer can take.

pub(crate) mod carry;
pub(crate) mod component_name;
pub(crate) mod count;
pub(crate) mod finish;
pub(crate) mod libraries;
pub(crate) mod rewritten_file;
pub(crate) mod selection;
pub(crate) mod unit;
