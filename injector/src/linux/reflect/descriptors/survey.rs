//! Finding out what each descriptor is.
//!
//! Most are described after the pause, from the clone. But the original goes on to change the open files that it shares
//! with its clone, so their positions and the contents of pipes are read in the pause. That is prepared beforehand.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};
use nix::sys::statfs::{FsType, statfs};

use super::{HARMLESS_DEVICES, Originals};
use crate::error::{Result, failure};
use crate::linux::capture::descriptors::Info;
use crate::linux::capture::{Sockets, clock};
use crate::linux::kernel;
use crate::linux::process::{self, Process, numbers_in};
use crate::requests::capture::{Protocol, Socket};
use crate::requests::reflect::{Descriptor, DescriptorKind, Inheritance, Setting};

const LONGEST_PEEK: Duration = Duration::from_secs(1);
const QUEUES: FsType = FsType(0x1980_0202);

pub const EPOLL: &[u8] = b"anon_inode:[eventpoll]";

/// A descriptor's number, and the text of its link in `/proc`.
pub type Target = (i32, Vec<u8>);

#[derive(Default)]
pub struct Survey {
    pub(super) all: Vec<Descriptor>,
    pub(super) unix_sockets: HashSet<u64>,
    /// The original's, from before the pause.
    pub(super) targets: Vec<Target>,
    /// Sockets that were described before the pause, each with whether it is a Unix socket. None has a duplicate.
    pub(super) connections: HashMap<i32, (Descriptor, bool)>,
    /// The `fdinfo` of all but sockets and pipes, and that file if it was opened before the pause.
    pub(super) details: HashMap<i32, (Info, Option<File>)>,
    /// The files that the clone has closed in the pause.
    pub reopened: Originals,
    /// By the numbers of their reading ends.
    pub(super) pipes: HashMap<i32, Pipe>,
    /// Those of sockets, some of which count only if both ends are in the process.
    pub(super) settings: Vec<(i32, Setting)>,
    /// Some socket could not be asked.
    pub(super) lacks_sockets: bool,
}

/// A pipe of which the process holds both ends, or the only one that is left. A stalled `splice` keeps its pipe
/// locked, so outside the pause even opening one could block for ever.
#[derive(Default)]
pub(super) struct Pipe {
    has_own_writer: bool,
    /// `None` if it could not be read.
    pub capacity: Option<u64>,
    unread: Vec<u8>,
}

