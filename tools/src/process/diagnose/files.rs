//! Descriptors and their locks, in words.

use regraft_injector::Pid;
use regraft_injector::capture::{
    Capture, Descriptor, Device, FileLock, LISTENING, LockFamily, Object, ProcessFacts, Protocol, Socket,
};

use super::view::words::list;
use super::{Connection, FileKind, OpenFile};

/// By number, as far as they are likely to wait.
const RING_OPERATIONS: &str = "nop readv writev fsync read_fixed write_fixed poll_add poll_remove sync_file_range \
    sendmsg recvmsg timeout timeout_remove accept async_cancel link_timeout connect fallocate openat close files_update \
    statx read write fadvise madvise send recv openat2 epoll_ctl splice";

pub fn open_file(capture: &Capture, process: &ProcessFacts, descriptor: &Descriptor) -> OpenFile {
    let object = &descriptor.object;
    let (file_system, device) = match object {
        Object::File { file_system, device, .. } => (file_system.clone(), device.as_ref()),
        Object::Device(device) => (None, Some(device)),
        _ => (None, None),
    };
    OpenFile {
        descriptor: descriptor.number,
        kind: match object {
            Object::File { is_folder: true, .. } => FileKind::Folder,
            Object::File { .. } => FileKind::File,
            Object::Device(_) => FileKind::Device,
            Object::Pipe { .. } => FileKind::Pipe,
            Object::Socket(_) => FileKind::Socket,
            Object::Event { .. } => FileKind::Event,
            Object::Epoll(_) => FileKind::Epoll,
            Object::Ring { .. } => FileKind::IoUring,
            Object::Other => FileKind::Other,
        },
        name: descriptor.name.clone(),
        description: describe(capture, process, descriptor),
        is_readable: descriptor.access.read,
        is_writable: descriptor.access.write,
        position: descriptor.position,
        file_system,
        device: device.map(device_name),
        driver: device.and_then(|device| device.driver.clone()),
        connection: if let Object::Socket(Some(socket)) = object { Some(connection(socket)) } else { None },
        peers: peers(process, descriptor).into_iter().map(|pid| pid as u32).collect(),
        watched: if let Object::Epoll(all) = object { all.iter().map(|it| it.0).collect() } else { Vec::new() },
        pending: if let Object::Ring { pending, .. } = object { operations(pending) } else { Vec::new() },
    }
}

fn peers(process: &ProcessFacts, descriptor: &Descriptor) -> Vec<Pid> {
    let mut pids = Vec::from_iter(process.other_ends(descriptor.number, descriptor.access));
    pids.sort_unstable();
    pids.dedup();
    pids
}

pub fn process_name(capture: &Capture, pid: Pid) -> String {
    capture.process(pid).map_or_else(|| format!("process {pid}"), |process| format!("process {pid} ({})", process.name))
}

pub fn describe(capture: &Capture, process: &ProcessFacts, descriptor: &Descriptor) -> String {
    let name = &descriptor.name;
    let mut text = match &descriptor.object {
        Object::File { file_system, device, .. } => {
            let place: Vec<String> = file_system.iter().cloned().chain(device.iter().map(device_and_driver)).collect();
            if place.is_empty() { name.clone() } else { format!("{name} ({})", place.join(" on ")) }
        }
        Object::Device(device) => format!("{name} (device {})", device_and_driver(device)),
        Object::Socket(Some(socket)) => socket_in_words(name, &connection(socket)),
        Object::Event { count, .. } => format!("an eventfd at {count}"),
        Object::Epoll(watched) if watched.is_empty() => "an empty epoll set".to_owned(),
        Object::Epoll(watched) => format!("an epoll set of {}", list(watched.iter().map(|it| it.0))),
        Object::Ring { pending, files } => {
            let pending = (!pending.is_empty()).then(|| format!(" with {} pending", list(operations(pending))));
            let files = (!files.is_empty()).then(|| format!(", for {}", list(files)));
            format!("an io_uring{}{}", pending.unwrap_or_default(), files.unwrap_or_default())
        }
        Object::Pipe { .. } | Object::Socket(None) | Object::Other => name.clone(),
    };
    let peers = peers(process, descriptor);
    let peer =
        |&pid: &Pid| if pid == process.id.pid { "the same process".to_owned() } else { process_name(capture, pid) };
    if !peers.is_empty() {
        text += &format!(", whose other end is in {}", list(peers.iter().map(peer)));
    }
    text
}

fn device_name(device: &Device) -> String {
    device.name.clone().unwrap_or_else(|| format!("{}:{}", device.number.0, device.number.1))
}

fn device_and_driver(device: &Device) -> String {
    device_name(device) + &device.driver.as_ref().map(|driver| format!(", driver {driver}")).unwrap_or_default()
}

fn connection(socket: &Socket) -> Connection {
    Connection {
        protocol: match socket.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::UnixStream | Protocol::UnixDatagram => "unix",
        },
        state: match socket.state {
            1 => "established",
            2 => "connecting",
            3 => "accepting",
            4 | 5 | 9 | 11 => "closing",
            6 => "closed",
            7 => "unconnected",
            8 => "closed by its peer",
            LISTENING => "listening",
            _ => "unknown",
        },
        local: socket.local.clone(),
        remote: socket.remote.clone(),
        unread: socket.unread,
        // A listener has the length of its queue there.
        unsent: if socket.state == LISTENING { 0 } else { socket.unsent },
    }
}

fn socket_in_words(name: &str, connection: &Connection) -> String {
    let Connection { protocol, state, local, remote, .. } = connection;
    let remote = remote.as_ref().map(|remote| format!(" to {remote}")).unwrap_or_default();
    let queues = [(connection.unread, "unread"), (connection.unsent, "unsent")];
    let queues: String = queues.iter().filter(|it| it.0 != 0).map(|(size, word)| format!(", {size} {word}")).collect();
    format!("{protocol} {}{remote} ({state}{queues})", local.as_deref().unwrap_or(name))
}

fn operations(numbers: &[u8]) -> Vec<String> {
    let name = |number: u8| RING_OPERATIONS.split_whitespace().nth(number.into());
    numbers.iter().map(|&number| name(number).map_or_else(|| format!("operation {number}"), str::to_owned)).collect()
}

pub fn lock_in_words(lock: &FileLock, file: &str) -> String {
    let access = if lock.is_exclusive { "an exclusive" } else { "a shared" };
    let family = match lock.family {
        LockFamily::Flock => "flock",
        LockFamily::Posix => "POSIX lock",
        LockFamily::OpenFile => "OFD lock",
    };
    match (lock.bytes.start, lock.bytes.end) {
        (0, u64::MAX) => format!("{access} {family} on {file}"),
        (start, u64::MAX) => format!("{access} {family} on {file} from byte {start}"),
        (start, end) => format!("{access} {family} on bytes {start} to {} of {file}", end.saturating_sub(1)),
    }
}
