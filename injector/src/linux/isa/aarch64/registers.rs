//! A stopped thread's registers on AArch64.
//!
//! Before a tracer sees a thread, the kernel has replaced a system call's first argument by its result, and has either
//! wound the program counter back or failed the call. So what happened must be inferred from the code and the stack.

use super::SVC;
use super::liveness::is_call_number_dead;
use crate::error::{Error, ErrorKind, Result};
use crate::linux::isa::{IO_PGETEVENTS, SYSTEM_CALL, SystemCall, VECTOR_SETS, WIDE_MARKS, mark_in, with_mark, word_at};
use crate::linux::memory::Memory;
use crate::linux::trace::channel::{ACCEPTS, READS, WRITES};
use crate::linux::trace::{Stop, Tracee, seccomp, transfer};
use crate::{Pid, ProcessAddress};

const THREAD_POINTER_SET: i32 = 0x401;
const STREAMING_SET: i32 = 0x40b;
/// The size of the header of SVE's register set, and of its record in a signal frame.
pub(super) const SCALABLE_HEADER: usize = 16;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn program_counter(&self) -> ProcessAddress {
        ProcessAddress(self.0.pc)
    }

    pub fn set_program_counter(&mut self, address: ProcessAddress) {
        self.0.pc = address.0;
    }

    pub fn stack_pointer(&self) -> ProcessAddress {
        ProcessAddress(self.0.sp)
    }

    pub fn result(&self) -> i64 {
        self.0.regs[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.regs[0] = result as u64;
    }

    pub(in crate::linux::isa) fn call_number(&self) -> i64 {
        (self.0.regs[8] as i32).into()
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.0.regs[index])
    }

    /// The call that the thread will issue again when it goes on. `code` gives the bytes at an address.
    pub fn interrupted_call(&self, code: impl Fn(ProcessAddress) -> Option<[u8; 4]>) -> Option<SystemCall> {
        (code(self.program_counter())? == SYSTEM_CALL).then(|| self.call())
    }

    /// The call that the thread is on its way back from. One that was not seen `before` the stop, since the thread was
    /// awake in it, is given only if it is a transfer that may be short, and no handler has just returned there.
    pub fn finished_call(&self, thread: Tracee, before: Option<&SystemCall>) -> Option<SystemCall> {
        self.seen_call(thread, before).or_else(|| {
            let mut call = self.call();
            let is_after_call = || instruction(thread, self.program_counter().offset(-4)) == Some(SVC);
            if !transfer::may_be_short(&call, self.result()) || !is_after_call() {
                return None;
            }
            call.arguments[0] = thread.latest_first_argument()?;
            (!self.is_in_old_frame(thread)).then_some(call)
        })
    }

    fn seen_call(&self, thread: Tracee, before: Option<&SystemCall>) -> Option<SystemCall> {
        let is_same = |call: &SystemCall| call.number == self.call_number() && call.arguments[1..] == self.0.regs[1..6];
        before
            .copied()
            .filter(|call| is_same(call) && instruction(thread, self.program_counter().offset(-4)) == Some(SVC))
    }

    /// Makes an interrupted call return instead.
    pub fn end_call(&mut self, result: i64) {
        self.0.pc += 4;
        self.set_result(result);
    }

    /// The mark of an interrupted call.
    pub fn mark(&self) -> Option<u32> {
        mark_in(self.0.regs[8]).or(mark_in(self.0.regs[0]))
    }

    pub fn set_mark(&mut self, thread: Tracee, mark: u32) {
        let (number, after) = (self.call_number(), self.program_counter() + 4);
        if self.mark().is_none()
            && let Some(register) = register_for_mark(thread.0, number, after, |at| instruction(thread, at))
        {
            self.0.regs[register] = with_mark(self.0.regs[register], mark);
        }
    }

    /// Does for an interrupted sleep what the kernel would have done, if the thread had not run since.
    pub fn go_on_by_restart(&mut self) {
        self.0.regs[8] = libc::SYS_restart_syscall as u64;
    }

    fn call_at(&self, thread: Tracee) -> Option<SystemCall> {
        self.interrupted_call(|at| instruction(thread, at).map(u32::to_le_bytes))
    }

    /// Makes a call that failed with `EINTR` start again, unless a signal handler runs first. Says whether there was one.
    ///
    /// A thread that has just come back from a handler looks the same, but has lost the call's first argument. So the
    /// call must have been seen `before` the stop, or else nothing may suggest a handler.
    fn restart_failed_call(&mut self, thread: Tracee, before: Option<&SystemCall>) -> bool {
        let (place, number) = (self.program_counter().offset(-4), self.call_number());
        let has_failed = self.result() == -i64::from(libc::EINTR)
            && number != libc::SYS_close
            && instruction(thread, place) == Some(SVC)
            && !thread.has_signal_to_handle();
        if !has_failed {
            return false;
        }
        let kept = thread.latest_first_argument();
        let seen = self.seen_call(thread, before).map(|call| call.arguments[0]);
        let seen = seen.filter(|&first| kept.is_none_or(|kept| kept == first));
        let is_unseen = |&first: &u64| suits_as_first_argument(thread, number, first) && !self.is_in_old_frame(thread);
        let Some(first) = seen.or_else(|| kept.filter(is_unseen)) else { return false };
        (self.0.pc, self.0.regs[0]) = (place.0, first);
        true
    }

    /// Whether a signal frame just below the stack pointer has these very registers.
    fn is_in_old_frame(&self, thread: Tracee) -> bool {
        const LARGEST_FRAME: u64 = 80 << 10;
        let Ok(memory) = Memory::open(thread.0) else { return true };
        let words = self.0.regs.into_iter().chain([self.0.sp, self.0.pc]);
        let (saved, mut below) = (Vec::from_iter(words.flat_map(u64::to_ne_bytes)), vec![0; LARGEST_FRAME as usize]);
        for (piece, offset) in below.chunks_mut(4096).zip((-(LARGEST_FRAME as i64)..).step_by(4096)) {
            memory.read_some(self.stack_pointer().offset(offset), piece);
        }
        memchr::memmem::find(&below, &saved).is_some()
    }

    /// Makes a call start afresh: one that failed with `EINTR`, or one that would go on through `restart_syscall` if
    /// that `is_forbidden`. Says whether there was one.
    ///
    /// The kernel keeps the latter to itself until the thread goes on. So the thread is let enter the call, which is
    /// skipped, and is stopped anew. That drops a signal that it was about to take, so it must be one that is ignored.
    pub fn start_afresh(
        &mut self,
        thread: Tracee,
        before: Option<&SystemCall>,
        is_forbidden: impl Fn() -> bool,
    ) -> Result<bool> {
        if self.restart_failed_call(thread, before) {
            return Ok(true);
        }
        let is_sleep = self.call_at(thread).is_some_and(|call| call.goes_on_by_restart());
        if !is_sleep || !is_forbidden() || thread.poll() == Some(Stop::Group) {
            return Ok(false);
        } else if matches!(thread.poll(), Some(Stop::Signal(_))) && thread.has_signal_that_matters() {
            return Ok(false);
        }
        // Only `SIGSTOP` can then come between.
        let run = |resume: &dyn Fn(i32) -> Result<()>, is_there: &dyn Fn(Stop) -> bool| {
            let mut signal = 0;
            loop {
                resume(signal)?;
                signal = match thread.wait() {
                    Stop::Ended(_) => return Err(Error::gone()),
                    stop if is_there(stop) => return Ok(()),
                    Stop::Signal(signal) => signal,
                    _ => 0,
                };
            }
        };
        let mask = thread.signal_mask()?;
        thread.set_signal_mask(u64::MAX)?;
        run(&|signal| thread.resume_and_skip_system_call(signal), &|stop| stop == Stop::SystemCall)?;
        thread.set_registers(self)?;
        let stop_anew = |signal| thread.interrupt().and_then(|()| thread.resume(signal));
        run(&stop_anew, &|stop| matches!(stop, Stop::Interrupt | Stop::Group))?;
        thread.set_signal_mask(mask).map(|()| true)
    }

    fn at(mut self, code: ProcessAddress, stack: ProcessAddress, arguments: [u64; 6]) -> Self {
        const BRANCH_TYPE: u64 = 3 << 10;
        (self.0.pc, self.0.sp, self.0.pstate) = (code.0, stack.0, self.0.pstate & !BRANCH_TYPE);
        self.0.regs[..6].copy_from_slice(&arguments);
        self
    }

    pub fn for_system_call(self, code: ProcessAddress, stack: ProcessAddress, call: SystemCall) -> Self {
        let mut new = self.at(code, stack, call.arguments);
        new.0.regs[8] = call.number as u64;
        new
    }

    pub fn for_call(
        self,
        code: ProcessAddress,
        stack: ProcessAddress,
        callee: ProcessAddress,
        arguments: [u64; 6],
    ) -> Self {
        let mut new = self.at(code, stack, arguments);
        new.0.regs[16] = callee.0;
        new
    }
}

