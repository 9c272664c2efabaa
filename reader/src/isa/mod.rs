//! TODO

pub(crate) mod aarch64;
pub(crate) mod decode;
pub(crate) mod expand;
pub(crate) mod x86_64;
