//! Why a process is stuck or busy: `regraft threads`, `hang` and `watch`, as typed data.
//!
//! An [`Examiner`] gives a [`Survey`] of threads, or a [`Diagnosis`] of a process and those coupled with it. A
//! [`Watch`] waits for [`Trigger`]s, and copies the process when one fires.
//!
//! ```no_run
//! use regraft::diagnose::Examiner;
//!
//! let diagnosis = Examiner::new().diagnose(&[regraft::live::System::local().open(4242)?])?;
//! for &tid in diagnosis.deadlocks.iter().flatten() {
//!     let wait = diagnosis.survey.thread(tid).and_then(|thread| thread.wait.as_ref());
//!     println!("{tid} wants {:?}", wait.and_then(|wait| wait.symbol.as_ref()));
//! }
//! # Ok::<(), regraft::Error>(())
//! ```

mod chains;
mod conclusion;
mod coupling;
mod cycles;
mod diagnosis;
mod dumps;
mod evidence;
mod examiner;
mod files;
mod graph;
mod load;
mod purpose;
mod stack;
mod subject;
mod survey;
mod view;
mod waits;
mod watch;

pub use diagnosis::{BusyThread, Chain, Comparison, Coupling, Diagnosis, Member, SampledStack, Strength, Verdict};
pub use examiner::Examiner;
#[doc(inline)]
pub use regraft_injector::capture::KernelModule;
pub use survey::{
    CaptureStatus, ComponentIdentity, Connection, FileKind, Frame, HeldLock, OpenFile, ProcessState, Survey, Thread,
    ThreadState, Wait, WaitKind,
};
pub use watch::{Catch, Cause, Trigger, Watch};
