//! Probes, from the request to the IR.
//!
//! A probe waits in its component's queue (`requests`) until every tool has run, so a tool never meets one in the IR.
//! Its values are found at once, so that a mistake is reported where it is made (`values`). At the end, the procedures
//! that probes call are added (`callees`, `library`), and the probes go in (`insert`).

mod callees;
mod insert;
mod library;
mod point;
mod requests;
mod values;

pub use callees::install_callees;
pub use insert::{insert_all, skip_unprobeable};
pub use point::{Place, Point};
pub use requests::{Action, Callee, ReplacementStub, Requests, store};
pub use values::Source;
