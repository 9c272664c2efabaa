//! Giving a copy descriptors that work like the original's, and lead nowhere.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket, socketpair};
use tempfile::TempDir;

use super::channel::renumber;
use super::{Channel, HARMLESS_DEVICES, Proxy};
use crate::error::{Context, Result, failure};
use crate::linux::process::Process;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::reflect::isolation::proc_folder;
use crate::linux::reflect::private_files::{self, PrivateFiles};
use crate::linux::reflect::regions::LARGEST_COPIED_FILE;
use crate::linux::reflect::running::Plan;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Descriptor, DescriptorKind, Inheritance, State, Twin};

/// The files and folders that a process reads, each opened again by us, so without its locks.
pub type Originals = HashMap<i32, File>;

fn is_read(descriptor: &&Descriptor) -> bool {
    matches!(descriptor.kind, DescriptorKind::File { .. } | DescriptorKind::Folder { .. }) && descriptor.can_read()
}

fn is_in_proc(descriptor: &Descriptor) -> bool {
    Path::new(OsStr::from_bytes(&descriptor.target)).starts_with("/proc")
}

fn open_for_reading(path: &Path, descriptor: &Descriptor) -> io::Result<File> {
    File::options().read(true).custom_flags(descriptor.flags & libc::O_PATH | libc::O_NONBLOCK).open(path)
}

pub fn reopen<'a>(process: &Process, descriptors: impl Iterator<Item = &'a Descriptor>) -> Originals {
    let open = |it: &Descriptor| open_for_reading(&process.path(&format!("fd/{}", it.number)), it).ok();
    descriptors.filter(is_read).filter_map(|descriptor| Some((descriptor.number, open(descriptor)?))).collect()
}

/// For a process that is gone. A file that is missing, or that has lost what was read of it, is an error.
pub fn reopen_by_path(
    state: &State,
    inheritance: Option<&Inheritance>,
    warnings: &mut Vec<String>,
) -> Result<Originals> {
    let mut originals = Originals::new();
    for descriptor in state.descriptors.iter().filter(is_read).filter(|it| !is_in_proc(it)) {
        let (number, name) = (descriptor.number, descriptor.name());
        if let DescriptorKind::File { is_deleted: true, size, .. } = descriptor.kind {
            match inheritance {
                Some(it) => originals.extend(it.deleted_file(state, descriptor, size)?.map(|file| (number, file))),
                None => warnings.push(format!("{name} was open but deleted, and a dump this old lacks its contents")),
            }
            continue;
        }
        let file = open_for_reading(Path::new(OsStr::from_bytes(&descriptor.target)), descriptor);
        let file = file.context(format_args!("it had {name} open"))?;
        let now = file.metadata()?;
        let refusal = |cause| Err(failure!(Changed, "it had {name} open, which {cause}"));
        match descriptor.kind {
            DescriptorKind::Folder { .. } if now.is_dir() => {}
            DescriptorKind::File { offset, size, .. } if now.is_file() && now.len() < offset.min(size) => {
                return refusal("has been cut short");
            }
            DescriptorKind::File { size, .. } if now.is_file() && now.len() == size => {}
            DescriptorKind::File { size, .. } if now.is_file() => {
                warnings.push(format!("{name} had {size} bytes, and now has {}", now.len()));
            }
            _ => return refusal("is now another kind of file"),
        }
        originals.insert(number, file);
    }
    Ok(originals)
}

#[derive(Default)]
pub struct Rebuilt {
    /// Our end of each socket that stands for something outside, with the name of that.
    pub sinks: Vec<(UnixStream, String)>,
    pub twins: Vec<Twin>,
    /// It holds the twins of Unix sockets, for their owner alone. Each TCP twin has a proxy.
    pub folder: Option<TempDir>,
    pub proxies: Vec<Proxy>,
    /// Those that no longer lead where they did.
    pub cut_off: Vec<(i32, String)>,
    pub warnings: Vec<String>,
}

/// The copy has closed all but its shared descriptors, and is in its own network namespace.
pub fn rebuild(
    channel: &Channel<'_>,
    originals: Originals,
    private: &mut PrivateFiles,
    plan: &Plan,
) -> Result<Rebuilt> {
    let (options, descriptors) = (plan.options, &channel.descriptors);
    let (other_ends, rebuilt) = Default::default();
    let mut builder = Builder { channel, originals, private, plan, other_ends, rebuilt };
    let own = || descriptors.iter().filter(|descriptor| !options.shared.contains(&descriptor.number));
    for descriptor in own() {
        let (number, name) = (descriptor.number, descriptor.name());
        builder.replace(descriptor).context(format_args!("cannot replace descriptor {number} ({name})"))?;
    }
    let numbers: HashSet<i32> = descriptors.iter().map(|descriptor| descriptor.number).collect();
    for descriptor in own() {
        if let DescriptorKind::Epoll(entries) = &descriptor.kind {
            let mut open = entries.iter().filter(|(number, ..)| numbers.contains(number));
            open.try_for_each(|&entry| watch(channel.copy, descriptor.number, entry))?;
        }
    }
    for descriptor in &channel.given_up {
        let (number, name) = (descriptor.number, descriptor.name());
        let warning = format!("it has no descriptor to spare, so the copy's {number} ({name}) is cut off");
        builder.rebuilt.warnings.push(warning);
        builder.cut_off(descriptor);
    }
    Ok(builder.rebuilt)
}

