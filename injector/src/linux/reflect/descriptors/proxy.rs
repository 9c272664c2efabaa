//! A port on loopback that only our user and root can use.
//!
//! TCP has no permissions, so the port that users know is ours, and we ask the kernel who owns each client. The copy
//! listens in its own network namespace, and we connect to it there for each client that may enter.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sys::socket::{Backlog, listen};

use super::private_network::{self, Dialer};
use crate::error::Result;
use crate::linux::capture::owner_of_client;
use crate::linux::reflect::copy_thread::CopyThread;

pub struct Proxy {
    /// The port that users connect to.
    pub outer: TcpListener,
    dialer: Dialer,
    /// Where the original listens.
    pub original: String,
}

/// What became of a client.
pub enum Arrival {
    /// Its connection, and ours to the copy.
    Admitted([TcpStream; 2]),
    /// With who it was, in words.
    Refused(String),
    /// It gave up, or the copy takes no more connections.
    Lost,
}

impl Proxy {
    /// Also gives the copy's listener. An IPv6 one keeps its family, so that its peers' addresses look as the program
    /// expects. It is reached at 127.0.0.1, unless the original listens at `::1`.
    pub fn new(copy: &CopyThread, family: i32, original: &str) -> Result<(Self, OwnedFd)> {
        private_network::raise_loopback(copy)?;
        let four = Ipv4Addr::LOCALHOST;
        let six = if original.starts_with("[::1]") { Ipv6Addr::LOCALHOST } else { four.to_ipv6_mapped() };
        let at = |host: IpAddr| -> Result<_> {
            Ok((private_network::listener(copy, host)?, TcpListener::bind((host.to_canonical(), 0))?))
        };
        let listeners = (family == libc::AF_INET6).then(|| at(six.into()).ok()).flatten();
        let (inner, outer) = listeners.map_or_else(|| at(four.into()), Ok)?;
        listen(&outer, Backlog::MAXCONN)?;
        outer.set_nonblocking(true)?;
        let dialer = Dialer::new(copy, inner.local_addr()?)?;
        Ok((Self { outer, dialer, original: original.to_owned() }, inner.into()))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.dialer.descriptors().into_iter().chain([self.outer.as_raw_fd()])
    }

    /// Takes the next client. An error means that none can be taken now.
    pub fn admit_next(&self) -> io::Result<Arrival> {
        let (client, address) = self.outer.accept()?;
        let owner = owner_of_client(address, self.outer.local_addr()?);
        // After a reset, the addresses could be another connection's by now.
        if client.peer_addr().is_err() {
            return Ok(Arrival::Lost);
        }
        // SAFETY: the call takes nothing and cannot fail.
        let us = unsafe { libc::geteuid() };
        Ok(match owner {
            Some(user) if user == us || user == 0 => {
                self.dialer.dial().map_or(Arrival::Lost, |server| Arrival::Admitted([client, server]))
            }
            Some(user) => Arrival::Refused(format!("user {user}")),
            None => Arrival::Refused("a client that closed before its user was known".to_owned()),
        })
    }
}
