//! Running processes, here or on another machine. `docs/live.md` is the manual.

mod component;
mod files;
mod memory;
mod process;
mod system;
mod threads;
mod transport;

pub use component::LoadedComponent;
pub use memory::{Allocation, Protection};
pub use process::{ExitStatus, Process};
pub use regraft_injector::ProcessAddress;
pub use system::{ProcessInfo, Processes, System};
pub use transport::Transport;
