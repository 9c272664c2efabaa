//! Running processes, here or on another machine.
//!
//! A [`System`] opens or launches a [`Process`]. That has a [`program`](Process::program) like a file's, and
//! [committing](Process::commit) its changes gives a [`Patch`], which can be undone.
//!
//! ```
//! use regraft::live::{ExitStatus, Launch, System};
//!
//! let process = System::local().launch(&Launch::new(["sh", "-c", "exit 3"]))?;
//! process.resume()?;
//! assert_eq!(process.wait()?, ExitStatus::Exited(3));
//! # Ok::<(), regraft::Error>(())
//! ```

mod component;
mod download;
mod event_log;
mod examination;
mod family;
mod files;
mod imports;
mod install;
mod memory;
mod patch;
mod process;
mod system;
mod system_calls;
mod threads;
mod tool_view;
mod transport;

pub use component::LoadedComponent;
pub(crate) use download::Download;
pub(crate) use examination::Examination;
pub(crate) use family::{Family, Restoration};
pub(crate) use install::{Installed, Prepared, Storage, install};
pub use memory::{Allocation, Protection};
pub use patch::Patch;
pub use process::{ExitStatus, Process};
pub(crate) use regraft_injector::ProcessAddress;
pub use system::{Launch, ProcessInfo, Processes, System};
pub use transport::Transport;
