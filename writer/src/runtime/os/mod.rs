//! What the added code asks of each operating system.

pub mod windows;
