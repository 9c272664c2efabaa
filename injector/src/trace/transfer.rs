//! Finishing a blocked write, or a read with `MSG_WAITALL`, that a stop has ended with part of its bytes moved.
//!
//! The kernel cannot restart such a call. So the thread is borrowed to move the rest, once the others run again, and
//! then returns the sum.

use std::fs::File;
use std::time::{Duration, Instant};

use super::{Borrowed, Stopped, patiently, shown_call, time_out};
use crate::ProcessAddress;
use crate::capture::descriptors::{self, Info};
use crate::capture::threads::schedule;
use crate::error::{Error, ErrorKind, Result};
use crate::host::SystemCall;
use crate::memory::Memory;
use crate::process::{Pid, Process};

/// How long the other end may take no bytes, and how long it may take for all of them.
const LONGEST_STALL: Duration = Duration::from_secs(2);
const LONGEST_TRANSFER: Duration = Duration::from_secs(60);
/// How often the thread is interrupted, to see its progress and its signals.
const SLICE: Duration = Duration::from_millis(50);

/// A call that waits until it has moved all its bytes.
struct Transfer {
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
        [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg].contains(&call.number)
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
            _ => return None,
        };
        let (descriptor, is_read) = (descriptor as i32, number == SYS_recvfrom);
        let is_plain = flags as i32 & !(MSG_NOSIGNAL | MSG_MORE | MSG_WAITALL) == 0;
        let kind = u32::from(descriptors::status(thread, descriptor)?.stx_mode) & S_IFMT;
        let is_stream = match kind {
            _ if is_read => flags as i32 & MSG_WAITALL != 0 && time_out::is_stream_socket(thread, descriptor),
            S_IFIFO | S_IFSOCK => true,
            _ => time_out::Source::of(thread, descriptor).is_some(),
        };
        let blocks = Info::of(thread, descriptor)?.flags() & O_NONBLOCK == 0;
        (is_plain && is_stream && blocks).then_some(Self {
            descriptor,
            number,
            flags,
            buffers,
            is_pipe: kind == S_IFIFO,
        })
    }

    /// The call for the next piece, after `done` bytes.
    fn rest(&self, mut done: u64) -> Option<SystemCall> {
        /// The kernel moves no more in one call, less a page.
        const MOST_BYTES: u64 = (2 << 30) - (64 << 10);
        let allowed = MOST_BYTES.checked_sub(done).filter(|&allowed| allowed != 0)?;
        self.buffers.iter().find_map(|&(address, size)| {
            let skipped = done.min(size);
            done -= skipped;
            let arguments =
                [self.descriptor as u64, address.wrapping_add(skipped), allowed.min(size - skipped), self.flags];
            (skipped < size).then(|| SystemCall::new(self.number, &arguments))
        })
    }
}

/// Whether a call with this result may have moved only part of its bytes.
pub fn may_be_short(call: &SystemCall, result: i64) -> bool {
    let has_one_buffer = [libc::SYS_write, libc::SYS_sendto, libc::SYS_recvfrom].contains(&call.number);
    result > 0 && Transfer::may_be(call) && !(has_one_buffer && call.arguments[2] == result as u64)
}

/// Whether [`finish`] may have work. It makes no system call.
pub fn may_be_unfinished(thread: &Stopped) -> bool {
    !thread.is_in_group_stop && thread.finished_call.is_some_and(|call| may_be_short(&call, thread.registers.result()))
}

/// It gives up if a signal comes for the thread, as the call itself would, or if the other end stalls.
pub fn finish(thread: &mut Stopped, process: &Process, overrides_seccomp: bool) -> Result<()> {
    let (id, memory) = (thread.tracee.0, process.memory()?);
    let transfer = thread.finished_call.take().and_then(|call| Transfer::of(id, &call, &memory));
    let Some(transfer) = transfer.filter(|it| it.rest(thread.registers.result() as u64).is_some()) else {
        return Ok(());
    };
    let own_limit = time_out::of_socket(id, transfer.descriptor, transfer.number == libc::SYS_recvfrom);
    let (mappings, began) = (process.mappings()?, Instant::now());
    let mut last_progress = began;
    while let Some(call) = transfer.rest(thread.registers.result() as u64)
        && began.elapsed() < own_limit.unwrap_or(LONGEST_TRANSFER).min(LONGEST_TRANSFER)
        && last_progress.elapsed() < LONGEST_STALL
        && !thread.is_in_group_stop
        && !thread.tracee.has_signal_that_matters()
    {
        match Borrowed::transfer(thread, &memory, &mappings, overrides_seccomp, call, SLICE)? {
            Some(0) => {}
            Some(_) => last_progress = Instant::now(),
            None => break,
        }
    }
    Ok(())
}

/// Fails if a thread is in a transfer that a stop could cut short, and that could not be finished.
pub fn refuse_stalled(process: &Process) -> Result<()> {
    let memory = process.memory()?;
    let turns = |thread| Some(schedule(thread, thread)?.turns);
    let in_transfer = |thread: Pid| {
        let call = shown_call(&File::open(format!("/proc/{thread}/syscall")).ok()?).filter(Transfer::may_be)?;
        let transfer = Transfer::of(thread, &call, &memory).filter(|it| it.number != libc::SYS_recvfrom)?;
        let is_atomic = transfer.rest(if transfer.is_pipe { libc::PIPE_BUF as u64 } else { 1 }).is_none();
        Some((thread, turns(thread)?)).filter(|_| !is_atomic)
    };
    let mut waiting: Vec<_> = process.threads()?.into_iter().filter_map(in_transfer).collect();
    patiently(LONGEST_STALL, || {
        waiting.retain(|&(thread, before)| turns(thread) == Some(before));
        waiting.is_empty().then_some(())
    });
    waiting.first().map_or(Ok(()), |(thread, _)| {
        let message = format!("its thread {thread} is blocked in a write that a stop would cut short");
        Err(Error::new(
            ErrorKind::Busy,
            format!("{message}; try again when the other end reads, or see `regraft hang`"),
        ))
    })
}
