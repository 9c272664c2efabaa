//! TODO

pub(crate) mod linux;
