//! Procedures that stand between the program and code that knows nothing of it.
//!
//! Their job is to save, restore or place named registers, so they are written as IR rather than on the code generator.

mod carried;
mod frame;
mod scalable;
mod stubs;
mod thunk;
mod vectors;
pub mod windows;

pub use carried::{adapt_thread_read, leave_system_calls_to, room_in_stub};
use frame::Frame;
pub use scalable::{at_full_width, system_call_maker};
pub use stubs::{Recovery, SAVED_ARGUMENTS, library_probe, panic, probe, replacement};
pub use thunk::preserving;
pub use vectors::{VectorUse, VectorWidth};
