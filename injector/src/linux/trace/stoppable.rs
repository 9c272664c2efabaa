//! Threads that must not be stopped now, since nothing could make up for it.

use std::time::Duration;

use super::channel::{Channel, READS};
use super::time_out::TimeOut;
use super::transfer_call::Transfer;
use super::{CallView, poll_until, seccomp};
use crate::Pid;
use crate::linux::isa::{self, SystemCall};
use crate::linux::memory::Memory;
use crate::linux::process::Stat;

/// How long a stop is put off for a call that it would harm.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Whether a thread sleeps in a call that a stop would end early, and that no later call can finish; or in one whose
/// time-out would start again at every stop.
pub fn forbids_stop(thread: Pid, memory: &Memory) -> bool {
    let Some((place, Some(call))) = CallView::of(thread).and_then(|view| view.read()) else { return false };
    let would_lose_deadline = !isa::has_room_for_mark(thread, call.number, place.program_counter, memory)
        && (!call.goes_on_by_restart() || seccomp::has_foreign_filter(thread))
        && TimeOut::of(thread, &call, &|at| memory.word(at).ok()).is_some();
    match Transfer::may_be(&call).then(|| Transfer::of(thread, &call, memory)).flatten() {
        _ if would_lose_deadline => true,
        Some(transfer) => !transfer.can_go_on && !transfer.is_atomic(),
        None => is_lingering(thread, &call) || awaits_several_bytes(thread, &call),
    }
}

/// Closing waits in a way that can be interrupted only for output to drain, and the descriptor is gone by then.
fn is_lingering(thread: Pid, call: &SystemCall) -> bool {
    [libc::SYS_close, libc::SYS_close_range, libc::SYS_dup3].contains(&call.number)
        && Stat::of(thread).is_ok_and(|stat| stat.state() == 'S')
}

/// Such a read returns what it has.
fn awaits_several_bytes(thread: Pid, call: &SystemCall) -> bool {
    let [descriptor, _, size, ..] = call.arguments;
    READS.contains(&call.number)
        && (size > 1 || ![libc::SYS_read, libc::SYS_recvfrom].contains(&call.number))
        && Channel::of(thread, descriptor as i32).is_some_and(|channel| channel.awaits_several_bytes())
}

/// Waits for a moment at which all of some threads may be stopped. If none comes, gives one that may not.
pub fn await_all(threads: &[Pid], memory: &Memory, limit: Duration) -> Option<Pid> {
    let mut culprit = None;
    poll_until(limit, || {
        culprit = culprit.iter().chain(threads).copied().find(|&thread| forbids_stop(thread, memory));
        culprit.is_none().then_some(())
    });
    culprit.inspect(|thread| log::debug!("a stop would harm the call of thread {thread}"))
}
