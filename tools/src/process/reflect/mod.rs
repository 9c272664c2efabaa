//! Copies of running processes, and core files.
//!
//! A [`Snapshot`] is a copy that never runs, to read, search or dump. A [`Reflection`] runs on, cut off from the
//! original. Making either stops the original only while the kernel copies its page tables.
//!
//! ```
//! use regraft::live::{Launch, System};
//!
//! let process = System::local().launch(&Launch::new(["sleep", "12345"]))?;
//! let snapshot = process.snapshot()?;
//! process.terminate(0)?;
//! assert!(!snapshot.scan(b"12345", 1)?.is_empty());
//! # Ok::<(), regraft::Error>(())
//! ```

#[cfg(feature = "diagnosis")]
pub(crate) mod core_file;
#[cfg(feature = "diagnosis")]
mod dump;
mod own;
mod reflection;
#[cfg(feature = "diagnosis")]
mod scan;
#[cfg(feature = "diagnosis")]
mod snapshot;

pub use own::{Reflected, reflect_self};
pub use reflection::{CopyReport, Denial, ReflectOptions, Reflection};
#[doc(inline)]
pub use regraft_injector::reflect::Twin;
#[cfg(feature = "diagnosis")]
pub use {dump::DumpOptions, scan::Match, snapshot::Snapshot};
