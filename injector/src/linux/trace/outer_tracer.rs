//! Stopping threads that the calling thread traces already, and will go on tracing.

use super::{Stop, Stopped, Tracee};

/// A tracer that stays attached between pauses, as a watcher does.
pub trait OuterTracer: Send + Sync {
    /// The tracing options of its threads.
    fn options(&self) -> i32;

    /// Whether the thread must be left in this stop, as when the process is about to end.
    fn awaits(&self, thread: Tracee, stop: Stop) -> bool;

    /// Lets a thread go on from any other stop. Gives it back instead if it has a transfer that we must stay with.
    fn pass(&self, thread: Tracee, stop: Stop) -> Option<Stopped>;
}
