//! Putting patches into a process, and taking them out.
//!
//! We may die after any step, so each leaves a process that runs correctly, and a record from which a later regraft
//! can finish undoing. The writer's `live` module says why the old code runs with any subset of pages written.

mod apply;
pub mod child_monitor;
mod decoded;
pub mod gate;
mod label;
pub mod members;
mod mover;
mod pages;
mod process_events;
mod region;
mod restore;
pub mod result_region;
mod revert;
mod shared;
mod sharers;
mod unwinder;

pub use apply::apply;
pub use decoded::Decoded;
pub use pages::changed_code;
pub use region::close_strays;
pub use restore::{Rescued, Restoration};
pub use revert::{Pages, discard, revert};
pub use shared::Shared;
pub use unwinder::Unwinder;
