//! Putting patches into a process, and taking them out.
//!
//! We may die after any step, so each leaves a process that runs correctly, and a record from which a later regraft
//! can finish undoing. The writer's `live` module says why the old code runs with any subset of pages written.

mod apply;
mod deathwatch;
mod decoded;
pub mod deposit;
pub mod gate;
mod label;
mod lineage;
pub mod members;
mod mover;
pub mod nursery;
mod pages;
mod places;
mod region;
mod restore;
mod revert;
mod shared;
mod sharers;
mod unwinder;

pub use apply::{Image, apply};
pub use decoded::Decoded;
pub use label::FamilyId;
pub use pages::changed_code;
pub use region::{Region, State, close_strays};
pub use restore::{Rescued, Restoration, Restored};
pub use revert::{Pages, Reverted, revert};
pub use shared::Shared;
pub use unwinder::Unwinder;
