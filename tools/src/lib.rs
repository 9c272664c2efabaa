//! Rewrites compiled programs, and counts exactly how often their blocks run.
//!
//! This crate is the `regraft` command. It has no public Rust API yet.

mod cli;
mod count;
mod data;
mod error;
mod live;
mod names;
mod output_file;
mod selection;
mod view;

pub use error::{Error, ErrorKind, Result};
pub use live::{
    Allocation, ExitStatus, LoadedComponent, Process, ProcessAddress, ProcessInfo, Processes, Protection, System,
    Transport,
};

/// For the binary and the fuzz targets. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::count::description::{Description, seal};
    pub use crate::count::{instrument, leave_uncountable};
    pub use crate::data::counter_file::CounterFile;
    pub use crate::data::log::Log;
    pub use crate::names::demangle;
}