impl Survey {
    pub fn prepare(process: &Process) -> Self {
        let (mut this, mut pipes) = (Self { targets: targets(process), ..Self::default() }, HashMap::new());
        let most_views = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize / 4);
        for &(number, ref target) in &this.targets {
            if target.starts_with(b"pipe:") {
                let link = fs::symlink_metadata(process.path(&format!("fd/{number}")));
                let writes = link.is_ok_and(|link| link.mode() & libc::S_IWUSR != 0);
                pipes.entry(target).or_insert([None; 2])[usize::from(writes)] = Some(number);
            } else if !target.starts_with(b"socket:") {
                let view = (this.details.len() < most_views).then(|| process.path(&format!("fdinfo/{number}")));
                this.details.insert(number, (Info::default(), view.and_then(|path| File::open(path).ok())));
            }
        }
        for [reader, writer] in pipes.into_values() {
            // If we may not duplicate it, the pause must tell.
            let may_be_hung_up =
                |&it: &i32| kernel::duplicate(process.id.pid, it).ok().is_none_or(|it| is_hung_up(&it));
            let reader = reader.filter(|it| writer.is_some() || may_be_hung_up(it));
            this.pipes.extend(reader.map(|it| (it, Pipe { has_own_writer: writer.is_some(), ..Pipe::default() })));
        }
        this.find_connections(process);
        this
    }

    pub fn read_in_pause(&mut self, process: &Process) -> Result<()> {
        let mut buffer = [0; 1024];
        for (&number, (info, view)) in &mut self.details {
            *info = match view.as_ref().map(|view| view.read_at(&mut buffer, 0)) {
                Some(Ok(size)) if size < buffer.len() => Info(String::from_utf8_lossy(&buffer[..size]).into_owned()),
                _ => Info::of(process.thread, number).unwrap_or_default(),
            };
            // A userfaultfd shows its features there, of which the second is `UFFD_FEATURE_EVENT_FORK`.
            let features = info.text("API").and_then(|api| u64::from_str_radix(api.split(':').nth(1)?, 16).ok());
            if features.is_some_and(|features| features & 2 != 0) {
                return Err(failure!(Other, "its userfaultfd reports forks, so a clone would wait for it for ever"));
            }
        }
        if !self.pipes.is_empty() {
            // Another process's `splice` is not stopped, and may hold a pipe's lock.
            let (process, mut pipes) = (*process, std::mem::take(&mut self.pipes));
            let peek_all = move || {
                pipes.retain(|&number, pipe| pipe.peek(&process, number).unwrap_or(true));
                pipes
            };
            self.pipes = clock::within(LONGEST_PEEK, peek_all)
                .ok_or_else(|| failure!(Busy, "another process's `splice` has one of its pipes locked; try again"))?;
        }
        Ok(())
    }

    /// Adds the rest from a process that does not run, and gives all in ascending order.
    pub fn finish(&mut self, process: &Process, inheritance: &mut Inheritance) -> Vec<Descriptor> {
        let known: HashSet<_> = self.all.iter().map(|descriptor| descriptor.number).collect();
        self.add(process, targets(process).into_iter().filter(|(number, _)| !known.contains(number)).collect());
        self.all.sort_by_cached_key(|descriptor| descriptor.number as u64);
        self.find_inner_pipes(inheritance);
        self.find_inner_sockets(process, inheritance);
        std::mem::take(&mut self.all)
    }

    /// `targets` are in ascending order, and have all the duplicates of each.
    pub(super) fn add(&mut self, process: &Process, targets: Vec<Target>) {
        let handle = kernel::process_handle(process.id.pid).ok();
        let mut distinct = HashMap::<Vec<u8>, Vec<i32>>::new();
        for (number, target) in targets {
            let path = process.path(&format!("fd/{number}"));
            let Ok(metadata) = fs::metadata(&path) else { continue };
            let info = self.details.get(&number).map(|it| it.0.clone()).or_else(|| Info::of(process.thread, number));
            let info = info.unwrap_or_default();
            let alike = distinct.entry(target.clone()).or_default();
            let order =
                |&other: &i32| kernel::compare_files(process.thread, other, number).unwrap_or(std::cmp::Ordering::Less);
            let kind = match alike.binary_search_by(order) {
                Ok(index) => DescriptorKind::Duplicate(alike[index]),
                Err(index) => {
                    alike.insert(index, number);
                    let socket = metadata.file_type().is_socket().then(|| self.read_socket(handle.as_ref(), number));
                    let (family, kind) = socket.flatten().and_then(socket_kind).unzip();
                    let kind =
                        kind.or_else(|| classify(&path, &target, &metadata, &info)).unwrap_or(DescriptorKind::Outside);
                    let is_unix = family == Some(libc::AF_UNIX) && kind == DescriptorKind::Outside;
                    self.unix_sockets.extend(is_unix.then_some(metadata.ino()));
                    kind
                }
            };
            let target =
                target.strip_suffix(b" (deleted)").filter(|_| metadata.nlink() == 0).unwrap_or(&target).to_vec();
            self.all.push(Descriptor { number, flags: info.flags(), target, inode: metadata.ino(), kind });
        }
    }

    fn find_inner_pipes(&mut self, inheritance: &mut Inheritance) {
        let is_pipe = |it: &Descriptor| it.target.starts_with(b"pipe:");
        let ends =
            |writes| self.all.iter().filter(|it| is_pipe(it) && it.can_write() == writes).map(|it| it.inode).collect();
        let (read, written): (HashSet<u64>, HashSet<u64>) = (ends(false), ends(true));
        let pipes: HashMap<_, _> =
            self.all.iter().filter_map(|it| Some((it.inode, self.pipes.get(&it.number)?))).collect();
        for descriptor in self.all.iter_mut().filter(|it| is_pipe(it) && it.kind == DescriptorKind::Outside) {
            let (inode, pipe) = (descriptor.inode, pipes.get(&descriptor.inode));
            let unread = pipe.and_then(|pipe| pipe.capacity.map(|_| pipe.unread.clone()));
            if pipe.is_some() && unread.is_none() {
                inheritance.add_lack("unread input, if any, in pipes that regraft could not open");
            }
            if read.contains(&inode) && (written.contains(&inode) || unread.is_some()) {
                descriptor.kind = DescriptorKind::InnerPipe { unread: unread.unwrap_or_default() };
            }
        }
    }

    fn find_inner_sockets(&mut self, process: &Process, inheritance: &mut Inheritance) {
        let (mut sockets, candidates) = (Sockets::default(), &self.unix_sockets);
        // Only this list tells streams from sequences of packets.
        let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, _, "0005", _, inode, ..] => inode.parse::<u64>().ok(),
            _ => None,
        };
        let list = || process::text(process.thread, "net/unix").unwrap_or_default();
        let with_packets = LazyCell::new(|| HashSet::<u64>::from_iter(list().lines().filter_map(inode)));
        let is_candidate = |it: &Descriptor| it.kind == DescriptorKind::Outside && candidates.contains(&it.inode);
        for descriptor in self.all.iter_mut().filter(|it| candidates.len() > 1 && is_candidate(it)) {
            if let Some(&Socket { peer: Some(peer), protocol, unread, .. }) =
                sockets.find(process.thread, descriptor.inode)
                && descriptor.target.starts_with(b"socket:")
                && candidates.contains(&peer)
            {
                let is_stream = protocol == Protocol::UnixStream && !with_packets.contains(&peer);
                descriptor.kind = DescriptorKind::InnerSocket { peer, is_stream };
                if unread != 0 {
                    inheritance.add_lack("unread data in pairs of sockets");
                }
            }
        }
    }
}

