//! Probes in Rust: what runs inside the target.

mod parameter;

pub use parameter::{Parameter, Word};
