//! Finding out what each descriptor is.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};

use super::HARMLESS_DEVICES;
use crate::error::{Result, failure};
use crate::linux::capture::{Sockets, clock};
use crate::linux::kernel;
use crate::linux::process::{self, Process, numbers_in};
use crate::requests::capture::{Protocol, Socket};
use crate::requests::reflect::{Descriptor, DescriptorKind};

const LONGEST_PEEK: Duration = Duration::from_secs(1);

pub const EPOLL: &[u8] = b"anon_inode:[eventpoll]";

/// A descriptor's number, and the text of its link in `/proc`.
pub type Target = (i32, Vec<u8>);

/// What the original goes on to change in the open files that it shares with its clone. It is read in the pause.
#[derive(Default)]
pub struct Positions {
    /// The `fdinfo` of each.
    details: HashMap<i32, String>,
    /// The same files, opened before the pause to keep that short.
    views: HashMap<i32, File>,
    /// Each pipe of which it holds both ends, or the only one that is left, by the number of its reading end.
    /// A stalled `splice` keeps its pipe locked, so outside the pause even opening one could block for ever.
    pipes: HashMap<i32, Pipe>,
}

#[derive(Default)]
struct Pipe {
    capacity: Option<u64>,
    unread: Vec<u8>,
}

impl Positions {
    /// Leaves out the sockets, of which there may be very many.
    pub fn prepare(process: &Process, targets: &[Target]) -> Self {
        let (mut this, mut pipes) = (Self::default(), HashMap::new());
        let most_views = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize / 4);
        for &(number, ref target) in targets {
            if target.starts_with(b"pipe:") {
                let link = fs::symlink_metadata(process.path(&format!("fd/{number}")));
                let writes = link.is_ok_and(|link| link.mode() & libc::S_IWUSR != 0);
                pipes.entry(target).or_insert([None; 2])[usize::from(writes)] = Some(number);
            } else if !target.starts_with(b"socket:") {
                this.details.insert(number, String::new());
                let view =
                    (this.views.len() < most_views).then(|| File::open(process.path(&format!("fdinfo/{number}"))).ok());
                this.views.extend(view.flatten().map(|view| (number, view)));
            }
        }
        let inner =
            |[reader, writer]: [Option<i32>; 2]| reader.filter(|&it| writer.is_some() || has_no_writer(process, it));
        this.pipes = pipes.into_values().filter_map(inner).map(|reader| (reader, Pipe::default())).collect();
        this
    }

    pub fn read(&mut self, process: &Process) -> Result<()> {
        let mut buffer = [0; 1024];
        for (&number, text) in &mut self.details {
            *text = match self.views.get(&number).map(|view| view.read_at(&mut buffer, 0)) {
                Some(Ok(size)) if size < buffer.len() => String::from_utf8_lossy(&buffer[..size]).into_owned(),
                _ => details(process, number),
            };
        }
        if !self.pipes.is_empty() {
            // Another process's `splice` is not stopped, and may hold a pipe's lock.
            let (process, numbers) = (*process, Vec::from_iter(self.pipes.keys().copied()));
            let peek_all = move || numbers.iter().map(|&it| (it, peek(&process, it).unwrap_or_default())).collect();
            self.pipes = clock::within(LONGEST_PEEK, peek_all)
                .ok_or_else(|| failure!(Busy, "another process's `splice` has one of its pipes locked; try again"))?;
        }
        Ok(())
    }

    pub(super) fn pipe_capacity(&self, number: i32) -> Option<u64> {
        self.pipes.get(&number)?.capacity
    }

    /// The inode of each descriptor that is in an epoll set.
    pub(super) fn watched(&self) -> HashMap<i32, Option<u64>> {
        let entry = |line: &str| {
            let mut words = line.strip_prefix("tfd:")?.split_whitespace();
            let number = words.next()?.parse().ok()?;
            Some((number, words.find_map(|word| u64::from_str_radix(word.strip_prefix("ino:")?, 16).ok())))
        };
        self.details.values().flat_map(|details| details.lines().filter_map(entry)).collect()
    }
}

pub fn target(process: &Process, number: i32) -> Option<Target> {
    Some((number, fs::read_link(process.path(&format!("fd/{number}"))).ok()?.into_os_string().into_vec()))
}

/// In ascending order.
pub fn targets(process: &Process) -> Vec<Target> {
    let mut numbers = numbers_in(&format!("/proc/{}/fd", process.thread)).unwrap_or_default();
    numbers.sort_unstable();
    numbers.into_iter().filter_map(|number| target(process, number)).collect()
}

