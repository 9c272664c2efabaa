//! The forms that new code is delivered in: a folder for each.

pub(crate) mod elf;
pub(crate) mod object;
pub(crate) mod patch;
pub(crate) mod pe;