/// A mark is the upper half of the call's number if the program is done with that, or else of a first argument that has
/// 32 bits, which the result replaces. But a filter sees all of an argument.
fn register_for_mark(
    thread: Pid,
    number: i64,
    after: ProcessAddress,
    code: impl Fn(ProcessAddress) -> Option<u32>,
) -> Option<usize> {
    use libc::{SYS_futex, SYS_io_getevents, SYS_nanosleep, SYS_rt_sigtimedwait};
    const WITH_ADDRESS_FIRST: [i64; 5] =
        [SYS_futex, SYS_io_getevents, IO_PGETEVENTS, SYS_nanosleep, SYS_rt_sigtimedwait];
    if is_call_number_dead(after, code) {
        return Some(8);
    }
    (!WITH_ADDRESS_FIRST.contains(&number) && !seccomp::has_filter(thread)).then_some(0)
}

/// For a thread that sleeps in a call, and will go on at `after`.
pub fn has_room_for_mark(thread: Pid, number: i64, after: ProcessAddress, memory: &Memory) -> bool {
    register_for_mark(thread, number, after, |at| Some(memory.word(at).ok()? as u32)).is_some()
}

/// How many different marks a call can have.
pub fn mark_count() -> u32 {
    WIDE_MARKS
}

fn instruction(thread: Tracee, at: ProcessAddress) -> Option<u32> {
    // A whole word from there might reach into a page that is not mapped.
    thread.peek(at.align_down(8)).ok().map(|word| (word >> (at.0 % 8 * 8)) as u32)
}

