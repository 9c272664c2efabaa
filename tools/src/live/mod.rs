//! Running processes, here or on another machine. `docs/live.md` is the manual.

mod component;
mod examination;
mod files;
mod install;
mod launch;
mod memory;
mod patch;
mod process;
mod store;
mod system;
mod threads;
mod transport;

pub use component::LoadedComponent;
pub(crate) use examination::Examination;
pub(crate) use install::{Installed, Prepared, Storage, install};
pub use launch::Launch;
pub use memory::{Allocation, Protection};
pub use patch::Patch;
pub use process::{ExitStatus, Process};
pub use regraft_injector::ProcessAddress;
pub(crate) use store::Download;
pub use system::{ProcessInfo, Processes, System};
pub use transport::Transport;
