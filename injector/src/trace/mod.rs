//! Holding threads with `ptrace`. Only the thread of ours that seized one may work on it.

mod borrow;
pub mod cave;
mod fibers;
mod holder;
mod inherited_filters;
pub mod parking;
pub mod permission;
mod seccomp;
mod signal_frames;
mod sleep;
mod spare_stack;
mod stopping;
mod threads;
pub mod time_out;
mod tracee;
pub mod transfer;

pub use borrow::Borrowed;
pub use holder::Holder;
pub use seccomp::Filters;
#[cfg(target_arch = "aarch64")]
pub use seccomp::has_filter;
pub use signal_frames::SavedPlace;
pub use stopping::{Stopped, Stopping, shown_call};
pub use threads::{Threads, on_own_thread, reaping};
pub use tracee::{Stop, Tracee, patiently};
