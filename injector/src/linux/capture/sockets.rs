//! Sockets by inode, with their addresses and their other ends.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use crate::Pid;
use crate::linux::{kernel, threading};
use crate::requests::capture::{LISTENING, Protocol, Socket};

/// The kind of sock_diag(7)'s requests and answers.
const BY_FAMILY: u32 = 20;

type Table = HashMap<u64, Socket>;

/// Each table of a network namespace is read when it is first needed.
#[derive(Default)]
pub struct Sockets {
    namespaces: HashMap<Pid, u64>,
    unix: HashMap<u64, Table>,
    internet: HashMap<u64, Table>,
}

impl Sockets {
    /// The socket with an inode, in the network namespace of `thread`.
    pub fn find(&mut self, thread: Pid, inode: u64) -> Option<&Socket> {
        let namespace = *self.namespaces.entry(thread).or_insert_with(|| namespace_of(thread));
        let unix = self.unix.entry(namespace).or_insert_with(|| unix_sockets(thread).unwrap_or_default());
        let others = self.internet.entry(namespace);
        unix.get(&inode).or_else(move || others.or_insert_with(|| internet(thread)).get(&inode))
    }
}

fn namespace_of(thread: Pid) -> u64 {
    fs::metadata(format!("/proc/{thread}/ns/net")).map_or(0, |metadata| metadata.ino())
}

/// The user who made the client's end of a TCP connection within our network namespace. `None` if no process has that
/// end any more, as the kernel then shows it as root's.
pub fn owner_of_client(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let is_it = |row: &Row| row.ends == (client, server) && row.inode != 0;
    // Asking is much faster than listing, but a kernel may lack the module for it.
    ask_for_owner(client, server).or_else(|| Some(rows("thread-self", Protocol::Tcp).into_iter().find(is_it)?.user))
}

fn ask_for_owner(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let host = |end: SocketAddr| match end.ip() {
        IpAddr::V4(host) => [&host.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(host) => host.octets().to_vec(),
    };
    let family = if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let ports = [client.port(), server.port()].map(u16::to_be_bytes).concat();
    // A header and an `inet_diag_req_v2`: any state, the two ends, any interface and no cookie.
    let request = [
        &[72, BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0].map(u32::to_ne_bytes).concat()[..],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &ports,
        &host(client),
        &host(server),
        &[0; 4],
        &[0xff; 8],
    ];
    let (mut kernel, mut buffer) = (diagnostic_socket(std::process::id() as Pid)?, [0; 1024]);
    kernel.write_all(&request.concat()).ok()?;
    let size = kernel.read(&mut buffer).ok()?;
    let answer = buffer.get(16..size).filter(|_| word(&buffer, 4).is_some_and(|kind| kind & 0xffff == BY_FAMILY))?;
    // Where there is no such connection, the kernel answers with a listener on the client's port.
    let (user, inode) = (word(answer, 64)?, word(answer, 68)?);
    (answer[4..8] == ports && inode != 0).then_some(user)
}

struct Row {
    inode: u64,
    user: u32,
    ends: (SocketAddr, SocketAddr),
    socket: Socket,
}

/// The TCP or UDP sockets of both families, in the namespace of one of `/proc`'s folders.
fn rows(folder: &str, protocol: Protocol) -> Vec<Row> {
    let name = if protocol == Protocol::Tcp { "tcp" } else { "udp" };
    let list = |family| fs::read_to_string(format!("/proc/{folder}/net/{name}{family}")).unwrap_or_default();
    (list("") + &list("6")).lines().filter_map(|line| row(line, protocol)).collect()
}

fn internet(thread: Pid) -> Table {
    let [streams, datagrams] = [Protocol::Tcp, Protocol::Udp].map(|protocol| rows(&thread.to_string(), protocol));
    let by_ends: HashMap<_, _> = streams.iter().map(|row| (row.ends, row.inode)).collect();
    let listeners: Vec<_> = streams.iter().filter(|row| row.socket.state == LISTENING).collect();
    let peer = |row: &Row| match *by_ends.get(&(row.ends.1, row.ends.0))? {
        0 => {
            let serves =
                |own: SocketAddr| own == row.ends.1 || (own.ip().is_unspecified() && own.port() == row.ends.1.port());
            listeners.iter().find(|listener| serves(listener.ends.0)).map(|listener| listener.inode)
        }
        inode => Some(inode),
    };
    let streams = streams.iter().map(|row| (row.inode, Socket { peer: peer(row), ..row.socket.clone() }));
    streams.chain(datagrams.into_iter().map(|row| (row.inode, row.socket))).collect()
}

fn row(line: &str, protocol: Protocol) -> Option<Row> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let &[_, local, remote, state, queues, _, _, user, _, inode] = words.first_chunk()?;
    let (ends, (unsent, unread)) = ((address(local)?, address(remote)?), queues.split_once(':')?);
    let socket = Socket {
        protocol,
        state: u8::from_str_radix(state, 16).ok()?,
        local: Some(ends.0.to_string()),
        remote: (ends.1.port() != 0).then(|| ends.1.to_string()),
        peer: None,
        unread: u64::from_str_radix(unread, 16).ok()?,
        unsent: u64::from_str_radix(unsent, 16).ok()?,
    };
    Some(Row { inode: inode.parse().ok()?, user: user.parse().ok()?, ends, socket })
}

