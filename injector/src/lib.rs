//! Running processes: control, patches and their undoing. Internal to `regraft`: any release may change it.
//!
//! A [`System`] carries [requests](Request) to an agent, which is a thread of this process or a server at the far end
//! of a stream. Each request is whole in itself, so a slow link never lengthens a pause.
//!
//! The agent may die at any instant. So it never stops a process by a signal, never takes a signal from the kernel's
//! keeping, and never leaves a thread in a state that the thread cannot get out of alone.

pub mod capture;
pub mod dump;
pub mod reflect;
pub mod requests;
pub mod space;
pub mod watch;

mod address;
mod agent;
mod component;
mod ending;
mod error;
mod family;
mod host;
#[cfg(test)]
mod layouts;
mod link_map;
mod maps;
mod memory;
mod patch;
mod process;
mod signals;
mod system;
mod trace;
mod wire;

pub use address::ProcessAddress;
pub use agent::Agent;
pub use component::Loaded;
pub use error::{Error, ErrorKind, Result};
pub use maps::{Mapping, Protection};
pub use process::{Ending, Pid, ProcessId};
pub use requests::Request;
pub use signals::defer_during_pauses;
pub use system::System;
pub use wire::{check_input, serve};
