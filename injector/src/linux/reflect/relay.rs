//! Carrying bytes between the clients of a copy's TCP twins and the copy.
//!
//! It keeps no bytes and has no thread, so it goes on in a fork that has its descriptors.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::descriptors::Proxy;
use crate::error::Result;

/// How long clients get to take what an ended copy has sent.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);
const CHANGES: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLOUT).union(EpollFlags::EPOLLET);

pub struct Relay {
    epoll: Epoll,
    /// Their tokens are their indices, and those of the connections follow.
    proxies: Vec<Proxy>,
    connections: HashMap<u64, Connection>,
    next_token: u64,
}

struct Connection {
    /// To the client, and to the copy.
    ends: [TcpStream; 2],
    /// Whether more may come from each end.
    is_open: [bool; 2],
}

impl Relay {
    pub fn new(proxies: Vec<Proxy>) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for (proxy, token) in proxies.iter().zip(0..) {
            epoll.add(&proxy.outer, EpollEvent::new(CHANGES, token))?;
        }
        Ok(Self { epoll, next_token: proxies.len() as u64, proxies, connections: HashMap::new() })
    }

    /// It is readable when there is [work](Self::work).
    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        let mut all = vec![self.readiness().as_raw_fd()];
        self.proxies.iter().for_each(|proxy| all.extend(proxy.descriptors()));
        self.connections.values().for_each(|it| all.extend(it.ends.each_ref().map(AsRawFd::as_raw_fd)));
        all
    }

    /// Passes on the last answers of a copy that has ended.
    pub fn finish(mut self) {
        let (began, mut buffer) = (Instant::now(), vec![0; 64 << 10]);
        self.proxies.drain(..).for_each(|proxy| _ = self.epoll.delete(&proxy.outer));
        while self.connections.values().any(|it| it.is_open[1]) && began.elapsed() < LONGEST_SHUTDOWN {
            self.work(50, &mut buffer, &drop);
        }
    }

    /// Does a bounded amount, waiting at most this long for it. `refused` is told of each client that may not enter.
    pub fn work(&mut self, milliseconds: u16, buffer: &mut [u8], refused: &dyn Fn(String)) {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut events, milliseconds).unwrap_or(0);
        for token in events[..count].iter().map(EpollEvent::data) {
            let Some(proxy) = self.proxies.get(token as usize) else {
                self.carry(token, buffer);
                continue;
            };
            let Ok(ends) = proxy.admit_next(refused) else { continue };
            look_again(&self.epoll, &proxy.outer, token);
            _ = ends.map(|ends| self.add(ends));
        }
    }

    fn add(&mut self, ends: [TcpStream; 2]) -> Result<()> {
        let token = self.next_token;
        self.next_token += 1;
        for end in &ends {
            end.set_nonblocking(true)?;
            end.set_nodelay(true)?;
            self.epoll.add(end, EpollEvent::new(CHANGES, token))?;
        }
        self.connections.insert(token, Connection { ends, is_open: [true; 2] });
        Ok(())
    }

    fn carry(&mut self, token: u64, buffer: &mut [u8]) {
        let Some(Connection { ends, is_open }) = self.connections.get_mut(&token) else { return };
        for (side, is_open) in is_open.iter_mut().enumerate().filter(|(_, is_open)| **is_open) {
            let (from, to) = (&ends[side], &ends[1 - side]);
            match pass(from, to, buffer) {
                Ok(1..) => look_again(&self.epoll, from, token),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => {
                    _ = to.shutdown(Shutdown::Write);
                    *is_open = false;
                }
            }
        }
        if *is_open == [false; 2] {
            ends.iter().for_each(|end| _ = self.epoll.delete(end));
            self.connections.remove(&token);
            // A client may have been left waiting for a free descriptor.
            self.proxies.iter().zip(0..).for_each(|(proxy, token)| look_again(&self.epoll, &proxy.outer, token));
        }
    }
}

/// Asks for another event if a socket is still ready.
fn look_again(epoll: &Epoll, socket: impl AsFd, token: u64) {
    _ = epoll.modify(socket, &mut EpollEvent::new(CHANGES, token));
}

/// Takes from one socket only as much as the other has room for. Gives zero at the end.
fn pass(mut from: &TcpStream, mut to: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    let size = match from.peek(buffer)? {
        0 => return Ok(0),
        waiting => to.write(&buffer[..waiting])?,
    };
    from.read_exact(&mut buffer[..size]).map(|()| size)
}
