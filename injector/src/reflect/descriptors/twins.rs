//! Private listening sockets, through which a user reaches a copy.

use std::fs::Permissions;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::error::{Context, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    pub descriptor: i32,
    pub original: String,
    /// An address on loopback, or a path.
    pub address: String,
}

#[derive(Default)]
pub struct Twins {
    pub made: Vec<Twin>,
    /// Holds the Unix sockets, for their owner alone.
    pub folder: Option<TempDir>,
}

impl Twins {
    /// `None` for a socket that is neither TCP nor Unix.
    pub fn make(&mut self, descriptor: i32, family: i32, is_stream: bool, original: &str) -> Result<Option<OwnedFd>> {
        let made = match family {
            libc::AF_UNIX => self.unix(descriptor, is_stream),
            libc::AF_INET | libc::AF_INET6 if is_stream => tcp(family, original),
            _ => return Ok(None),
        };
        let (socket, address) = made.context(format_args!("cannot make a twin of {original}"))?;
        self.made.push(Twin { descriptor, original: original.to_owned(), address });
        Ok(Some(socket))
    }

    fn unix(&mut self, descriptor: i32, is_stream: bool) -> Result<(OwnedFd, String)> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(
                tempfile::Builder::new().prefix("regraft-").permissions(Permissions::from_mode(0o700)).tempdir()?,
            ),
        };
        let path = folder.path().join(format!("{descriptor}.sock"));
        let kind = if is_stream { SockType::Stream } else { SockType::SeqPacket };
        let socket = socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)?;
        bind(socket.as_raw_fd(), &UnixAddr::new(&path)?)?;
        listen(&socket, Backlog::MAXCONN)?;
        Ok((socket, path.display().to_string()))
    }
}

/// An IPv6 socket keeps its family, so that its peers' addresses look as the program expects. It is reached at
/// 127.0.0.1 too, unless it listens at `::1`.
fn tcp(family: i32, original: &str) -> Result<(OwnedFd, String)> {
    let six = if original.starts_with("[::1]") { Ipv6Addr::LOCALHOST } else { Ipv4Addr::LOCALHOST.to_ipv6_mapped() };
    let listener = (family == libc::AF_INET6).then(|| TcpListener::bind((six, 0)).ok()).flatten();
    let listener = listener.map_or_else(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)), Ok)?;
    let address = listener.local_addr()?;
    Ok((listener.into(), SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()))
}