pub fn details(process: &Process, number: i32) -> String {
    process::text(process.thread, &format!("fdinfo/{number}")).unwrap_or_default()
}

fn has_no_writer(process: &Process, number: i32) -> bool {
    kernel::duplicate(process.id.pid, number)
        .is_ok_and(|pipe| poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1))
}

/// Copies a pipe's contents without taking them.
fn peek(process: &Process, number: i32) -> Option<Pipe> {
    target(process, number).filter(|(_, target)| target.starts_with(b"pipe:"))?;
    let path = process.path(&format!("fd/{number}"));
    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let capacity = fcntl(&pipe, FcntlArg::F_GETPIPE_SZ).ok()?;
    let ((mut reader, writer), mut unread) = (io::pipe().ok()?, Vec::new());
    _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(capacity));
    // It fails if the pipe is empty.
    _ = tee(&pipe, &writer, usize::MAX >> 1, SpliceFFlags::SPLICE_F_NONBLOCK);
    drop(writer);
    reader.read_to_end(&mut unread).ok()?;
    Some(Pipe { capacity: Some(capacity as u64), unread })
}

/// Describes the descriptors of a process that does not run.
#[derive(Default)]
pub struct Survey {
    all: Vec<Descriptor>,
    unix_sockets: HashSet<u64>,
}

impl Survey {
    pub(super) fn numbers(&self) -> impl Iterator<Item = i32> {
        self.all.iter().map(|descriptor| descriptor.number)
    }

    pub(super) fn add_known(&mut self, descriptor: Descriptor, is_unix_socket: bool) {
        self.unix_sockets.extend(is_unix_socket.then_some(descriptor.inode));
        self.all.push(descriptor);
    }

    /// Adds the rest, and gives all in ascending order.
    pub fn finish(mut self, process: &Process, positions: &Positions) -> Vec<Descriptor> {
        let known: HashSet<_> = self.numbers().collect();
        let rest = targets(process).into_iter().filter(|(number, _)| !known.contains(number)).collect();
        self.add(process, positions, rest);
        self.all.sort_by_key(|descriptor| descriptor.number);
        find_inner_pipes(&mut self.all, positions);
        find_inner_sockets(&mut self.all, process, &self.unix_sockets);
        self.all
    }

    /// `targets` are in ascending order, and have all the duplicates of each.
    pub(super) fn add(&mut self, process: &Process, positions: &Positions, targets: Vec<Target>) {
        let handle = kernel::process_handle(process.id.pid).ok();
        let mut distinct = HashMap::<Vec<u8>, Vec<i32>>::new();
        for (number, target) in targets {
            let Ok(metadata) = fs::metadata(process.path(&format!("fd/{number}"))) else { continue };
            let details = positions.details.get(&number).cloned().unwrap_or_else(|| details(process, number));
            let alike = distinct.entry(target.clone()).or_default();
            let order =
                |&other: &i32| kernel::compare_files(process.thread, other, number).unwrap_or(std::cmp::Ordering::Less);
            let kind = match alike.binary_search_by(order) {
                Ok(index) => DescriptorKind::Duplicate(alike[index]),
                Err(index) => {
                    alike.insert(index, number);
                    let socket = handle.as_ref().filter(|_| metadata.file_type().is_socket());
                    match socket.and_then(|handle| socket_kind(handle.as_fd(), number)) {
                        Some((libc::AF_UNIX, DescriptorKind::Outside)) => {
                            self.unix_sockets.insert(metadata.ino());
                            DescriptorKind::Outside
                        }
                        Some((_, kind)) => kind,
                        None => classify(&target, &metadata, &details).unwrap_or(DescriptorKind::Outside),
                    }
                }
            };
            let target =
                target.strip_suffix(b" (deleted)").filter(|_| metadata.nlink() == 0).unwrap_or(&target).to_vec();
            self.all.push(Descriptor { number, flags: flags(&details), target, inode: metadata.ino(), kind });
        }
    }
}

pub fn flags(details: &str) -> i32 {
    field(details, "flags").and_then(|text| i32::from_str_radix(text, 8).ok()).unwrap_or(0)
}

fn field<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    process::fields(details, key).next()
}