/// The kernel prints an address as words of 32 bits in its own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |digits: &[u8]| Some(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes());
    let bytes = host.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(Ipv4Addr::from(short)),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

/// Only sock_diag(7) names a Unix socket's peer.
fn unix_sockets(thread: Pid) -> Option<Table> {
    const NAME_PEER_PENDING_QUEUES: u32 = 0x1 | 0x4 | 0x8 | 0x10;
    let kind_and_flags = BY_FAMILY | ((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u32) << 16;
    let request = [40, kind_and_flags, 0, 0, libc::AF_UNIX as u32, u32::MAX, 0, NAME_PEER_PENDING_QUEUES, 0, 0];
    let mut kernel = diagnostic_socket(thread)?;
    kernel.write_all(&request.map(u32::to_ne_bytes).concat()).ok()?;

    let (mut table, mut unaccepted, mut buffer) = (Table::new(), Vec::new(), vec![0; 64 << 10]);
    'replies: loop {
        let size = kernel.read(&mut buffer).ok().filter(|&size| size != 0)?;
        for message in records(&buffer[..size], |header| word(header, 0)) {
            if word(message, 4)? & 0xffff != BY_FAMILY {
                break 'replies;
            }
            table.extend(unix_socket(message.get(16..)?, &mut unaccepted));
        }
    }
    for (client, listener) in unaccepted {
        table.entry(client).and_modify(|socket| socket.peer = Some(listener));
    }
    let named = table.clone();
    table.values_mut().for_each(|socket| socket.remote = socket.peer.and_then(|peer| named.get(&peer)?.local.clone()));
    Some(table)
}

fn unix_socket(body: &[u8], unaccepted: &mut Vec<(u64, u64)>) -> Option<(u64, Socket)> {
    let (&[_, kind, state, _], inode) = (body.first_chunk()?, u64::from(word(body, 4)?));
    let protocol = if i32::from(kind) == libc::SOCK_DGRAM { Protocol::UnixDatagram } else { Protocol::UnixStream };
    let mut socket = Socket { protocol, state, local: None, remote: None, peer: None, unread: 0, unsent: 0 };
    for attribute in records(body.get(16..)?, |header| Some(word(header, 0)? & 0xffff)) {
        let value = &attribute[4..];
        match word(attribute, 0)? >> 16 {
            0 => socket.local = Some(String::from_utf8_lossy(value).trim_end_matches('\0').replace('\0', "@")),
            2 => socket.peer = word(value, 0).filter(|&peer| peer != 0).map(u64::from),
            3 => unaccepted.extend(value.as_chunks().0.iter().map(|&it| (u32::from_ne_bytes(it).into(), inode))),
            4 => (socket.unread, socket.unsent) = (word(value, 0)?.into(), word(value, 4)?.into()),
            _ => {}
        }
    }
    Some((inode, socket))
}

/// Netlink's messages and attributes both start with their size, and are padded to four bytes.
fn records(mut bytes: &[u8], size: impl Fn(&[u8]) -> Option<u32>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..size(bytes).filter(|&size| size >= 4)? as usize)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// A socket stays in the namespace that it was made in, so a short-lived thread goes there to make it.
fn diagnostic_socket(thread: Pid) -> Option<File> {
    let open = || kernel::netlink_socket(libc::SOCK_RAW, libc::NETLINK_SOCK_DIAG).ok().map(File::from);
    if namespace_of(thread) == namespace_of(std::process::id() as Pid) {
        return open();
    }
    let theirs = File::open(format!("/proc/{thread}/ns/net")).ok()?;
    // SAFETY: the call takes plain numbers, and moves only the calling thread.
    let enter = || unsafe { libc::setns(theirs.as_raw_fd(), libc::CLONE_NEWNET) } == 0;
    threading::join(|| enter().then(open)).ok()??
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_has_an_owner_only_while_it_is_open() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = std::net::TcpStream::connect(server).unwrap();
        let (mut accepted, address) = listener.accept().unwrap();
        assert_eq!(owner_of_client(address, server), Some(fs::metadata("/proc/self").unwrap().uid()));
        drop(client);
        assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
        assert_eq!(owner_of_client(address, server), None);
    }

    #[test]
    fn both_families_name_one_ipv4_address_alike() {
        let expected = "127.0.0.1:8080".parse().ok();
        assert_eq!(address("0100007F:1F90"), expected);
        assert_eq!(address("0000000000000000FFFF00000100007F:1F90"), expected);
        assert_eq!(address("00000000000000000000000001000000:0050"), "[::1]:80".parse().ok());
    }
}
