//! Keeping a relative time-out from starting again at every stop.
//!
//! A stop ends some calls, and they can only be issued afresh, with the whole of their time. Giving them less would
//! change a register or memory of the program's, with nobody there to put it back. So the first stop *marks* the call
//! with the time at which it began, in bits that the kernel ignores and the program never reads. The mark lasts just as
//! long as the call, whichever regraft comes next, and a stop after the deadline ends the call as its time-out would.
//! So the last fresh start is before the deadline, and no time-out is early.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};
use nix::time::ClockId;

use super::Tracee;
use crate::linux::capture::descriptors;
use crate::linux::isa::{self, Registers, SystemCall};
use crate::linux::{kernel, process};
use crate::{Pid, ProcessAddress};

/// A mark is this tag above a count of ticks, which wraps after three days.
const TAG: u32 = 0b01_0110 << 26;
const TICKS: u32 = (1 << 26) - 1;
const TICK_MILLISECONDS: u64 = 4;

/// The system's monotonic clock, which is the same in every time namespace.
pub fn now() -> Duration {
    static OFFSET: LazyLock<i128> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers = text.split_whitespace().skip(1).map(|word| word.parse::<i128>().unwrap_or(0));
        numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
    });
    let own = kernel::time(ClockId::CLOCK_MONOTONIC);
    Duration::from_nanos((own.as_nanos() as i128 - *OFFSET) as u64)
}

pub fn is_mark(bits: u32) -> bool {
    bits & !TICKS == TAG
}

/// The tick in which a call began.
fn mark(began: Duration) -> u32 {
    TAG | (began.as_millis() as u64 / TICK_MILLISECONDS) as u32 & TICKS
}

/// How long a marked call has waited at least.
fn waited(began: u32, now: Duration) -> Duration {
    let ticks = mark(now).wrapping_sub(began) & TICKS;
    Duration::from_millis(u64::from(ticks.saturating_sub(1)) * TICK_MILLISECONDS)
}

/// Marks a call that is about to be issued afresh, or ends it if its time is up. `began` is asked only once in the life
/// of a call. Says whether the call has ended.
pub fn keep_deadline(
    thread: Tracee,
    registers: &mut Registers,
    call: &SystemCall,
    has_filter: bool,
    began: impl FnOnce() -> Option<Duration>,
) -> bool {
    let Some(kind) = Kind::of(call) else { return false };
    let known = registers.mark().or_else(|| began().map(mark));
    let is_over = |time_out: &TimeOut| known.is_some_and(|known| waited(known, now()) >= time_out.length);
    match known.and_then(|_| kind.time_out(thread, call)).filter(is_over) {
        Some(time_out) => {
            registers.end_call(time_out.result.into());
            true
        }
        None => {
            registers.set_mark(thread, known.unwrap_or_else(|| mark(now())), has_filter);
            false
        }
    }
}

struct TimeOut {
    length: Duration,
    /// What the call gives when it has passed.
    result: i32,
}

/// Where a call that may have to start afresh has its relative time-out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Milliseconds(u32),
    /// In a `timespec`.
    At {
        address: u64,
        result: i32,
    },
    /// Behind io_uring's extended argument.
    Ring(u64),
    /// In the options of what these descriptors lead to, if they have any.
    Descriptors {
        input: Option<i32>,
        output: Option<i32>,
    },
}

impl Kind {
    #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
    pub fn of(call: &SystemCall) -> Option<Self> {
        use libc::*;
        const RING_EXTENDED: u64 = 1 << 3;
        const RING_ABSOLUTE_OR_REGISTERED: u64 = 3 << 5;
        let [first, second, third, fourth, fifth, _] = call.arguments;
        let at = |address, result| (address != 0).then_some(Self::At { address, result });
        let milliseconds = |word: u64| (word as i32 > 0).then_some(Self::Milliseconds(word as u32));
        let descriptors = |input: Option<u64>, output: Option<u64>| {
            Some(Self::Descriptors { input: input.map(|it| it as i32), output: output.map(|it| it as i32) })
        };
        let is_real_time = [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI].contains(&(first as i32));
        match call.number {
            SYS_epoll_pwait => milliseconds(fourth),
            number if Some(number) == isa::EPOLL_WAIT => milliseconds(fourth),
            number if Some(number) == isa::POLL => milliseconds(third),
            SYS_epoll_pwait2 => at(fourth, 0),
            SYS_rt_sigtimedwait => at(third, -EAGAIN),
            SYS_semtimedop => at(fourth, -EAGAIN),
            SYS_io_getevents | isa::IO_PGETEVENTS => at(fifth, 0),
            SYS_io_uring_enter if fourth & (RING_EXTENDED | RING_ABSOLUTE_OR_REGISTERED) == RING_EXTENDED => {
                Some(Self::Ring(fifth))
            }
            // A sleep whose remainder replaces its request goes on exactly.
            SYS_nanosleep if first != second => at(first, 0),
            SYS_clock_nanosleep if is_real_time && second as i32 & TIMER_ABSTIME == 0 && third != fourth => {
                at(third, 0)
            }
            SYS_futex if second as i32 & FUTEX_CMD_MASK == FUTEX_WAIT => at(fourth, -ETIMEDOUT),
            SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept
            | SYS_accept4 => descriptors(Some(first), None),
            SYS_write
            | SYS_writev
            | SYS_pwritev2
            | SYS_sendto
            | SYS_sendmsg
            | SYS_sendmmsg
            | SYS_connect
            | isa::SENDFILE => descriptors(None, Some(first)),
            SYS_splice => descriptors(Some(first), Some(third)),
            _ => None,
        }
    }

