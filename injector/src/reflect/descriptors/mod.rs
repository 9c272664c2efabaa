//! The descriptors of a process, and what takes their place in a copy.

mod channel;
mod gate;
mod private_network;
mod rebuild;
mod room;
mod settings;
mod survey;
mod twins;
mod watched;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use channel::Channel;
pub use gate::{Arrival, Gate};
pub use rebuild::{Originals, Rebuilt, rebuild, reopen, reopen_by_path};
pub use room::Room;
pub use settings::Settings;
pub use survey::{Positions, Survey, targets};
pub use twins::Twin;
pub use watched::Watched;

/// Devices that keep no state.
pub const HARMLESS_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub number: i32,
    /// As `open` takes them.
    pub flags: i32,
    /// A path, or a word such as `pipe:[4242]`.
    pub target: Vec<u8>,
    pub inode: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Of this lower descriptor.
    Duplicate(i32),
    File {
        offset: u64,
        size: u64,
        is_deleted: bool,
    },
    Folder {
        offset: u64,
    },
    HarmlessDevice,
    /// The process holds both ends, so its threads may talk through it.
    InnerPipe {
        unread: Vec<u8>,
    },
    /// One of a pair of sockets that the process holds both of.
    InnerSocket {
        peer: u64,
        is_stream: bool,
    },
    Listener {
        family: i32,
        is_stream: bool,
        address: String,
    },
    /// The descriptor, events and data of each entry.
    Epoll(Vec<(i32, u32, u64)>),
    Event {
        count: u64,
        is_semaphore: bool,
    },
    Timer {
        clock: i32,
        left: Duration,
        interval: Duration,
    },
    Signals {
        mask: u64,
    },
    /// It leads out of the process, as a connection or a terminal does.
    Outside,
}

impl Descriptor {
    pub fn can_read(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_WRONLY
    }

    pub fn can_write(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_RDONLY
    }

    pub fn name(&self) -> String {
        match &self.kind {
            Kind::Listener { address, .. } => address.clone(),
            _ => String::from_utf8_lossy(&self.target).into_owned(),
        }
    }
}
