//! Threads that must not be stopped now, since nothing could make up for it.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use super::time_out::{self, Source};
use super::transfer_call::Transfer;
use super::{current_call, poll_until};
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::isa::SystemCall;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, Stat, Status};

/// How long a stop is put off for a call that it would harm.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Whether a thread sleeps in a call that a stop would end early, and that no later call can finish.
pub fn forbids_stop(thread: Pid, memory: &Memory) -> bool {
    let Some(call) = current_call(thread) else { return false };
    match Transfer::may_be(&call).then(|| Transfer::of(thread, &call, memory)).flatten() {
        Some(transfer) => !transfer.can_go_on && !transfer.is_atomic(thread),
        None => is_lingering(thread, &call) || awaits_several_bytes(thread, &call),
    }
}

/// Closing waits in a way that can be interrupted only for output to drain, and the descriptor is gone by then.
fn is_lingering(thread: Pid, call: &SystemCall) -> bool {
    [libc::SYS_close, libc::SYS_close_range, libc::SYS_dup3].contains(&call.number)
        && Stat::of(thread).is_ok_and(|stat| stat.state() == 'S')
}

/// A read that waits for a socket's low-water mark or a terminal's `VMIN` returns what it has.
fn awaits_several_bytes(thread: Pid, call: &SystemCall) -> bool {
    use libc::{SYS_preadv2, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg};
    let ([first, _, size, ..], number) = (call.arguments, call.number);
    let may_take_several = [SYS_read, SYS_recvfrom].contains(&number) && size > 1
        || [SYS_readv, SYS_preadv2, SYS_recvmsg, SYS_recvmmsg].contains(&number);
    let Some(source) = may_take_several.then(|| Source::of(thread, first as i32)).flatten() else { return false };
    time_out::duplicate(thread, first as i32).is_some_and(|file| match source {
        Source::Socket => low_water_mark(&file) > 1 && time_out::is_stream_socket(thread, first as i32),
        Source::Terminal => time_out::raw_settings(&file).is_some_and(|settings| settings.c_cc[libc::VMIN] > 1),
    })
}

fn low_water_mark(socket: &OwnedFd) -> i32 {
    let (mut mark, mut size) = (0, size_of::<i32>() as libc::socklen_t);
    // SAFETY: the call writes no more than the size that it is given.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw mut mark).cast(), &raw mut size)
    };
    mark
}

/// Waits for a moment at which all of some threads may be stopped.
pub fn await_all(process: &Process, threads: &[Pid]) -> Result<()> {
    let tracer = Status::of(nix::unistd::gettid().as_raw()).ok().and_then(|status| status.number("TracerPid"));
    if threads.iter().any(|&thread| tracer == Some(thread.into())) {
        return Err(failure!(Busy, "it is tracing regraft, so stopping it would stop both for good"));
    }
    let Ok(memory) = process.memory() else { return Ok(()) };
    let Some(first) = threads.iter().copied().find(|&thread| forbids_stop(thread, &memory)) else { return Ok(()) };
    log::debug!("the stop is put off: it would cut short the call of thread {first}");
    let mut culprit = Some(first);
    poll_until(LONGEST_WAIT, || {
        culprit = culprit.iter().chain(threads).copied().find(|&thread| forbids_stop(thread, &memory));
        culprit.is_none().then_some(())
    });
    culprit.map_or(Ok(()), |thread| {
        Err(failure!(
            Busy,
            "its thread {thread} is blocked in a call that a stop would cut short; try again when that is over"
        ))
    })
}
