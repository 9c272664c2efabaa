//! The sockets and terminals that a call may wait on, and their settings that decide how it waits.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use libc::{SYS_preadv2, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg};
use libc::{SYS_pwritev2, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev};
use nix::sys::socket::{AddressFamily, SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};

use crate::Pid;
use crate::linux::capture::descriptors;
use crate::linux::{isa, kernel, process};

/// The calls that may wait on their first argument.
pub const READS: [i64; 6] = [SYS_read, SYS_readv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg];
pub const WRITES: [i64; 7] =
    [SYS_write, SYS_writev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, isa::SENDFILE];
pub const ACCEPTS: [i64; 2] = [libc::SYS_accept, libc::SYS_accept4];

/// Our own descriptor for one of a thread's.
pub struct Channel {
    pub file: OwnedFd,
    pub is_terminal: bool,
}

/// Consoles and serial lines. The master of a pseudo-terminal shows the settings of its other end, so it is left out.
pub fn is_terminal(status: &libc::statx) -> bool {
    u32::from(status.stx_mode) & libc::S_IFMT == libc::S_IFCHR
        && matches!((status.stx_rdev_major, status.stx_rdev_minor), (4 | 136..=143 | 166 | 188 | 204, _) | (5, 0 | 1))
}

impl Channel {
    pub fn of(thread: Pid, descriptor: i32) -> Option<Self> {
        let status = descriptors::status(thread, descriptor)
            .filter(|status| u32::from(status.stx_mode) & libc::S_IFMT == libc::S_IFSOCK || is_terminal(status))?;
        let file = kernel::duplicate(process::owner_of(thread)?, descriptor).ok()?;
        Some(Self { file, is_terminal: is_terminal(&status) })
    }

    pub fn is_stream_socket(&self) -> bool {
        getsockopt(&self.file, sockopt::SockType) == Ok(SockType::Stream)
    }

    pub fn is_unix_socket(&self) -> bool {
        getsockname::<SockaddrStorage>(self.file.as_raw_fd()).is_ok_and(|it| it.family() == Some(AddressFamily::Unix))
    }

    /// A terminal's `VMIN` and `VTIME`, unless it gives whole lines.
    fn raw_settings(&self) -> Option<[u8; 2]> {
        // SAFETY: the structure is plain integers, and the call writes no more than it.
        let settings = unsafe {
            let mut settings: libc::termios = std::mem::zeroed();
            (libc::tcgetattr(self.file.as_raw_fd(), &raw mut settings) == 0).then_some(settings)?
        };
        (settings.c_lflag & libc::ICANON == 0).then(|| [settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]])
    }

    /// How long it lets a read or a write wait, unless that is for ever.
    pub fn time_out(&self, is_read: bool) -> Option<Duration> {
        let of_socket = |time: nix::sys::time::TimeVal| {
            Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64)
        };
        let length = match (self.is_terminal, is_read) {
            (true, true) => Duration::from_millis(100) * self.raw_settings().filter(|it| it[0] == 0)?[1].into(),
            (true, false) => return None,
            (false, true) => of_socket(getsockopt(&self.file, sockopt::ReceiveTimeout).ok()?),
            (false, false) => of_socket(getsockopt(&self.file, sockopt::SendTimeout).ok()?),
        };
        Some(length).filter(|length| !length.is_zero())
    }

    /// Whether a read waits for several bytes, by a terminal's `VMIN` or a stream's low-water mark.
    pub fn awaits_several_bytes(&self) -> bool {
        if self.is_terminal {
            return self.raw_settings().is_some_and(|[fewest, _]| fewest > 1);
        }
        let (socket, mut mark, mut size) = (self.file.as_raw_fd(), 0, size_of::<i32>() as libc::socklen_t);
        // SAFETY: the call writes no more than the size that it is given.
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw mut mark).cast(), &raw mut size) };
        mark > 1i32 && self.is_stream_socket()
    }

    /// The size up to which a write to a socket moves all of its bytes or none, if there is one.
    pub fn atomic_write(&self) -> Option<u64> {
        /// A Unix stream is cut into packets of this size or more, unless half of its buffer is less.
        const PACKET: usize = 32 << 10;
        let half = (getsockopt(&self.file, sockopt::SndBuf).ok()? / 2).saturating_sub(64);
        if self.is_stream_socket() { self.is_unix_socket().then_some(half.min(PACKET) as u64) } else { Some(u64::MAX) }
    }
}
