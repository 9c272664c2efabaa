//! What a system call waits for, from its arguments and the memory that they point at.

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

use super::{FileLock, Futex, LockFamily};
use crate::{Pid, ProcessAddress};

/// More descriptors than this in one `poll` or `select` are not listed.
const MOST_POLLED: u64 = 1 << 16;

/// Fills a buffer from the process's memory, and says whether it could.
pub type ReadMemory<'a> = &'a dyn Fn(ProcessAddress, &mut [u8]) -> bool;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub arguments: [u64; 6],
    pub awaited: Awaited,
    /// It ends by itself at some time.
    pub is_timed: bool,
}

/// Any one of its descriptors ends a wait. A child is named by the id that its parent knows, and `None` means any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    Descriptors(Vec<(i32, Interest)>),
    Futex(Futex),
    FileLock { descriptor: i32, wanted: FileLock },
    Child(Option<Pid>),
    Vfork,
    Semaphores { id: i32 },
    Path(String),
    Signal,
    Time,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}

impl Interest {
    pub const READ: Self = Self { read: true, write: false };
    pub const WRITE: Self = Self { read: false, write: true };

    pub(crate) fn of_poll_events(events: u32) -> Self {
        let write = events & libc::POLLOUT as u32 != 0;
        Self { read: events & libc::POLLIN as u32 != 0 || !write, write }
    }

    /// Whether one reads what the other writes.
    pub fn complements(self, other: Self) -> bool {
        (self.read && other.write) || (self.write && other.read)
    }
}

impl Call {
    pub fn decode(architecture: Architecture, number: i64, arguments: [u64; 6], memory: ReadMemory<'_>) -> Self {
        let name = match architecture {
            Architecture::X86_64 => syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
            Architecture::Aarch64 => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
        };
        Self::named(name.unwrap_or(&format!("syscall_{number}")), architecture, arguments, memory)
    }

    pub(crate) fn named(name: &str, architecture: Architecture, arguments: [u64; 6], memory: ReadMemory<'_>) -> Self {
        let awaited = awaited(name, arguments, architecture, memory).unwrap_or(Awaited::Other);
        Self { name: name.to_owned(), arguments, awaited, is_timed: is_timed(name, arguments) }
    }

    pub fn is_poll(&self) -> bool {
        self.name.contains("poll") || self.name.contains("select")
    }

    /// Whether an interruption could make it return with part of its work done, which the program would notice.
    pub fn could_end_short(&self) -> bool {
        let waits_for_all = |flags: usize| self.arguments[flags] & libc::MSG_WAITALL as u64 != 0;
        match &*self.name {
            "recvfrom" => waits_for_all(3),
            "recvmsg" => waits_for_all(2),
            "recvmmsg" | "io_uring_enter" | "io_getevents" | "io_pgetevents" => true,
            name => WRITES.contains(&name) || ["splice", "tee", "copy_file_range"].contains(&name),
        }
    }

    /// How many of its arguments mean something, where that is known.
    pub fn argument_count(&self) -> usize {
        match &*self.name {
            "pause" | "vfork" | "restart_syscall" | "sync" => 0,
            "fsync" | "fdatasync" | "close" | "syncfs" => 1,
            "flock" | "nanosleep" | "rt_sigsuspend" | "clone3" => 2,
            "read" | "write" | "readv" | "writev" | "recvmsg" | "sendmsg" | "accept" | "connect" | "poll" | "fcntl"
            | "ioctl" | "semop" | "open" => 3,
            "pread64" | "pwrite64" | "accept4" | "epoll_wait" | "wait4" | "clock_nanosleep" | "rt_sigtimedwait"
            | "openat" | "sendfile" | "semtimedop" => 4,
            "select" | "ppoll" | "waitid" | "clone" => 5,
            _ => 6,
        }
    }
}

const WRITES: [&str; 10] =
    ["write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg", "sendmmsg", "sendfile", "vmsplice"];

fn is_timed(name: &str, arguments: [u64; 6]) -> bool {
    match name {
        "poll" => arguments[2] as i32 >= 0,
        "epoll_wait" | "epoll_pwait" => arguments[3] as i32 >= 0,
        "ppoll" | "rt_sigtimedwait" => arguments[2] != 0,
        "futex" | "futex_waitv" | "epoll_pwait2" | "semtimedop" => arguments[3] != 0,
        "select" | "pselect6" | "recvmmsg" => arguments[4] != 0,
        _ => ["nanosleep", "clock_nanosleep", "restart_syscall"].contains(&name),
    }
}

