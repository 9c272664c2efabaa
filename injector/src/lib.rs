//! Running processes: control, patches and their undoing. Internal to `regraft`: any release may change it.
//!
//! A [`System`] carries [requests](Request) to an agent, which is a thread of this process or a server at the far end
//! of a stream. Each request is whole in itself, so a slow link never lengthens a pause.
//!
//! The agent may die at any instant. So it never stops a process by a signal, never takes a signal from the kernel's
//! keeping, and never leaves a thread in a state that the thread cannot get out of alone.

pub mod dump;
pub mod requests;
pub mod space;

mod address;
mod error;
mod linux;
mod system;
mod wire;

pub use address::ProcessAddress;
pub use error::{Error, ErrorKind, Result};
pub use linux::agent::Agent;
pub use linux::perform::Streaming;
pub use linux::signals::defer_during_pauses;
pub use linux::transport::serve;
pub use requests::{Ending, Loaded, Mapping, Pid, ProcessId, Protection, Request, capture, reflect, watch};
pub use system::System;
pub use wire::check_input;
