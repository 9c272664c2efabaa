//! Names, numbers and tables as people read them.

pub(crate) mod names;
pub mod numbers;
pub mod table;