fn awaited(name: &str, arguments: [u64; 6], architecture: Architecture, memory: ReadMemory<'_>) -> Option<Awaited> {
    let [first, second, third, ..] = arguments;
    let one = |interest| Awaited::Descriptors(vec![(first as i32, interest)]);
    Some(match name {
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" | "recvmmsg" | "accept"
        | "accept4" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" | "io_uring_enter" | "ioctl" | "getdents64"
        | "mq_timedreceive" => one(Interest::READ),
        "connect" | "fsync" | "fdatasync" | "syncfs" | "sync_file_range" | "fallocate" | "ftruncate"
        | "mq_timedsend" => one(Interest::WRITE),
        _ if WRITES.contains(&name) => one(Interest::WRITE),
        "splice" | "copy_file_range" => {
            Awaited::Descriptors(vec![(first as i32, Interest::READ), (third as i32, Interest::WRITE)])
        }
        "poll" | "ppoll" => polled(first, second, memory)?,
        "select" | "pselect6" => selected(first as u32 as u64, second, third, memory)?,
        "futex" => Awaited::Futex(Futex::decode(arguments, architecture, memory)?),
        "flock" => {
            let is_exclusive = second as i32 & libc::LOCK_EX != 0;
            let wanted = FileLock { family: LockFamily::Flock, is_exclusive, bytes: 0..u64::MAX };
            Awaited::FileLock { descriptor: first as i32, wanted }
        }
        "fcntl" => Awaited::FileLock { descriptor: first as i32, wanted: record_lock(second as i32, third, memory)? },
        "wait4" => Awaited::Child(Some(first as Pid).filter(|&pid| pid > 0)),
        "waitid" => Awaited::Child((first as u32 == libc::P_PID).then_some(second as Pid)),
        "vfork" => Awaited::Vfork,
        "clone" if first & libc::CLONE_VFORK as u64 != 0 => Awaited::Vfork,
        "clone3" if u64::from_le_bytes(array(memory, first)?) & libc::CLONE_VFORK as u64 != 0 => Awaited::Vfork,
        "semop" | "semtimedop" => Awaited::Semaphores { id: first as i32 },
        "open" | "creat" | "stat" | "lstat" | "execve" => Awaited::Path(text(first, memory)?),
        "openat" | "openat2" | "statx" | "newfstatat" | "fstatat" => Awaited::Path(text(second, memory)?),
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => Awaited::Signal,
        "nanosleep" | "clock_nanosleep" | "restart_syscall" => Awaited::Time,
        _ => return None,
    })
}

pub(crate) fn array<const N: usize>(memory: ReadMemory<'_>, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory(ProcessAddress(address), &mut bytes).then_some(bytes)
}

fn bytes(memory: ReadMemory<'_>, address: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    (size == 0 || memory(ProcessAddress(address), &mut bytes)).then_some(bytes)
}

fn text(address: u64, memory: ReadMemory<'_>) -> Option<String> {
    let letters = (0..libc::PATH_MAX as u64).map_while(|offset| array(memory, address.wrapping_add(offset)));
    let text: Vec<u8> = letters.map(|[letter]| letter).take_while(|&letter| letter != 0).collect();
    (!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned())
}

fn polled(address: u64, count: u64, memory: ReadMemory<'_>) -> Option<Awaited> {
    let entries = bytes(memory, address, 8 * Some(count).filter(|&count| count <= MOST_POLLED)?)?;
    let entries = entries.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let wanted = entries.map(|entry| (entry as i32, Interest::of_poll_events((entry >> 32) as u32 & 0xffff)));
    Some(any_of(wanted.filter(|&(descriptor, _)| descriptor >= 0).collect()))
}

fn selected(count: u64, readable: u64, writable: u64, memory: ReadMemory<'_>) -> Option<Awaited> {
    let size = Some(count).filter(|&count| count <= MOST_POLLED)?.div_ceil(8);
    let set = |address| if address == 0 { Some(Vec::new()) } else { bytes(memory, address, size) };
    let (readable, writable) = (set(readable)?, set(writable)?);
    let has = |set: &[u8], number: u64| set.get(number as usize / 8).is_some_and(|byte| byte >> (number % 8) & 1 != 0);
    let all = (0..count).map(|it| (it as i32, Interest { read: has(&readable, it), write: has(&writable, it) }));
    Some(any_of(all.filter(|(_, interest)| interest.read || interest.write).collect()))
}

/// Polling nothing is a way to sleep, and on AArch64 the way to pause.
fn any_of(descriptors: Vec<(i32, Interest)>) -> Awaited {
    if descriptors.is_empty() { Awaited::Time } else { Awaited::Descriptors(descriptors) }
}

fn record_lock(command: i32, address: u64, memory: ReadMemory<'_>) -> Option<FileLock> {
    let family = match command {
        libc::F_SETLKW => LockFamily::Posix,
        libc::F_OFD_SETLKW => LockFamily::OpenFile,
        _ => return None,
    };
    let field = |offset| array(memory, address.wrapping_add(offset)).map(i64::from_le_bytes);
    let (kind, origin, start, length) = (field(0)? as i16, (field(0)? >> 16) as i16, field(8)?, field(16)?);
    let end = start.saturating_add(length);
    let bytes = match length {
        // The origin may have moved since, so any lock of the file may be the one in the way.
        _ if i32::from(origin) != libc::SEEK_SET => 0..u64::MAX,
        0 => start as u64..u64::MAX,
        _ => start.min(end) as u64..start.max(end) as u64,
    };
    Some(FileLock { family, is_exclusive: i32::from(kind) == libc::F_WRLCK, bytes })
}
