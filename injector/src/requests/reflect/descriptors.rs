//! The descriptors of a process, with all that it takes to make their like in a copy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub number: i32,
    /// As `open` takes them.
    pub flags: i32,
    /// A path, or a word such as `pipe:[4242]`.
    pub target: Vec<u8>,
    pub inode: u64,
    pub kind: DescriptorKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DescriptorKind {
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
            DescriptorKind::Listener { address, .. } => address.clone(),
            _ => String::from_utf8_lossy(&self.target).into_owned(),
        }
    }
}
