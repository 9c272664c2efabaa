//! Holding threads with `ptrace`. Only the thread of ours that seized one may work on it.

mod borrow;
pub mod cave;
mod fibers;
mod holder;
pub mod imports;
mod inherited_filters;
mod overseer;
pub mod parking;
pub mod permission;
mod release;
mod seccomp;
mod signal_frames;
mod sleep;
mod spare_stack;
pub mod stoppable;
mod stopping;
mod threads;
pub mod time_out;
mod tracee;
pub mod transfer;
mod transfer_call;

pub use borrow::Borrowed;
pub use holder::Holder;
pub use overseer::Overseer;
pub use seccomp::Filters;
#[cfg(target_arch = "aarch64")]
pub use seccomp::has_filter;
pub use signal_frames::SavedPlace;
pub use stopping::{Stopped, Stopping, shown_call};
pub use threads::{Threads, go_first, on_own_thread, reaping};
pub use tracee::{Stop, Tracee, patiently};
