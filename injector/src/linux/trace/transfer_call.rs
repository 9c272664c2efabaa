//! The calls that wait until they have moved all their bytes or messages, and the calls that move what is left.

use nix::sys::socket::{getsockopt, sockopt};

use super::channel::{self, Channel, WRITES};
use crate::linux::capture::descriptors::{self, Info};
use crate::linux::isa::{self, SystemCall};
use crate::linux::memory::Memory;
use crate::{Pid, ProcessAddress};

const MESSAGE_SIZE: u64 = size_of::<libc::mmsghdr>() as u64;

pub struct Transfer {
    pub call: SystemCall,
    /// What the call blocks on, unless that is a pipe.
    pub channel: Option<Channel>,
    /// The call that moves one buffer in the same way, and its flags.
    number: i64,
    pub flags: u64,
    /// Addresses, and sizes in the unit of the call's result.
    buffers: Vec<(u64, u64)>,
    is_pipe: bool,
    /// Whether further calls can give the result that this one would have.
    pub can_go_on: bool,
}

impl Transfer {
    pub fn may_be(call: &SystemCall) -> bool {
        WRITES.contains(&call.number) || call.number == libc::SYS_splice || is_read(call.number)
    }

    #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
    pub fn of(thread: Pid, call: &SystemCall, memory: &Memory) -> Option<Self> {
        use libc::*;
        let [first, second, third, fourth, fifth, sixth] = call.arguments;
        let word = |address: u64, offset: u64| memory.word(ProcessAddress(address.wrapping_add(offset))).ok();
        let vector = |address, count: u64| -> Option<Vec<_>> {
            let entry = |index| Some((word(address, 16 * index)?, word(address, 16 * index + 8)?));
            (0..count.min(UIO_MAXIOV as u64)).map(entry).collect()
        };
        let message = || vector(word(second, 16)?, word(second, 24)?);
        let messages = u64::from(third as u32);
        let (number, flags, buffers) = match call.number {
            SYS_write => (SYS_write, 0, vec![(second, third)]),
            SYS_writev | SYS_pwritev2 => (SYS_write, 0, vector(second, third)?),
            SYS_sendto | SYS_recvfrom => (call.number, fourth, vec![(second, third)]),
            SYS_sendmsg => (SYS_sendto, third, message()?),
            SYS_recvmsg => (SYS_recvfrom, third, message()?),
            SYS_sendmmsg => (call.number, fourth, vec![(second, messages.min(UIO_MAXIOV as u64))]),
            SYS_recvmmsg => (call.number, fourth, vec![(second, messages)]),
            // The kernel keeps its place in the source.
            isa::SENDFILE => (call.number, 0, vec![(0, fourth)]),
            SYS_splice => (call.number, 0, vec![(0, fifth)]),
            _ => return None,
        };
        let descriptor = if number == SYS_splice { third } else { first } as i32;
        let has = |flag: i32| flags as i32 & flag != 0;
        let (status, channel) = (descriptors::status(thread, descriptor)?, Channel::of(thread, descriptor));
        let is_stream = || channel.as_ref().is_some_and(Channel::is_stream_socket);
        let kind = u32::from(status.stx_mode) & S_IFMT;
        let waits_for_all = match kind {
            _ if number == SYS_recvfrom => has(MSG_WAITALL) && is_stream(),
            _ if number == SYS_recvmmsg => !has(MSG_WAITFORONE) || has(MSG_WAITALL) && is_stream(),
            // These never wait for more room in a pipe once they have moved something.
            S_IFIFO => ![isa::SENDFILE, SYS_splice].contains(&number),
            S_IFSOCK => true,
            _ => channel::is_terminal(&status),
        };
        if !waits_for_all || has(MSG_DONTWAIT) || Info::of(thread, descriptor)?.flags() & O_NONBLOCK != 0 {
            return None;
        }
        let can_go_on = match call.number {
            // Of a stream, part of a message may have been moved, and counted as a whole one.
            SYS_sendmmsg => !is_stream(),
            SYS_recvmmsg => !(has(MSG_PEEK) || has(MSG_WAITALL) && is_stream()),
            // The call's end overwrites the size of the room for control data.
            SYS_recvmsg if word(second, 32)? != 0 => false,
            SYS_pwritev2 => sixth as u32 == 0,
            _ => !has(!(MSG_NOSIGNAL | MSG_MORE | MSG_WAITALL | MSG_CMSG_CLOEXEC)),
        };
        Some(Self { call: *call, channel, number, flags, buffers, is_pipe: kind == S_IFIFO, can_go_on })
    }

    pub fn is_read(&self) -> bool {
        is_read(self.number)
    }

    fn counts_messages(&self) -> bool {
        [libc::SYS_sendmmsg, libc::SYS_recvmmsg].contains(&self.number)
    }

    /// What is left of the buffers after a result of `done`.
    pub fn left(&self, mut done: u64) -> impl Iterator<Item = (u64, u64)> {
        let unit = if self.counts_messages() { MESSAGE_SIZE } else { 1 };
        self.buffers.iter().filter_map(move |&(address, size)| {
            let skipped = done.min(size);
            done -= skipped;
            (skipped < size).then(|| (address.wrapping_add(skipped * unit), size - skipped))
        })
    }

    fn piece(&self, (address, size): (u64, u64)) -> SystemCall {
        let [first, second, third, fourth, fifth, sixth] = self.call.arguments;
        let arguments: &[u64] = match self.number {
            isa::SENDFILE => &[first, second, third, size],
            // Once it has moved something, it waits for room but not for more input.
            libc::SYS_splice => &[first, second, third, fourth, size, sixth | u64::from(libc::SPLICE_F_NONBLOCK)],
            libc::SYS_recvmmsg => &[first, address, size, self.flags, fifth],
            _ => &[first, address, size, self.flags],
        };
        SystemCall::new(self.number, arguments)
    }

    /// The call for the next piece, after a result of `done`.
    pub fn rest(&self, done: u64) -> Option<SystemCall> {
        /// The kernel moves no more in one call, less a page.
        const MOST_BYTES: u64 = (2 << 30) - (64 << 10);
        let allowed = MOST_BYTES.checked_sub(done).filter(|&allowed| allowed != 0)?;
        self.left(done).next().map(|(address, size)| self.piece((address, size.min(allowed))))
    }

    /// `recvmmsg` counts its time-out down in the program's memory.
    pub fn has_timed_out(&self, memory: &Memory) -> bool {
        let left = || memory.bytes(ProcessAddress(self.call.arguments[4]), size_of::<libc::timespec>() as u64);
        self.number == libc::SYS_recvmmsg && left().is_ok_and(|left| left.iter().all(|&byte| byte == 0))
    }

    /// An interrupted `recvmmsg` that has some messages leaves the interruption as the socket's next error.
    pub fn clear_interruption(&self) {
        if let Some(socket) = self.channel.as_ref().filter(|_| self.number == libc::SYS_recvmmsg) {
            _ = getsockopt(&socket.file, sockopt::SocketError);
        }
    }

    /// Whether the kernel moves all of it or nothing.
    pub fn is_atomic(&self) -> bool {
        let most = if self.counts_messages() {
            self.can_go_on.into()
        } else if self.is_read() {
            1
        } else if self.is_pipe {
            libc::PIPE_BUF as u64
        } else {
            self.channel.as_ref().and_then(Channel::atomic_write).unwrap_or(1)
        };
        self.rest(most).is_none()
    }
}

fn is_read(number: i64) -> bool {
    [libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_recvmmsg].contains(&number)
}
