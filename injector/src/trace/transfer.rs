//! Finishing a blocked write, or a read with `MSG_WAITALL`, that a stop has ended with part of its bytes moved.
//!
//! The kernel cannot restart such a call. So the thread is borrowed to move the rest, once the others run again, and
//! then returns the sum. If that takes long, it is [parked](parking) to do so by itself.

use std::fs::File;
use std::time::{Duration, Instant};

use super::{Borrowed, Stopped, parking, patiently, seccomp, shown_call, time_out};
use crate::ProcessAddress;
use crate::capture::descriptors::{self, Info};
use crate::capture::threads::schedule;
use crate::error::Result;
use crate::host::{self, SystemCall};
use crate::maps::Mapping;
use crate::memory::Memory;
use crate::process::{Pid, Process};

/// How long the other end may take no bytes, and how long it may take for all of them.
struct Patience {
    stall: Duration,
    whole: Duration,
}

const BEFORE_PARKING: Patience = Patience { stall: Duration::from_millis(200), whole: Duration::from_secs(2) };
const WITHOUT_PARKING: Patience = Patience { stall: Duration::from_secs(2), whole: Duration::from_secs(60) };
/// How often the thread is interrupted, to see its progress and its signals.
const SLICE: Duration = Duration::from_millis(50);

/// A call that waits until it has moved all its bytes.
struct Transfer {
    call: SystemCall,
    descriptor: i32,
    /// The call that moves one buffer in the same way, and its flags.
    number: i64,
    flags: u64,
    /// Addresses and sizes.
    buffers: Vec<(u64, u64)>,
    is_pipe: bool,
}

impl Transfer {
    fn may_be(call: &SystemCall) -> bool {
        use libc::*;
        [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, host::SENDFILE]
            .contains(&call.number)
    }

    #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
    fn of(thread: Pid, call: &SystemCall, memory: &Memory) -> Option<Self> {
        use libc::*;
        let [descriptor, second, third, fourth, ..] = call.arguments;
        let word = |address: u64, offset: u64| memory.word(ProcessAddress(address.wrapping_add(offset))).ok();
        let vector = |address, count: u64| -> Option<Vec<_>> {
            let entry = |index| Some((word(address, 16 * index)?, word(address, 16 * index + 8)?));
            (0..count.min(UIO_MAXIOV as u64)).map(entry).collect()
        };
        let message = || vector(word(second, 16)?, word(second, 24)?);
        let (number, flags, buffers) = match call.number {
            SYS_write => (SYS_write, 0, vec![(second, third)]),
            SYS_writev => (SYS_write, 0, vector(second, third)?),
            SYS_sendto | SYS_recvfrom => (call.number, fourth, vec![(second, third)]),
            SYS_sendmsg => (SYS_sendto, third, message()?),
            // Control data ends a read early, and more of it would be lost.
            SYS_recvmsg if word(second, 32)? == 0 => (SYS_recvfrom, third, message()?),
            // The kernel keeps its place in the file.
            host::SENDFILE => (call.number, 0, vec![(0, fourth)]),
            _ => return None,
        };
        let (descriptor, is_read) = (descriptor as i32, number == SYS_recvfrom);
        let is_plain = flags as i32 & !(MSG_NOSIGNAL | MSG_MORE | MSG_WAITALL) == 0;
        let kind = u32::from(descriptors::status(thread, descriptor)?.stx_mode) & S_IFMT;
        let is_stream = match kind {
            _ if is_read => flags as i32 & MSG_WAITALL != 0 && time_out::is_stream_socket(thread, descriptor),
            // It never waits for more room in a pipe once it has moved something.
            S_IFIFO => number != host::SENDFILE,
            S_IFSOCK => true,
            _ => time_out::Source::of(thread, descriptor).is_some(),
        };
        let blocks = Info::of(thread, descriptor)?.flags() & O_NONBLOCK == 0;
        (is_plain && is_stream && blocks).then_some(Self {
            call: *call,
            descriptor,
            number,
            flags,
            buffers,
            is_pipe: kind == S_IFIFO,
        })
    }

    /// What is left of the buffers after `done` bytes.
    fn left(&self, mut done: u64) -> impl Iterator<Item = (u64, u64)> {
        self.buffers.iter().filter_map(move |&(address, size)| {
            let skipped = done.min(size);
            done -= skipped;
            (skipped < size).then(|| (address.wrapping_add(skipped), size - skipped))
        })
    }

    fn piece(&self, (address, size): (u64, u64)) -> SystemCall {
        let [descriptor, source, offset, ..] = self.call.arguments;
        match self.number {
            host::SENDFILE => SystemCall::new(self.number, &[descriptor, source, offset, size]),
            _ => SystemCall::new(self.number, &[self.descriptor as u64, address, size, self.flags]),
        }
    }

    /// The call for the next piece, after `done` bytes.
    fn rest(&self, done: u64) -> Option<SystemCall> {
        /// The kernel moves no more in one call, less a page.
        const MOST_BYTES: u64 = (2 << 30) - (64 << 10);
        let allowed = MOST_BYTES.checked_sub(done).filter(|&allowed| allowed != 0)?;
        self.left(done).next().map(|(address, size)| self.piece((address, size.min(allowed))))
    }

    /// Whether the kernel moves all of its bytes or none.
    fn is_atomic(&self, thread: Pid) -> bool {
        let most = if self.is_pipe { libc::PIPE_BUF as u64 } else { time_out::atomic_write(thread, self.descriptor) };
        self.rest(most).is_none()
    }
}

