//! Private listening sockets, through which a user reaches a copy.

use std::fs::Permissions;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket};
use tempfile::TempDir;

use super::Proxy;
use crate::error::{Context, Result};
use crate::linux::reflect::copy_thread::CopyThread;
use crate::requests::reflect::Twin;

#[derive(Default)]
pub struct Twins {
    pub made: Vec<Twin>,
    /// Holds the Unix sockets, for their owner alone.
    pub folder: Option<TempDir>,
    /// One for each TCP twin.
    pub proxies: Vec<Proxy>,
}

impl Twins {
    /// `None` for a socket that is neither TCP nor Unix.
    pub fn make(
        &mut self,
        copy: &CopyThread,
        descriptor: i32,
        family: i32,
        is_stream: bool,
        original: &str,
    ) -> Result<Option<OwnedFd>> {
        let made = match family {
            libc::AF_UNIX => self.unix(descriptor, is_stream),
            libc::AF_INET | libc::AF_INET6 if is_stream => self.tcp(copy, family, original),
            _ => return Ok(None),
        };
        let (socket, address) = made.context(format_args!("cannot make a twin of {original}"))?;
        self.made.push(Twin { descriptor, original: original.to_owned(), address });
        Ok(Some(socket))
    }

    fn tcp(&mut self, copy: &CopyThread, family: i32, original: &str) -> Result<(OwnedFd, String)> {
        let (proxy, listener) = Proxy::new(copy, family, original)?;
        let address = proxy.outer.local_addr()?.to_string();
        self.proxies.push(proxy);
        Ok((listener, address))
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
