//! Why a process is stuck or busy: what `regraft threads` and `regraft hang` show, as typed data.
//!
//! An [`Examiner`] gives a [`Snapshot`] of threads, or a [`Diagnosis`] of a process and those coupled with it.
//!
//! ```no_run
//! use regraft::diagnose::Examiner;
//!
//! let diagnosis = Examiner::new().diagnose(&[regraft::System::local().open(4242)?])?;
//! for &tid in diagnosis.deadlocks.iter().flatten() {
//!     let wait = diagnosis.snapshot.thread(tid).and_then(|thread| thread.wait.as_ref());
//!     println!("{tid} wants {:?}", wait.and_then(|wait| wait.symbol.as_ref()));
//! }
//! # regraft::Result::Ok(())
//! ```

mod chains;
mod conclusion;
mod coupling;
mod diagnosis;
mod evidence;
mod examiner;
mod files;
mod graph;
mod load;
mod snapshot;
mod stack;
mod subject;
mod view;
mod waits;

pub use diagnosis::{BusyThread, Chain, Comparison, Coupling, Diagnosis, Member, SampledStack, Strength, Verdict};
pub use examiner::Examiner;
pub use snapshot::{
    CaptureStatus, ComponentIdentity, Connection, FileKind, Frame, HeldLock, KernelModule, OpenFile, ProcessState,
    Snapshot, Thread, ThreadState, Wait, WaitKind,
};
