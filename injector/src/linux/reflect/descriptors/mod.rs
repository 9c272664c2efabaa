//! The descriptors of a process, and what takes their place in a copy.

mod channel;
mod epoll_files;
mod private_network;
mod proxy;
mod rebuild;
mod room;
mod settings;
mod survey;
mod twins;

pub use channel::Channel;
pub use epoll_files::EpollFiles;
pub use proxy::{Arrival, Proxy};
pub use rebuild::{Originals, Rebuilt, rebuild, reopen, reopen_by_path};
pub use room::Room;
pub use survey::{Positions, Survey, targets};

/// Devices that keep no state.
pub const HARMLESS_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
