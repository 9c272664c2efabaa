//! Copies of a process.
//!
//! The original stops only to clone its address space. Then the clone is cut off from the original's descriptors, and
//! is either *held*, so that its memory can be read at leisure, or made to *run*: isolated, and with all its threads.
//! A copy waits on a pipe from its owner, so it ends if that dies.

pub mod requests;

pub(crate) mod attributes;
mod copies;
mod descriptors;
mod fork;
mod guardian;
mod headroom;
pub(crate) mod inheritance;
mod isolation;
pub(crate) mod kernel;
mod machine;
mod marks;
mod private_files;
mod puppet;
mod regions;
mod relay;
mod resume;
mod running;
mod snapshot;
mod state;
mod threads;
mod timed_wait;
mod timers;

pub(crate) use copies::reap_abandoned;
pub use descriptors::{Descriptor, Kind as DescriptorKind, Twin};
pub use guardian::Record;
pub use requests::RunOptions;
pub(crate) use running::{allow_many_files, is_copy};
pub use state::{Backing, Continuation, Region, State, Thread};

pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}