impl Pipe {
    /// Copies its contents without taking them. Gives `false` if it is no longer such a pipe.
    fn peek(&mut self, process: &Process, number: i32) -> io::Result<bool> {
        if target(process, number).is_none_or(|(_, target)| !target.starts_with(b"pipe:")) {
            return Ok(false);
        }
        // Only the user who made a pipe may open it.
        let opened =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(process.path(&format!("fd/{number}")));
        let pipe = opened.map(OwnedFd::from).or_else(|_| kernel::duplicate(process.id.pid, number))?;
        if !self.has_own_writer && !is_hung_up(&pipe) {
            return Ok(false);
        }
        let (capacity, (mut reader, writer)) = (fcntl(&pipe, FcntlArg::F_GETPIPE_SZ)?, io::pipe()?);
        _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(capacity));
        // It fails if the pipe is empty.
        _ = tee(&pipe, &writer, usize::MAX >> 1, SpliceFFlags::SPLICE_F_NONBLOCK);
        drop(writer);
        reader.read_to_end(&mut self.unread)?;
        self.capacity = Some(capacity as u64);
        Ok(true)
    }
}

fn is_hung_up(pipe: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

pub fn target(process: &Process, number: i32) -> Option<Target> {
    Some((number, fs::read_link(process.path(&format!("fd/{number}"))).ok()?.into_os_string().into_vec()))
}

/// In ascending order.
fn targets(process: &Process) -> Vec<Target> {
    let mut numbers = numbers_in(&format!("/proc/{}/fd", process.thread)).unwrap_or_default();
    numbers.sort_unstable();
    numbers.into_iter().filter_map(|number| target(process, number)).collect()
}

fn classify(path: &Path, target: &[u8], metadata: &Metadata, info: &Info) -> Option<DescriptorKind> {
    let offset = || info.number("pos", 10);
    let duration = |key| {
        let (seconds, nanoseconds) = info.text(key)?.trim_matches(['(', ')']).split_once(", ")?;
        Some(Duration::new(seconds.parse().ok()?, nanoseconds.parse().ok()?))
    };
    Some(match target {
        EPOLL => DescriptorKind::Epoll(info.epoll_entries().map(|(entry, _)| entry).collect()),
        b"anon_inode:[eventfd]" => DescriptorKind::Event {
            count: info.number("eventfd-count", 16)?,
            is_semaphore: info.text("eventfd-semaphore") == Some("1"),
        },
        b"anon_inode:[timerfd]" => DescriptorKind::Timer {
            clock: info.text("clockid")?.parse().ok()?,
            left: if info.text("ticks")? == "0" { duration("it_value")? } else { Duration::from_nanos(1) },
            interval: duration("it_interval")?,
        },
        b"anon_inode:[signalfd]" => DescriptorKind::Signals { mask: info.number("sigmask", 16)? },
        _ if HARMLESS_DEVICES.iter().any(|device| device.as_bytes() == target) => DescriptorKind::HarmlessDevice,
        // A message queue looks like a file of one size.
        _ if metadata.len() == 80 && statfs(path).is_ok_and(|it| it.filesystem_type() == QUEUES) => return None,
        [b'/', ..] if metadata.is_file() && target != b"/proc/kmsg" && !target.ends_with(b"/trace_pipe") => {
            DescriptorKind::File { offset: offset()?, size: metadata.len(), is_deleted: metadata.nlink() == 0 }
        }
        [b'/', ..] if metadata.is_dir() => DescriptorKind::Folder { offset: offset()? },
        _ => return None,
    })
}

/// Also gives its family.
fn socket_kind(socket: OwnedFd) -> Option<(i32, DescriptorKind)> {
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let family = address.family()? as i32;
    if getsockopt(&socket, sockopt::AcceptConn) != Ok(true) {
        return Some((family, DescriptorKind::Outside));
    }
    let is_stream = getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream);
    Some((family, DescriptorKind::Listener { family, is_stream, address: address.to_string() }))
}
