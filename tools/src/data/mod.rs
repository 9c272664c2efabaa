//! The data folder, where rewritten programs leave their results.

pub mod counter_file;
pub mod folder;
pub mod log;
pub mod profile;
