//! The one implementation of the [requests](crate::requests). Every system call of this crate is made below here.

pub mod agent;
pub mod maps;
pub mod perform;
pub mod signals;
pub mod threading;
pub mod trace;
pub mod transport;

mod capture;
mod component;
mod ending;
mod isa;
mod kernel;
mod launch;
mod link_map;
mod memory;
mod patch;
mod process;
mod reflect;
mod watch;
