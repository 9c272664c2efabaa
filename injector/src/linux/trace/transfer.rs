//! Finishing a [transfer](Transfer) that a stop has ended with part of its bytes moved.
//!
//! The kernel cannot restart such a call. So the thread is borrowed to move the rest, once the others run again, and
//! then returns the sum. If that takes long, it is [parked](parking) to do so by itself, or else we stay with it.

use std::time::{Duration, Instant};

use super::stoppable::LONGEST_WAIT;
use super::transfer_call::Transfer;
use super::{BorrowContext, Borrowed, Stopped, current_call, parking, time_out, wait_until};
use crate::error::{Result, failure};
use crate::linux::capture::threads::schedule;
use crate::linux::isa::{self, SystemCall};
use crate::linux::memory::Memory;
use crate::linux::process::Process;
use crate::{Mapping, Pid, ProcessAddress};

/// How long the other end may take no bytes, and how long it may take for all of them, before the thread is parked.
const LONGEST_STALL: Duration = Duration::from_millis(200);
const LONGEST_TRANSFER: Duration = Duration::from_secs(2);
/// How often the thread is interrupted, to see its progress and its signals.
const SLICE: Duration = Duration::from_millis(50);

/// A stopped thread's transfer, of which bytes are left.
pub struct Unfinished {
    transfer: Transfer,
    process: Process,
    memory: Memory,
    mappings: Vec<Mapping>,
    overrides_seccomp: bool,
    /// When its socket's time-out ends it, by [`time_out::now`].
    deadline: Option<Duration>,
}

impl Unfinished {
    pub fn of(thread: &Stopped, process: &Process, overrides_seccomp: bool) -> Option<Self> {
        let call = thread.finished_call.filter(|_| may_be_unfinished(thread))?;
        let (id, memory) = (thread.tracee.0, process.memory().ok()?);
        let transfer = Transfer::of(id, &call, &memory).filter(|transfer| transfer.can_go_on)?;
        transfer.rest(thread.registers.result() as u64)?;
        let limit = transfer.channel.as_ref().and_then(|channel| channel.time_out(transfer.is_read()));
        let began = thread.parked.as_ref().map_or_else(time_out::now, |parked| parked.since);
        let deadline = limit.map(|limit| began.saturating_add(limit));
        let mappings = process.mappings().ok()?;
        Some(Self { transfer, process: *process, memory, mappings, overrides_seccomp, deadline })
    }

    fn context(&self) -> BorrowContext<'_> {
        BorrowContext { memory: &self.memory, mappings: &self.mappings, overrides_seccomp: self.overrides_seccomp }
    }

    /// `None` if the program's own call would have returned by now.
    fn next_call(&self, thread: &Stopped) -> Option<SystemCall> {
        let call = self.transfer.rest(thread.registers.result() as u64)?;
        self.transfer.clear_interruption();
        let goes_on = self.deadline.is_none_or(|deadline| time_out::now() < deadline)
            && !self.transfer.has_timed_out(&self.memory)
            && !thread.is_in_group_stop
            && !thread.tracee.has_signal_that_matters();
        goes_on.then_some(call)
    }

    /// Borrows the thread to move bytes for a moment. Gives their number, or `None` once the transfer has ended.
    pub fn advance(&self, thread: &mut Stopped) -> Result<Option<u64>> {
        let Some(call) = self.next_call(thread) else { return Ok(None) };
        Borrowed::transfer(thread, self.context(), call, SLICE)
    }

    /// Whether the transfer ends without a stall. A thread that was parked is not given the time.
    pub fn ends_soon(&self, thread: &mut Stopped) -> bool {
        let began = Instant::now();
        let mut last_progress = began;
        while thread.parked.is_none() && began.elapsed() < LONGEST_TRANSFER && last_progress.elapsed() < LONGEST_STALL {
            match self.advance(thread) {
                Ok(None) => return true,
                Ok(Some(0)) => {}
                Ok(Some(_)) => last_progress = Instant::now(),
                Err(_) => break,
            }
        }
        false
    }

    /// The stub makes the same kind of call as the program did, so a filter allows it. The thread must be let go next.
    pub fn park(&self, thread: &mut Stopped) -> Result<()> {
        if thread.parked.is_none() && parking::may_be_unwound(&self.process, &self.memory) {
            return Err(failure!(Busy, "a parked thread cannot be unwound"));
        }
        let Some(piece) = self.next_call(thread) else { return Ok(()) };
        let Transfer { call, flags, .. } = self.transfer;
        let left: Vec<_> = self.transfer.left(thread.registers.result() as u64).collect();
        let rest = |vector: ProcessAddress, header: ProcessAddress| match call.number {
            libc::SYS_writev | libc::SYS_pwritev2 => {
                let [descriptor, _, _, fourth, fifth, sixth] = call.arguments;
                SystemCall::new(call.number, &[descriptor, vector.0, left.len() as u64, fourth, fifth, sixth])
            }
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                SystemCall::new(call.number, &[call.arguments[0], header.0, flags])
            }
            _ => piece,
        };
        parking::park(thread, self.context(), call, &left, rest)
    }
}

/// Whether a call with this result may have moved only part of its bytes.
pub fn may_be_short(call: &SystemCall, result: i64) -> bool {
    use libc::{SYS_recvfrom, SYS_recvmmsg, SYS_sendmmsg, SYS_sendto, SYS_write};
    let has_one_buffer = [SYS_write, SYS_sendto, SYS_recvfrom, SYS_sendmmsg, SYS_recvmmsg].contains(&call.number);
    let size = if call.number == isa::SENDFILE { Some(3) } else { has_one_buffer.then_some(2) };
    result > 0 && Transfer::may_be(call) && size.is_none_or(|size| call.arguments[size] != result as u64)
}

/// Whether it may have an [`Unfinished`] transfer. This makes no system call.
pub fn may_be_unfinished(thread: &Stopped) -> bool {
    !thread.is_in_group_stop && thread.finished_call.is_some_and(|call| may_be_short(&call, thread.registers.result()))
}

/// The call that a thread sleeps in, if that may be a transfer.
pub fn shown_transfer(thread: Pid) -> Option<SystemCall> {
    current_call(thread).filter(Transfer::may_be)
}

/// The threads that stay blocked in writes that may be partly done, among those that are `chosen`.
pub fn stalled_writers(process: &Process, memory: &Memory, is_chosen: &dyn Fn(Pid) -> bool) -> Result<Vec<Pid>> {
    let turns = |thread| Some(schedule(thread, thread)?.turns);
    let in_transfer = |thread: Pid| {
        Transfer::of(thread, &shown_transfer(thread)?, memory)
            .filter(|transfer| !transfer.is_read() && !transfer.is_atomic() && is_chosen(thread))?;
        Some((thread, turns(thread)?))
    };
    let mut waiting: Vec<_> = process.threads()?.into_iter().filter_map(in_transfer).collect();
    wait_until(LONGEST_WAIT, &mut || {
        waiting.retain(|&(thread, before)| turns(thread) == Some(before));
        waiting.is_empty()
    });
    Ok(waiting.into_iter().map(|(thread, _)| thread).collect())
}