/// Whether a call that a mere stop can end may have had this first argument. What a handler leaves there seldom does.
#[expect(non_upper_case_globals, reason = "they are the kernel's names")]
fn suits_as_first_argument(thread: Tracee, number: i64, first: u64) -> bool {
    use libc::*;
    const AIO_RING_MAGIC: u32 = 0xa10a_10a1;
    let leads_to = |name: &str| {
        let link = std::fs::read_link(format!("/proc/{}/fd/{}", thread.0, first as i32));
        link.is_ok_and(|link| link.as_os_str().as_encoded_bytes().starts_with(name.as_bytes()))
    };
    match number {
        SYS_epoll_pwait | SYS_epoll_pwait2 => leads_to("anon_inode:[eventpoll]"),
        SYS_io_uring_enter => leads_to("anon_inode:[io_uring]"),
        SYS_rt_sigtimedwait => thread.peek(ProcessAddress(first)).is_ok() && !thread.may_hide_frame(),
        SYS_io_getevents => thread.peek(ProcessAddress(first) + 16).is_ok_and(|word| word as u32 == AIO_RING_MAGIC),
        SYS_semop | SYS_semtimedop => !thread.may_hide_frame(),
        _ => {
            [&READS[..], &WRITES, &ACCEPTS, &[SYS_connect, SYS_splice]].concat().contains(&number)
                && leads_to("socket:")
        }
    }
}

/// Ends a wait that is to start afresh, if a handler will run first. Says whether it did.
#[expect(non_upper_case_globals, reason = "they are the kernel's names")]
pub fn end_wait_for_signal(thread: Tracee, mut registers: Registers) -> Result<bool> {
    use libc::*;
    let [first, second, third, fourth, ..] = registers.system_call_arguments();
    let is_never_restarted = match registers.call_number() {
        SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_ppoll | SYS_pselect6 | SYS_rt_sigtimedwait | SYS_semop
        | SYS_semtimedop | SYS_io_getevents | SYS_io_uring_enter => true,
        // The kernel may not have written the remainder of any other sleep.
        SYS_nanosleep => second == 0 || second == first,
        SYS_clock_nanosleep => fourth == 0 || fourth == third,
        _ => false,
    };
    let ends = is_never_restarted && registers.call_at(thread).is_some() && thread.has_signal_to_handle();
    if ends {
        registers.end_call((-EINTR).into());
        thread.set_registers(&registers)?;
    }
    Ok(ends)
}

/// The registers in a set of SVE's or SME's, unless the thread has only SIMD's, with the length of a vector.
pub(super) fn scalable_registers(thread: Tracee, set: i32) -> Option<(u16, Vec<u8>)> {
    let bytes = thread.register_set(set).ok()?;
    let header = word_at(&bytes, 8)?;
    let (length, is_in_use) = (header as u16, header >> 32 & 1 != 0);
    // There are 32 vectors, and 17 predicates with a bit for each byte.
    let registers = bytes.get(SCALABLE_HEADER..)?.get(..usize::from(length) / 8 * (32 * 8 + 17))?;
    is_in_use.then(|| (length, registers.to_vec()))
}

/// A system call ends streaming mode, and cuts vectors down to SIMD's. Only what fits in a signal frame comes back.
pub fn check_borrowing(thread: Tracee) -> Result<()> {
    const LONGEST_VECTOR: u16 = 96;
    let state = if scalable_registers(thread, STREAMING_SET).is_some() {
        "is in SME's streaming mode"
    } else if scalable_registers(thread, VECTOR_SETS[0]).is_some_and(|(length, _)| length > LONGEST_VECTOR) {
        "has very long SVE vectors in use"
    } else {
        return Ok(());
    };
    let message = format!("its thread {} {state}, so it cannot make system calls; try again when it waits", thread.0);
    Err(Error::new(ErrorKind::Busy, message))
}

/// Where a C library has the thread's own storage.
pub fn thread_storage(thread: Tracee, _: &Registers, _: &Memory) -> Option<ProcessAddress> {
    separate_thread_pointer(thread).map(ProcessAddress)
}

/// The general registers lack the thread pointer.
pub fn separate_thread_pointer(thread: Tracee) -> Option<u64> {
    word_at(&thread.register_set(THREAD_POINTER_SET).ok()?, 0)
}
