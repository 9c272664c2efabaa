//! Stopping threads with `ptrace`, working on them, and letting them go as if nothing had happened.
//!
//! Only the thread of ours that seized a thread may work on it. [`Threads`] is the set that one of ours has stopped. A
//! stop disturbs a blocked system call: `stopping` restarts it, `time_out` keeps its deadline, `transfer` and `parking`
//! finish a partial write, and `stoppable` puts the stop off where none of those would do.

mod borrow;
pub mod channel;
mod fibers;
mod holder;
pub mod imports;
mod inherited_filters;
pub mod parking;
pub mod permission;
mod release;
mod remote;
pub mod seccomp;
mod signal_frames;
pub mod stoppable;
mod stopping;
pub mod stub_area;
mod threads;
pub mod time_out;
mod tracee;
pub mod transfer;
mod transfer_call;

pub use crate::linux::kernel::raise_priority;
pub use borrow::{BorrowContext, Borrowed};
pub use holder::{Holder, Job};
pub use release::OuterTracer;
pub use remote::{MESSAGE_WORDS, RemoteCalls, Returned};
pub use seccomp::Filters;
pub use signal_frames::SavedPlace;
pub use stoppable::Sleepers;
pub use stopping::{CallView, Stopped, Stopping, current_call};
pub use threads::{Threads, on_own_thread, reaping};
pub use tracee::{Stop, Tracee, poll_until, wait_until};
