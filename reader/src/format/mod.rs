//! TODO

pub mod core;
pub(crate) mod elf;
pub(crate) mod pe;
