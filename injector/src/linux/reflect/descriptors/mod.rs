//! The descriptors of a process, and what takes their place in a copy.

mod channel;
mod closed_early;
mod proxy;
mod rebuild;
mod settings;
mod survey;

pub use channel::Channel;
pub use proxy::Proxy;
pub use rebuild::{Originals, Rebuilt, rebuild, reopen, reopen_by_path};
pub use survey::Survey;

/// Devices that keep no state.
pub const HARMLESS_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
