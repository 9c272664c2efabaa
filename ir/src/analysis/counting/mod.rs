//! Where to put as few counters as possible, so that every block's count follows from them.
//!
//! Control is conserved: as much leaves a block as enters it. So only the arcs off a spanning tree of a procedure's
//! flow need a counter, and a report derives the others from the procedure's [network](crate::stored::network).

mod placement;
mod positions;
mod returns;
mod union_find;

pub use placement::{Site, place};
pub use returns::Callees;

/// Where threads may be when counting starts and stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    AtEntries,
    /// As in a running process. Control is then not conserved.
    Anywhere,
}
