//! Copies of a process.
//!
//! The original stops only to clone its address space. Then the clone is cut off from the original's descriptors, and
//! is either *held*, so that its memory can be read at leisure, or made to *run*: isolated, and with all its threads.
//! A copy waits on a pipe from its owner, so it ends if that dies.

mod attributes;
mod copies;
mod copy_thread;
mod descriptors;
mod fork;
mod headroom;
mod inheritance;
mod isolation;
mod marks;
mod private_files;
mod regions;
mod relay;
mod resume;
mod running;
mod snapshot;
mod supervisor;
mod threads;
pub mod timed_wait;

pub(crate) use copies::reap_abandoned;
pub(crate) use running::{allow_many_files, is_copy};
