//! What a process has open, with the device, driver and file system behind each file.

use std::collections::HashMap;
use std::ffi::CString;
use std::{fs, io};

use super::sockets::Sockets;
use crate::Pid;
use crate::linux::process::{self, fields, numbers_in};
use crate::requests::capture::{Descriptor, Device, FileLock, HeldLock, Interest, LockFamily, Object};

/// The descriptors of the process that has this thread, by number. Those that close meanwhile are left out.
pub fn all(thread: Pid, devices: &mut Devices, sockets: &mut Sockets) -> io::Result<Vec<Descriptor>> {
    let mut numbers = numbers_in(&format!("/proc/{thread}/fd"))?;
    numbers.sort_unstable();
    let describe = |number| {
        let (name, status, info) = (name(thread, number)?, status(thread, number), Info::of(thread, number)?);
        let identity = status.as_ref().map(identity).unwrap_or_default();
        let special = status.map(|status| (status.stx_rdev_major, status.stx_rdev_minor)).unwrap_or_default();
        let object =
            match (name.strip_prefix("anon_inode:"), status.map_or(0, |it| u32::from(it.stx_mode) & libc::S_IFMT)) {
                (Some(kind), _) => info.anonymous(kind),
                (_, libc::S_IFIFO) => Object::Pipe { is_named: name.starts_with('/') },
                (_, libc::S_IFSOCK) => Object::Socket(sockets.find(thread, identity.1).cloned()),
                (_, libc::S_IFCHR) => Object::Device(devices.describe("char", special)),
                (_, libc::S_IFBLK) => Object::Device(devices.describe("block", special)),
                (_, kind) => Object::File {
                    is_folder: kind == libc::S_IFDIR,
                    file_system: info.text("mnt_id").and_then(|mount| devices.file_system(thread, mount)),
                    device: (identity.0.0 != 0).then(|| devices.describe("block", identity.0)),
                },
            };
        let position = info.number("pos", 10).unwrap_or(0);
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
#[derive(Clone, Default)]
pub struct Info(pub String);

impl Info {
    pub fn of(thread: Pid, number: i32) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/fdinfo/{number}")).ok()?).into_owned()))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        fields(&self.0, key).next()
    }

    pub fn number(&self, key: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.text(key)?, radix).ok()
    }

    pub fn flags(&self) -> i32 {
        self.number("flags", 8).map_or(libc::O_PATH, |flags| flags as i32)
    }

    /// The descriptor, events and data of each entry of an epoll set, and its file's inode if the kernel shows that.
    pub fn epoll_entries(&self) -> impl Iterator<Item = ((i32, u32, u64), Option<u64>)> {
        let hexadecimal = |text: &str| u64::from_str_radix(text, 16).ok();
        fields(&self.0, "tfd").filter_map(move |line| {
            let mut words = line.split_whitespace();
            let entry = (words.next()?.parse().ok()?, hexadecimal(words.nth(1)?)? as u32, hexadecimal(words.nth(1)?)?);
            Some((entry, words.find_map(|word| hexadecimal(word.strip_prefix("ino:")?))))
        })
    }

    pub fn access(&self) -> Interest {
        let flags = self.flags();
        let (mode, is_open) = (flags & 3, flags & libc::O_PATH == 0);
        Interest { read: is_open && mode != libc::O_WRONLY, write: is_open && mode != libc::O_RDONLY }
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
                let count = self.number("eventfd-count", 16).unwrap_or(0);
                Object::Event { id: self.number("eventfd-id", 10), count }
            }
            "[eventpoll]" => {
                let entries = self.epoll_entries().map(|((it, events, _), _)| (it, Interest::of_poll_events(events)));
                let mut watched = Vec::from_iter(entries);
                watched.sort_by_cached_key(|&(number, _)| number as u64);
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

/// It remembers its answers, since most files are on one device.
#[derive(Default)]
pub struct Devices {
    described: HashMap<(&'static str, (u32, u32)), Device>,
    /// By the id of a mount, which is the same for every process.
    file_systems: HashMap<String, Option<String>>,
}

impl Devices {
    /// `class` is `char` or `block`.
    fn describe(&mut self, class: &'static str, number: (u32, u32)) -> Device {
        let describe = || {
            let folder = format!("/sys/dev/{class}/{}:{}", number.0, number.1);
            let target = |link: &str| {
                Some(fs::read_link(format!("{folder}{link}")).ok()?.file_name()?.to_string_lossy().into_owned())
            };
            // A partition has its disk's driver.
            let driver = target("/device/driver").or_else(|| target("/../device/driver").filter(|_| class == "block"));
            Device { number, name: target(""), driver: driver.or_else(|| owner_of_major(class, number.0)) }
        };
        self.described.entry((class, number)).or_insert_with(describe).clone()
    }

    /// Its type, and its source if that says more: `nfs4 server:/export`.
    fn file_system(&mut self, thread: Pid, mount: &str) -> Option<String> {
        let find = || {
            let table = process::text(thread, "mountinfo").ok()?;
            let line = table.lines().find(|line| line.split(' ').next() == Some(mount))?;
            let mut words = line.split_once(" - ")?.1.split(' ');
            let (kind, source) = (words.next()?, words.next()?);
            Some(if source.contains(':') { format!("{kind} {source}") } else { kind.to_owned() })
        };
        self.file_systems.entry(mount.to_owned()).or_insert_with(find).clone()
    }
}

fn owner_of_major(class: &str, major: u32) -> Option<String> {
    let text = fs::read_to_string("/proc/devices").ok()?;
    let (characters, blocks) = text.split_once("Block devices:")?;
    let mut entries =
        if class == "char" { characters } else { blocks }.lines().filter_map(|it| it.trim().split_once(' '));
    entries.find(|(number, _)| number.parse() == Ok(major)).map(|(_, name)| name.to_owned())
}
