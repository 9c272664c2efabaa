//! Holding threads with `ptrace`. Only the thread of ours that seized one may work on it.

mod borrow;
pub mod cave;
mod holder;
pub mod permission;
mod seccomp;
mod signal_frames;
mod threads;
mod tracee;

pub use borrow::Borrowed;
pub use holder::Holder;
pub use seccomp::Filters;
pub use signal_frames::SavedPlace;
pub use threads::{Stopped, Stopping, Threads, on_own_thread, reaping, shown_call};
pub use tracee::{Stop, Tracee, patiently};