/// A stopped thread's transfer, of which bytes are left.
struct Unfinished {
    transfer: Transfer,
    memory: Memory,
    mappings: Vec<Mapping>,
    overrides_seccomp: bool,
    /// When its socket's time-out ends it, by [`time_out::now`].
    deadline: Option<Duration>,
}

impl Unfinished {
    fn of(thread: &mut Stopped, process: &Process, overrides_seccomp: bool) -> Result<Option<Self>> {
        let (id, memory) = (thread.tracee.0, process.memory()?);
        let transfer = thread.finished_call.take().and_then(|call| Transfer::of(id, &call, &memory));
        let Some(transfer) = transfer.filter(|it| it.rest(thread.registers.result() as u64).is_some()) else {
            return Ok(None);
        };
        let limit = time_out::of_socket(id, transfer.descriptor, transfer.number == libc::SYS_recvfrom);
        let began = thread.parked.as_ref().map_or_else(time_out::now, |parked| parked.since);
        let deadline = limit.map(|limit| began.saturating_add(limit));
        Ok(Some(Self { transfer, memory, mappings: process.mappings()?, overrides_seccomp, deadline }))
    }

    /// `None` if the program's own call would have returned by now.
    fn next_call(&self, thread: &Stopped) -> Option<SystemCall> {
        self.transfer.rest(thread.registers.result() as u64).filter(|_| {
            self.deadline.is_none_or(|deadline| time_out::now() < deadline)
                && !thread.is_in_group_stop
                && !thread.tracee.has_signal_that_matters()
        })
    }

    /// Borrows the thread to move bytes. Says whether the transfer has ended.
    fn attend(&self, thread: &mut Stopped, patience: &Patience) -> Result<bool> {
        let began = Instant::now();
        let mut last_progress = began;
        while let Some(call) = self.next_call(thread) {
            if began.elapsed() >= patience.whole || last_progress.elapsed() >= patience.stall {
                return Ok(false);
            }
            match Borrowed::transfer(thread, &self.memory, &self.mappings, self.overrides_seccomp, call, SLICE)? {
                Some(0) => {}
                Some(_) => last_progress = Instant::now(),
                None => break,
            }
        }
        Ok(true)
    }

    /// The stub makes the same kind of call as the program did, so a filter allows it.
    fn park(&self, thread: &mut Stopped) -> Result<()> {
        let Some(piece) = self.next_call(thread) else { return Ok(()) };
        let Transfer { call, flags, .. } = self.transfer;
        let left: Vec<_> = self.transfer.left(thread.registers.result() as u64).collect();
        let rest = |vector: ProcessAddress, header: ProcessAddress| match call.number {
            libc::SYS_writev => SystemCall::new(call.number, &[call.arguments[0], vector.0, left.len() as u64]),
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                SystemCall::new(call.number, &[call.arguments[0], header.0, flags])
            }
            _ => piece,
        };
        parking::park(thread, &self.memory, &self.mappings, self.overrides_seccomp, call, &left, rest)
    }
}

/// Whether a call with this result may have moved only part of its bytes.
pub fn may_be_short(call: &SystemCall, result: i64) -> bool {
    let has_one_buffer = [libc::SYS_write, libc::SYS_sendto, libc::SYS_recvfrom].contains(&call.number);
    let size = if call.number == host::SENDFILE { Some(3) } else { has_one_buffer.then_some(2) };
    result > 0 && Transfer::may_be(call) && size.is_none_or(|size| call.arguments[size] != result as u64)
}

/// Whether [`finish`] may have work. It makes no system call.
pub fn may_be_unfinished(thread: &Stopped) -> bool {
    !thread.is_in_group_stop && thread.finished_call.is_some_and(|call| may_be_short(&call, thread.registers.result()))
}

/// It gives up if a signal comes for the thread, as the call itself would. The thread must be let go next.
pub fn finish(thread: &mut Stopped, process: &Process, overrides_seccomp: bool) -> Result<()> {
    let Some(rest) = Unfinished::of(thread, process, overrides_seccomp)? else { return Ok(()) };
    if thread.parked.is_none() && rest.attend(thread, &BEFORE_PARKING).unwrap_or(false) {
        return Ok(());
    }
    rest.park(thread).or_else(|_| rest.attend(thread, &WITHOUT_PARKING).map(drop))
}

/// The same, without waiting.
pub fn leave_to_finish(thread: &mut Stopped, process: &Process, overrides_seccomp: bool) -> Result<()> {
    Unfinished::of(thread, process, overrides_seccomp)?.map_or(Ok(()), |rest| rest.park(thread))
}

/// The call that a thread sleeps in, if that may be a transfer.
pub fn shown_transfer(thread: Pid) -> Option<SystemCall> {
    shown_call(&File::open(format!("/proc/{thread}/syscall")).ok()?).filter(Transfer::may_be)
}

/// The threads that have filters of their own, and stay blocked in writes that may be partly done.
pub fn stalled_under_filters(process: &Process) -> Result<Vec<Pid>> {
    let memory = process.memory()?;
    let turns = |thread| Some(schedule(thread, thread)?.turns);
    let in_transfer = |thread: Pid| {
        let call = shown_transfer(thread).filter(|_| seccomp::has_foreign_filter(thread))?;
        Transfer::of(thread, &call, &memory).filter(|it| it.number != libc::SYS_recvfrom && !it.is_atomic(thread))?;
        Some((thread, turns(thread)?))
    };
    let mut waiting: Vec<_> = process.threads()?.into_iter().filter_map(in_transfer).collect();
    patiently(WITHOUT_PARKING.stall, || {
        waiting.retain(|&(thread, before)| turns(thread) == Some(before));
        waiting.is_empty().then_some(())
    });
    Ok(waiting.into_iter().map(|(thread, _)| thread).collect())
}
