//! A port on loopback that only our user and root can use.
//!
//! TCP has no permissions, so the port that users know is ours, and we ask the kernel who owns each client. The copy
//! listens in its own network namespace, and we connect to it there for each client that may enter.
//!
//! A socket belongs for life to the namespace in which it was made, whoever holds it. So the copy makes a few for us
//! before it runs, and we need not enter the namespace, which an ordinary user's thread may not do.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{Backlog, SockaddrStorage, bind, connect, listen, setsockopt, sockopt};
use nix::sys::time::TimeVal;

use crate::error::{Context, Result};
use crate::linux::capture::owner_of_client;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;

/// On loopback a connection takes no time, unless the copy has thousands that it does not accept.
const LONGEST_CONNECT: TimeVal = TimeVal::new(1, 0);

pub struct Proxy {
    /// The port that users connect to.
    pub outer: TcpListener,
    /// Where the original listens, and where the copy does.
    original: String,
    server: SocketAddr,
    /// Each connection needs a new socket of the copy's namespace. `source` gives one when `caller` connects to it.
    source: TcpListener,
    caller: OwnedFd,
}

impl Proxy {
    /// Also gives the copy's listener. An IPv6 one keeps its family, so that its peers' addresses look as the program
    /// expects. It is reached at 127.0.0.1, unless the original listens at `::1`.
    pub fn new(copy: &CopyThread, family: i32, original: &str) -> Result<(Self, OwnedFd)> {
        raise_loopback(copy)?;
        let four = Ipv4Addr::LOCALHOST;
        let six = if original.starts_with("[::1]") { Ipv6Addr::LOCALHOST } else { four.to_ipv6_mapped() };
        let at =
            |host: IpAddr| -> Result<_> { Ok((listener(copy, host)?, TcpListener::bind((host.to_canonical(), 0))?)) };
        let listeners = (family == libc::AF_INET6).then(|| at(six.into()).ok()).flatten();
        let (inner, outer) = listeners.map_or_else(|| at(four.into()), Ok)?;
        listen(&outer, Backlog::MAXCONN)?;
        outer.set_nonblocking(true)?;
        let server = SocketAddr::new(inner.local_addr()?.ip().to_canonical(), inner.local_addr()?.port());
        let (source, caller) = (listener(copy, server.ip())?, socket(copy, server.ip())?);
        setsockopt(&source, sockopt::ReceiveTimeout, &LONGEST_CONNECT)?;
        setsockopt(&caller, sockopt::SendTimeout, &LONGEST_CONNECT)?;
        Ok((Self { outer, original: original.to_owned(), server, source, caller }, inner.into()))
    }

    pub fn descriptors(&self) -> [RawFd; 3] {
        [self.source.as_raw_fd(), self.caller.as_raw_fd(), self.outer.as_raw_fd()]
    }

    /// Takes the next client, and gives its connection and ours to the copy. It gives none if the client has given up,
    /// if the copy takes no more, or if `refused` is told who the client was. An error means that none can be taken now.
    pub fn admit_next(&self, refused: &dyn Fn(String)) -> io::Result<Option<[TcpStream; 2]>> {
        let (client, address) = self.outer.accept()?;
        // SAFETY: the call takes nothing and cannot fail.
        let us = unsafe { libc::geteuid() };
        match owner_of_client(address, self.outer.local_addr()?) {
            // After a reset, the addresses could be another connection's by now.
            _ if client.peer_addr().is_err() => {}
            Some(user) if user == us || user == 0 => return Ok(self.dial().ok().map(|server| [client, server])),
            Some(user) => refused(format!("{} from user {user}", self.original)),
            None => refused(format!("{} from a client that closed before its user was known", self.original)),
        }
        Ok(None)
    }

    /// A socket that `accept` has given can connect once it has been disconnected.
    fn dial(&self) -> io::Result<TcpStream> {
        // If this fails, so does `accept`, unless an earlier connection is still waiting.
        _ = connect(self.caller.as_raw_fd(), &SockaddrStorage::from(self.source.local_addr()?));
        let accepted = self.source.accept();
        let reset = accepted.iter().try_for_each(|(socket, _)| disconnect(socket));
        disconnect(&self.caller).and(reset)?;
        let (socket, _) = accepted?;
        setsockopt(&socket, sockopt::SendTimeout, &LONGEST_CONNECT)?;
        connect(socket.as_raw_fd(), &SockaddrStorage::from(self.server))?;
        Ok(socket)
    }
}

fn socket(copy: &CopyThread, host: IpAddr) -> Result<OwnedFd> {
    let family = if host.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    copy.take(copy.call(libc::SYS_socket, &[family as u64, libc::SOCK_STREAM as u64, 0])?)
}

/// The user who owns the copy's user namespace may do this, and so may root.
fn raise_loopback(copy: &CopyThread) -> Result<()> {
    let socket = socket(copy, Ipv4Addr::LOCALHOST.into())?;
    // An `ifreq`: a name in 16 bytes, and the flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::IFF_UP as u16).to_ne_bytes());
    // SAFETY: the call reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, request.as_ptr()) };
    Errno::result(result).map(drop).context("regraft needs CAP_NET_ADMIN to start the copy's loopback interface")
}

fn listener(copy: &CopyThread, host: IpAddr) -> Result<TcpListener> {
    let socket = socket(copy, host)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(host, 0)))?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

/// As connect(2) describes it for `AF_UNSPEC`.
fn disconnect(socket: &impl AsRawFd) -> io::Result<()> {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as libc::sa_family_t, sa_data: [0; 14] };
    // SAFETY: the call reads only that address.
    let result = unsafe { libc::connect(socket.as_raw_fd(), &raw const nowhere, size_of_val(&nowhere) as u32) };
    Ok(Errno::result(result).map(drop)?)
}
