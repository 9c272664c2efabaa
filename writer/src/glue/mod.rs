//! Procedures that stand between the program and code that knows nothing of it, built as IR.

mod frame;
mod scalable;
mod stubs;
mod thunk;
mod vectors;
pub mod windows;

use frame::Frame;
pub use scalable::{at_full_width, scalable_system_call};
pub use stubs::{Recovery, SAVED_ARGUMENTS, library_probe, panic, probe, replacement};
pub use thunk::{VectorWidth, preserving};
pub use vectors::VectorUse;