/// What now has an entry's number may be unable to be watched, and then is never ready.
fn watch(copy: &CopyThread, epoll: i32, (number, events, data): (i32, u32, u64)) -> Result<()> {
    let gap = vec![0; size_of::<libc::epoll_event>() - 12];
    let event = copy.put(&[&events.to_ne_bytes()[..], &gap, &data.to_ne_bytes()].concat())?;
    copy.try_call(libc::SYS_epoll_ctl, &[epoll as u64, libc::EPOLL_CTL_ADD as u64, number as u64, event]).map(drop)
}

struct Builder<'a> {
    channel: &'a Channel<'a>,
    originals: Originals,
    private: &'a mut PrivateFiles,
    plan: &'a Plan<'a>,
    /// What has been made of inner pipes and sockets, by the inode that it stands for.
    other_ends: HashMap<u64, OwnedFd>,
    rebuilt: Rebuilt,
}

impl Builder<'_> {
    fn replace(&mut self, descriptor: &Descriptor) -> Result<()> {
        let (copy, number) = (self.channel.copy, descriptor.number as u64);
        renumber(copy, self.make(descriptor)?, descriptor.number)?;
        let closes = if descriptor.flags & libc::O_CLOEXEC != 0 { libc::FD_CLOEXEC } else { 0 };
        copy.call(libc::SYS_fcntl, &[number, libc::F_SETFD as u64, closes as u64])?;
        if !matches!(descriptor.kind, DescriptorKind::Duplicate(_)) {
            let packets = if matches!(descriptor.kind, DescriptorKind::InnerPipe { .. }) { libc::O_DIRECT } else { 0 };
            let flags = descriptor.flags & (libc::O_NONBLOCK | libc::O_APPEND | packets);
            // One that only names a file has no such flags.
            _ = copy.try_call(libc::SYS_fcntl, &[number, libc::F_SETFL as u64, flags as u64])?;
        }
        Ok(())
    }

    /// Gives the number that the replacement has in the copy.
    fn make(&mut self, descriptor: &Descriptor) -> Result<u64> {
        let copy = self.channel.copy;
        let ours = match descriptor.kind {
            DescriptorKind::Duplicate(other) => return copy.call(libc::SYS_dup, &[other as u64]),
            DescriptorKind::Epoll(_) => return copy.call(libc::SYS_epoll_create1, &[0]),
            DescriptorKind::Event { count, is_semaphore } => return event(copy, count, is_semaphore),
            DescriptorKind::Timer { clock, left, interval } => return timer(copy, clock, left, interval),
            DescriptorKind::Signals { mask } => {
                return copy.call(libc::SYS_signalfd4, &[u64::MAX, copy.put_words(&[mask])?, 8, 0]);
            }
            DescriptorKind::Listener { family, is_stream, ref address }
                if self.plan.options.listens
                    && (family == libc::AF_UNIX || is_stream && [libc::AF_INET, libc::AF_INET6].contains(&family)) =>
            {
                let made = self.twin(descriptor.number, family, is_stream, address);
                made.context(format_args!("cannot make a twin of {address}"))?
            }
            // Nobody can reach it, as it is in the copy's own network.
            DescriptorKind::Listener { .. } => {
                self.cut_off(descriptor);
                let socket = copy.call(libc::SYS_socket, &[libc::AF_INET as u64, libc::SOCK_STREAM as u64, 0])?;
                return copy.call(libc::SYS_listen, &[socket, 1]).map(|_| socket);
            }
            DescriptorKind::File { offset, .. } | DescriptorKind::Folder { offset } => {
                match self.proc_file(descriptor, offset)? {
                    Some(number) => return Ok(number),
                    None => self.file(descriptor, offset)?.into(),
                }
            }
            DescriptorKind::HarmlessDevice => {
                let path = HARMLESS_DEVICES.into_iter().find(|path| path.as_bytes() == descriptor.target);
                File::options().read(true).write(descriptor.can_write()).open(path.unwrap_or("/dev/null"))?.into()
            }
            DescriptorKind::InnerPipe { ref unread } => self.pipe(descriptor, unread)?,
            DescriptorKind::InnerSocket { peer, is_stream } => self.socket(descriptor, peer, is_stream)?,
            DescriptorKind::Outside => {
                let (theirs, ours) = UnixStream::pair()?;
                ours.set_nonblocking(true)?;
                self.rebuilt.sinks.push((ours, descriptor.name()));
                self.cut_off(descriptor);
                theirs.into()
            }
        };
        self.channel.give(ours.as_fd())
    }

    /// Makes a private listening socket, through which a user reaches the copy.
    fn twin(&mut self, number: i32, family: i32, is_stream: bool, original: &str) -> Result<OwnedFd> {
        let twin = |address| Twin { descriptor: number, original: original.to_owned(), address };
        if family != libc::AF_UNIX {
            let (proxy, listener) = Proxy::new(self.channel.copy, family, original)?;
            self.rebuilt.twins.push(twin(proxy.outer.local_addr()?.to_string()));
            self.rebuilt.proxies.push(proxy);
            return Ok(listener);
        }
        let create =
            || tempfile::Builder::new().prefix("regraft-").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = self.rebuilt.folder.take().map_or_else(create, Ok)?;
        let path = self.rebuilt.folder.insert(folder).path().join(format!("{number}.sock"));
        let socket = socket(AddressFamily::Unix, socket_type(is_stream), SockFlag::SOCK_CLOEXEC, None)?;
        bind(socket.as_raw_fd(), &UnixAddr::new(&path)?)?;
        listen(&socket, Backlog::MAXCONN)?;
        self.rebuilt.twins.push(twin(path.display().to_string()));
        Ok(socket)
    }

    fn cut_off(&mut self, descriptor: &Descriptor) {
        self.rebuilt.cut_off.push((descriptor.number, descriptor.name()));
    }

    /// The copy opens for itself what it reads in `/proc`, if that is about itself or if we could not open it.
    fn proc_file(&mut self, descriptor: &Descriptor, offset: u64) -> Result<Option<u64>> {
        if !is_in_proc(descriptor) || !descriptor.can_read() {
            return Ok(None);
        }
        let (copy, Plan { state, continuation, .. }) = (self.channel.copy, self.plan);
        let own = proc_folder::own_path(&descriptor.target, state, continuation.inner_pid);
        if own.is_none() && self.originals.contains_key(&descriptor.number) {
            return Ok(None);
        }
        self.originals.remove(&descriptor.number);
        let Ok(number) = copy.open(own.as_ref().map_or(&descriptor.target, |path| path.as_bytes())) else {
            return Ok(None);
        };
        if descriptor.can_write() {
            self.cut_off(descriptor);
        }
        copy.try_call(libc::SYS_lseek, &[number, offset, libc::SEEK_SET as u64]).map(|_| Some(number))
    }

    fn file(&mut self, descriptor: &Descriptor, offset: u64) -> Result<File> {
        let original = self.originals.remove(&descriptor.number);
        if descriptor.can_write() || original.is_none() {
            self.cut_off(descriptor);
        }
        let key = (descriptor.target.clone(), descriptor.inode);
        let is_written = self.private.written.contains(&key) && descriptor.flags & libc::O_PATH == 0;
        let mut file = match original {
            // Writes to it fail.
            Some(it) if !is_written || it.metadata()?.len() > LARGEST_COPIED_FILE => it,
            _ if !descriptor.can_read() => return Ok(File::options().write(true).open("/dev/null")?),
            original => self.private.open(&key, original.as_ref(), descriptor.can_write())?,
        };
        _ = file.seek(SeekFrom::Start(offset));
        Ok(file)
    }

    fn pipe(&mut self, descriptor: &Descriptor, unread: &[u8]) -> Result<OwnedFd> {
        if let Entry::Vacant(place) = self.other_ends.entry(descriptor.inode) {
            let (reader, mut writer) = io::pipe()?;
            fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(unread.len().max(64 << 10) as i32));
            writer.write_all(unread)?;
            place.insert(reader.into());
        }
        let pipe = &self.other_ends[&descriptor.inode];
        private_files::reopen(pipe, descriptor.can_read(), descriptor.can_write()).map(OwnedFd::from)
    }

    fn socket(&mut self, descriptor: &Descriptor, peer: u64, is_stream: bool) -> Result<OwnedFd> {
        if let Some(socket) = self.other_ends.remove(&descriptor.inode) {
            return Ok(socket);
        }
        let (socket, other) = socketpair(AddressFamily::Unix, socket_type(is_stream), None, SockFlag::SOCK_CLOEXEC)?;
        self.other_ends.insert(peer, other);
        Ok(socket)
    }
}

fn event(copy: &CopyThread, count: u64, is_semaphore: bool) -> Result<u64> {
    let flags = libc::EFD_NONBLOCK | if is_semaphore { libc::EFD_SEMAPHORE } else { 0 };
    let event = copy.call(libc::SYS_eventfd2, &[0, flags as u64])?;
    copy.call(libc::SYS_write, &[event, copy.put_words(&[count])?, 8]).map(|_| event)
}

fn timer(copy: &CopyThread, clock: i32, left: Duration, interval: Duration) -> Result<u64> {
    let timer = copy.call(libc::SYS_timerfd_create, &[clock as u64, 0])?;
    let setting = [interval, left].map(|time| [time.as_secs(), time.subsec_nanos().into()]).concat();
    copy.call(libc::SYS_timerfd_settime, &[timer, 0, copy.put_words(&setting)?]).map(|_| timer)
}

/// Never a datagram socket, which could send to any path.
fn socket_type(is_stream: bool) -> SockType {
    if is_stream { SockType::Stream } else { SockType::SeqPacket }
}
