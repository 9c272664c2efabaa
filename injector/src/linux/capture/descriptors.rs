//! What a process has open.

use std::ffi::CString;
use std::{fs, io};

use super::devices::Devices;
use super::sockets::Sockets;
use crate::Pid;
use crate::linux::process::{fields, numbers_in};
use crate::requests::capture::{Descriptor, FileLock, HeldLock, Interest, LockFamily, Object};

/// The descriptors of the process that has this thread, by number. Those that close meanwhile are left out.
pub fn all(thread: Pid, devices: &mut Devices, sockets: &mut Sockets) -> io::Result<Vec<Descriptor>> {
    let mut numbers = numbers_in(&format!("/proc/{thread}/fd"))?;
    numbers.sort_unstable();
    let mut table = None;
    let describe = |number| {
        let (name, status, info) = (name(thread, number)?, status(thread, number), Info::of(thread, number)?);
        let identity = status.as_ref().map(identity).unwrap_or_default();
        let special = status.map(|status| (status.stx_rdev_major, status.stx_rdev_minor)).unwrap_or_default();
        let object =
            match (name.strip_prefix("anon_inode:"), status.map_or(0, |it| u32::from(it.stx_mode) & libc::S_IFMT)) {
                (Some(kind), _) => info.anonymous(kind),
                (_, libc::S_IFIFO) => Object::Pipe { is_named: name.starts_with('/') },
                (_, libc::S_IFSOCK) => {
                    let network = *table.get_or_insert_with(|| Sockets::namespace_of(thread));
                    Object::Socket(sockets.find(network, thread, identity.1))
                }
                (_, libc::S_IFCHR) => Object::Device(devices.describe("char", special)),
                (_, libc::S_IFBLK) => Object::Device(devices.describe("block", special)),
                (_, kind) => Object::File {
                    is_folder: kind == libc::S_IFDIR,
                    file_system: info.text("mnt_id").and_then(|mount| devices.file_system(thread, mount)),
                    device: (identity.0.0 != 0).then(|| devices.describe("block", identity.0)),
                },
            };
        let position = info.text("pos").and_then(|text| text.parse().ok()).unwrap_or(0);
        Some(Descriptor { number, name, access: info.access(), position, identity, object, locks: info.locks() })
    };
    Ok(numbers.into_iter().filter_map(describe).collect())
}

pub fn name(thread: Pid, number: i32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{thread}/fd/{number}")).ok()?.to_string_lossy().into_owned())
}

/// The cached type and inode of an open file. Its server is never asked, since that may be what hangs.
pub fn status(thread: Pid, number: i32) -> Option<libc::statx> {
    let path = CString::new(format!("/proc/{thread}/fd/{number}")).ok()?;
    let wanted = libc::STATX_TYPE | libc::STATX_INO;
    // SAFETY: the structure is plain integers, the call writes no more than it, and the path ends with a zero.
    unsafe {
        let mut status: libc::statx = std::mem::zeroed();
        let result = libc::statx(libc::AT_FDCWD, path.as_ptr(), libc::AT_STATX_DONT_SYNC, wanted, &raw mut status);
        (result == 0).then_some(status)
    }
}

pub fn identity(status: &libc::statx) -> ((u32, u32), u64) {
    ((status.stx_dev_major, status.stx_dev_minor), status.stx_ino)
}

/// A descriptor's `fdinfo` file.
pub struct Info(String);

impl Info {
    pub fn of(thread: Pid, number: i32) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/fdinfo/{number}")).ok()?).into_owned()))
    }

    fn text(&self, key: &str) -> Option<&str> {
        fields(&self.0, key).next()
    }

    pub fn flags(&self) -> i32 {
        self.text("flags").and_then(|text| i32::from_str_radix(text, 8).ok()).unwrap_or(libc::O_PATH)
    }

    pub fn access(&self) -> Interest {
        let flags = self.flags();
        let (mode, is_open) = (flags & 3, flags & libc::O_PATH == 0);
        Interest { read: is_open && mode != libc::O_WRONLY, write: is_open && mode != libc::O_RDONLY }
    }

    pub fn event_id(&self) -> Option<u64> {
        self.text("eventfd-id")?.parse().ok()
    }

    pub fn locks(&self) -> Vec<HeldLock> {
        let parse = |line: &str| {
            let [_, family, _, access, taker, _, start, end] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let family = match family {
                "FLOCK" => LockFamily::Flock,
                "POSIX" => LockFamily::Posix,
                "OFDLCK" => LockFamily::OpenFile,
                _ => return None,
            };
            let bytes = start.parse().ok()?..end.parse().map_or(u64::MAX, |last: u64| last.saturating_add(1));
            Some(HeldLock {
                lock: FileLock { family, is_exclusive: access == "WRITE", bytes },
                taker: taker.parse().ok()?,
            })
        };
        fields(&self.0, "lock").filter_map(parse).collect()
    }

    fn anonymous(&self, kind: &str) -> Object {
        match kind {
            "[eventfd]" => {
                let count = self.text("eventfd-count").and_then(|text| u64::from_str_radix(text, 16).ok());
                Object::Event { id: self.event_id(), count: count.unwrap_or(0) }
            }
            "[eventpoll]" => {
                let parse = |line: &str| {
                    let mut words = line.split_whitespace();
                    let (number, events) = (words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()?);
                    Some((number, Interest::of_poll_events(events)))
                };
                let mut watched: Vec<(i32, Interest)> = fields(&self.0, "tfd").filter_map(parse).collect();
                watched.sort_unstable_by_key(|&(number, _)| number);
                Object::Epoll(watched)
            }
            "[io_uring]" => {
                let operation = |line: &str| line.strip_prefix("op=")?.split(',').next()?.parse().ok();
                let file = |line: &str| Some(line.split_once(": ")?.1.to_owned());
                let (pending, files) =
                    (self.list("PollList").filter_map(operation), self.list("UserFiles").filter_map(file));
                Object::Ring { pending: pending.collect(), files: files.collect() }
            }
            _ => Object::Other,
        }
    }

    /// The indented lines under a heading.
    fn list(&self, heading: &str) -> impl Iterator<Item = &str> {
        let below = self.0.lines().skip_while(move |line| !line.starts_with(heading)).skip(1);
        below.take_while(|line| line.starts_with(' ')).map(str::trim)
    }
}