    fn time_out(self, thread: Tracee, call: &SystemCall) -> Option<TimeOut> {
        let word = |address: u64| thread.peek(ProcessAddress(address)).ok();
        let time_out = match self {
            Self::Milliseconds(count) => TimeOut { length: Duration::from_millis(count.into()), result: 0 },
            Self::At { address, result } => {
                let nanoseconds = Duration::from_nanos(word(address.wrapping_add(8))?);
                TimeOut { length: Duration::from_secs(word(address)?).checked_add(nanoseconds)?, result }
            }
            Self::Ring(argument) => {
                Self::At { address: word(argument.wrapping_add(16))?, result: -libc::ETIME }.time_out(thread, call)?
            }
            Self::Descriptors { input, output } => {
                let of_input = input.and_then(|input| of_input(thread.0, input));
                of_input.or_else(|| of_output(thread.0, output?, call.number == libc::SYS_connect))?
            }
        };
        Some(time_out).filter(|time_out| !time_out.length.is_zero())
    }
}

/// What can have a time-out of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Socket,
    Terminal,
}

impl Source {
    pub fn of(thread: Pid, descriptor: i32) -> Option<Self> {
        let status = descriptors::status(thread, descriptor)?;
        match (u32::from(status.stx_mode) & libc::S_IFMT, status.stx_rdev_major, status.stx_rdev_minor) {
            (libc::S_IFSOCK, ..) => Some(Self::Socket),
            // Consoles and serial lines. The master of a pseudo-terminal shows the settings of its other end.
            (libc::S_IFCHR, 4 | 136..=143 | 166 | 188 | 204, _) | (libc::S_IFCHR, 5, 0 | 1) => Some(Self::Terminal),
            _ => None,
        }
    }
}

pub fn duplicate(thread: Pid, descriptor: i32) -> Option<OwnedFd> {
    kernel::duplicate(process::owner_of(thread)?, descriptor).ok()
}

fn length(time: nix::sys::time::TimeVal) -> Duration {
    Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64)
}

fn of_input(thread: Pid, descriptor: i32) -> Option<TimeOut> {
    let (source, file) = (Source::of(thread, descriptor)?, duplicate(thread, descriptor)?);
    if source == Source::Socket {
        let length = length(getsockopt(&file, sockopt::ReceiveTimeout).ok()?);
        return Some(TimeOut { length, result: -libc::EAGAIN });
    }
    let settings = raw_settings(&file)?;
    let length = Duration::from_millis(100) * settings.c_cc[libc::VTIME].into();
    (settings.c_cc[libc::VMIN] == 0).then_some(TimeOut { length, result: 0 })
}

/// A terminal's settings, unless it gives whole lines.
pub fn raw_settings(terminal: &OwnedFd) -> Option<libc::termios> {
    // SAFETY: the structure is plain integers, and the call writes no more than it.
    let settings = unsafe {
        let mut settings: libc::termios = std::mem::zeroed();
        (libc::tcgetattr(terminal.as_raw_fd(), &raw mut settings) == 0).then_some(settings)?
    };
    Some(settings).filter(|settings| settings.c_lflag & libc::ICANON == 0)
}

fn of_output(thread: Pid, descriptor: i32, connects: bool) -> Option<TimeOut> {
    Source::of(thread, descriptor).filter(|&source| source == Source::Socket)?;
    let socket = duplicate(thread, descriptor)?;
    let family = || getsockname::<SockaddrStorage>(socket.as_raw_fd()).ok()?.family();
    let result = if connects && family() != Some(AddressFamily::Unix) { -libc::EINPROGRESS } else { -libc::EAGAIN };
    Some(TimeOut { length: length(getsockopt(&socket, sockopt::SendTimeout).ok()?), result })
}

/// How long a socket lets a read or a write wait, unless that is for ever.
pub fn of_socket(thread: Pid, descriptor: i32, is_input: bool) -> Option<Duration> {
    let time_out = if is_input { of_input(thread, descriptor) } else { of_output(thread, descriptor, false) };
    Some(time_out?.length).filter(|length| !length.is_zero())
}

pub fn is_stream_socket(thread: Pid, descriptor: i32) -> bool {
    duplicate(thread, descriptor).is_some_and(|socket| getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream))
}

/// The size up to which a write to a socket moves all of its bytes or none.
pub fn atomic_write(thread: Pid, descriptor: i32) -> u64 {
    /// A Unix stream is cut into packets of this size or more, unless half of its buffer is less.
    const PACKET: usize = 32 << 10;
    let of_socket = |socket: OwnedFd| {
        if getsockopt(&socket, sockopt::SockType).ok()? != SockType::Stream {
            return Some(u64::MAX);
        }
        let is_unix = getsockname::<SockaddrStorage>(socket.as_raw_fd()).ok()?.family()? == AddressFamily::Unix;
        let half = (getsockopt(&socket, sockopt::SndBuf).ok()? / 2).saturating_sub(64);
        is_unix.then_some(half.min(PACKET) as u64)
    };
    duplicate(thread, descriptor).and_then(of_socket).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_never_claims_more_time_than_has_passed() {
        let wrap = (u64::from(TICKS) + 1) * TICK_MILLISECONDS * 1000;
        for began in (0..20_000).step_by(333).flat_map(|offset| [offset, wrap - offset]).map(Duration::from_micros) {
            assert!(is_mark(mark(began)));
            for passed in (0..30_000).step_by(777).map(Duration::from_micros) {
                let claimed = waited(mark(began), began + passed);
                assert!(claimed <= passed && passed - claimed < Duration::from_millis(2 * TICK_MILLISECONDS));
            }
        }
    }
}
