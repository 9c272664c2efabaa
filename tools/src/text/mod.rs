//! Names, numbers and documents, as people and other programs read them.

pub mod dot;
pub mod json;
pub mod names;
pub mod numbers;
pub mod skipped;
