//! Copies of a process: what is known of one, what a dump stores, and the replies that describe a new one.

mod copies;
pub(crate) mod descriptors;
pub(crate) mod inheritance;
pub(crate) mod state;

pub use copies::{Held, Record, RunOptions, Started, Twin};
pub use descriptors::{Descriptor, DescriptorKind};
pub use state::{Backing, Continuation, Region, State, Thread};

pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}