fn classify(target: &[u8], metadata: &Metadata, details: &str) -> Option<DescriptorKind> {
    let hexadecimal = |text: &str| u64::from_str_radix(text, 16).ok();
    let offset = || field(details, "pos")?.parse().ok();
    let duration = |key| {
        let (seconds, nanoseconds) = field(details, key)?.trim_matches(['(', ')']).split_once(", ")?;
        Some(Duration::new(seconds.parse().ok()?, nanoseconds.parse().ok()?))
    };
    let entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", number, _, events, _, data, ..] => {
            Some((number.parse().ok()?, hexadecimal(events)? as u32, hexadecimal(data)?))
        }
        _ => None,
    };
    Some(match target {
        EPOLL => DescriptorKind::Epoll(details.lines().filter_map(entry).collect()),
        b"anon_inode:[eventfd]" => DescriptorKind::Event {
            count: hexadecimal(field(details, "eventfd-count")?)?,
            is_semaphore: field(details, "eventfd-semaphore") == Some("1"),
        },
        b"anon_inode:[timerfd]" => DescriptorKind::Timer {
            clock: field(details, "clockid")?.parse().ok()?,
            left: if field(details, "ticks")? == "0" { duration("it_value")? } else { Duration::from_nanos(1) },
            interval: duration("it_interval")?,
        },
        b"anon_inode:[signalfd]" => DescriptorKind::Signals { mask: hexadecimal(field(details, "sigmask")?)? },
        _ if HARMLESS_DEVICES.iter().any(|device| device.as_bytes() == target) => DescriptorKind::HarmlessDevice,
        [b'/', ..] if metadata.is_file() && target != b"/proc/kmsg" && !target.ends_with(b"/trace_pipe") => {
            DescriptorKind::File { offset: offset()?, size: metadata.len(), is_deleted: metadata.nlink() == 0 }
        }
        [b'/', ..] if metadata.is_dir() => DescriptorKind::Folder { offset: offset()? },
        _ => return None,
    })
}

/// Also gives its family.
fn socket_kind(process: BorrowedFd<'_>, number: i32) -> Option<(i32, DescriptorKind)> {
    let socket = kernel::duplicate_from(process, number).ok()?;
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let family = address.family()? as i32;
    if getsockopt(&socket, sockopt::AcceptConn) != Ok(true) {
        return Some((family, DescriptorKind::Outside));
    }
    let is_stream = getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream);
    Some((family, DescriptorKind::Listener { family, is_stream, address: address.to_string() }))
}

fn find_inner_pipes(all: &mut [Descriptor], positions: &Positions) {
    let is_pipe = |it: &Descriptor| it.target.starts_with(b"pipe:");
    let ends = |writes| all.iter().filter(|it| is_pipe(it) && it.can_write() == writes).map(|it| it.inode).collect();
    let (read, written): (HashSet<u64>, HashSet<u64>) = (ends(false), ends(true));
    let unread: HashMap<_, _> =
        all.iter().filter_map(|it| Some((it.inode, &positions.pipes.get(&it.number)?.unread))).collect();
    for descriptor in all.iter_mut().filter(|it| is_pipe(it) && it.kind == DescriptorKind::Outside) {
        let (inode, bytes) = (descriptor.inode, unread.get(&descriptor.inode));
        if read.contains(&inode) && (written.contains(&inode) || bytes.is_some()) {
            descriptor.kind = DescriptorKind::InnerPipe { unread: bytes.map(|it| it.to_vec()).unwrap_or_default() };
        }
    }
}

fn find_inner_sockets(all: &mut [Descriptor], process: &Process, candidates: &HashSet<u64>) {
    let (mut sockets, namespace) = (Sockets::default(), Sockets::namespace_of(process.thread));
    // Only this list tells streams from sequences of packets.
    let with_packets = LazyCell::new(|| {
        let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, _, "0005", _, inode, ..] => inode.parse::<u64>().ok(),
            _ => None,
        };
        HashSet::<u64>::from_iter(
            process::text(process.thread, "net/unix").unwrap_or_default().lines().filter_map(inode),
        )
    });
    let is_candidate = |it: &Descriptor| it.kind == DescriptorKind::Outside && candidates.contains(&it.inode);
    for descriptor in all.iter_mut().filter(|it| candidates.len() > 1 && is_candidate(it)) {
        let socket = sockets.find(namespace, process.thread, descriptor.inode);
        if let Some(Socket { peer: Some(peer), protocol, .. }) = socket
            && descriptor.target.starts_with(b"socket:")
            && candidates.contains(&peer)
        {
            let is_stream = protocol == Protocol::UnixStream && !with_packets.contains(&peer);
            descriptor.kind = DescriptorKind::InnerSocket { peer, is_stream };
        }
    }
}
