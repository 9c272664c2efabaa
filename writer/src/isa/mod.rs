//! The instruction sets: one interface, and a folder for each.

pub(crate) mod aarch64;
pub(crate) mod machine;
pub(crate) mod x86_64;
