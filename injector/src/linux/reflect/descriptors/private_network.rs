//! TCP on the loopback interface of a copy's network namespace, which nobody else can reach.
//!
//! A socket belongs for life to the namespace in which it was made, whoever holds it. So the copy makes a few for us
//! before it runs, and we need not enter the namespace, which an ordinary user's thread may not do.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{Backlog, SockaddrStorage, bind, connect, listen, setsockopt, sockopt};
use nix::sys::time::TimeVal;

use crate::error::{Context, Result};
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;

/// On loopback a connection takes no time, unless the copy has thousands that it does not accept.
const LONGEST_CONNECT: TimeVal = TimeVal::new(1, 0);

fn socket(copy: &CopyThread, host: IpAddr) -> Result<OwnedFd> {
    let family = if host.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    copy.take(copy.call(libc::SYS_socket, &[family as u64, libc::SOCK_STREAM as u64, 0])?)
}

/// The user who owns the copy's user namespace may do this, and so may root.
pub fn raise_loopback(copy: &CopyThread) -> Result<()> {
    let socket = socket(copy, Ipv4Addr::LOCALHOST.into())?;
    // An `ifreq`: a name in 16 bytes, and the flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::IFF_UP as u16).to_ne_bytes());
    // SAFETY: the call reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, request.as_ptr()) };
    Errno::result(result).map(drop).context("regraft needs CAP_NET_ADMIN to start the copy's loopback interface")
}

pub fn listener(copy: &CopyThread, host: IpAddr) -> Result<TcpListener> {
    let socket = socket(copy, host)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(host, 0)))?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

/// Makes any number of connections to one listener of the copy's.
///
/// Each needs a new socket of that namespace. `accept` gives one, which can connect once it has been disconnected.
pub struct Dialer {
    server: SocketAddr,
    source: TcpListener,
    /// It connects to `source` each time.
    caller: OwnedFd,
}

impl Dialer {
    pub fn new(copy: &CopyThread, server: SocketAddr) -> Result<Self> {
        let host = server.ip().to_canonical();
        let (source, caller) = (listener(copy, host)?, socket(copy, host)?);
        setsockopt(&source, sockopt::ReceiveTimeout, &LONGEST_CONNECT)?;
        setsockopt(&caller, sockopt::SendTimeout, &LONGEST_CONNECT)?;
        Ok(Self { server: SocketAddr::new(host, server.port()), source, caller })
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.source.as_raw_fd(), self.caller.as_raw_fd()]
    }

    pub fn dial(&self) -> io::Result<TcpStream> {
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

/// As connect(2) describes it for `AF_UNSPEC`.
fn disconnect(socket: &impl AsRawFd) -> io::Result<()> {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as libc::sa_family_t, sa_data: [0; 14] };
    // SAFETY: the call reads only that address.
    let result = unsafe { libc::connect(socket.as_raw_fd(), &raw const nowhere, size_of_val(&nowhere) as u32) };
    Ok(Errno::result(result).map(drop)?)
}
