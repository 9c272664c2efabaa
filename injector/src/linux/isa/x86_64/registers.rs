//! A stopped thread's registers on x86-64.
//!
//! The kernel keeps the number of a system call in `orig_rax`, and leaves a restart code in `rax` until the thread goes
//! on. So a tracer can see and change how any interrupted call will continue.

use std::sync::LazyLock;

use crate::error::Result;
use crate::linux::isa::{SystemCall, WIDE_MARKS, mark_in, with_mark};
use crate::linux::kernel;
use crate::linux::memory::Memory;
use crate::linux::trace::Tracee;
use crate::{Pid, ProcessAddress};

/// The results with which the kernel reminds itself to issue a call again.
const RESTART: std::ops::RangeInclusive<i64> = -514..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
pub(super) const RESTART_FROM_BLOCK: i64 = -516;
const DIRECTION_FLAG: u64 = 1 << 10;
/// The zero and the sign flag, which no arithmetic sets together. They say that the next four flags hold a mark.
pub(super) const MARKED: u64 = 3 << 6;
const FLAGS_OF_MARK: [u32; 4] = [0, 2, 4, 11];

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn program_counter(&self) -> ProcessAddress {
        ProcessAddress(self.0.rip)
    }

    pub fn set_program_counter(&mut self, address: ProcessAddress) {
        self.0.rip = address.0;
    }

    pub fn stack_pointer(&self) -> ProcessAddress {
        ProcessAddress(self.0.rsp)
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// That of the system call which the thread is in, or else negative.
    pub(in crate::linux::isa) fn call_number(&self) -> i64 {
        (self.0.orig_rax as i32).into()
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    /// The call that the thread will issue again when it goes on. `code` gives the bytes at an address.
    pub fn interrupted_call(&self, _code: impl Fn(ProcessAddress) -> Option<[u8; 4]>) -> Option<SystemCall> {
        let is_interrupted = RESTART.contains(&self.result()) || self.result() == RESTART_FROM_BLOCK;
        (self.call_number() >= 0 && is_interrupted).then(|| self.call())
    }

    /// The call that the thread is on its way back from.
    pub fn finished_call(&self, _: Tracee, _before: Option<&SystemCall>) -> Option<SystemCall> {
        (self.call_number() >= 0).then(|| self.call())
    }

    /// Makes an interrupted call return instead.
    pub fn end_call(&mut self, result: i64) {
        self.set_result(result);
    }

    /// The mark of an interrupted call. It is the upper half of the call's number, which the result replaces. Where the
    /// kernel would mind that, it is in the flags, which the program's test of the result replaces.
    pub fn mark(&self) -> Option<u32> {
        if mark_count() == WIDE_MARKS {
            return mark_in(self.0.orig_rax);
        }
        let mark = FLAGS_OF_MARK.iter().rfold(0, |mark, flag| mark << 1 | (self.0.eflags >> flag) as u32 & 1);
        (self.0.eflags & MARKED == MARKED).then_some(mark)
    }

    pub fn set_mark(&mut self, _: Tracee, mark: u32) {
        if mark_count() == WIDE_MARKS {
            self.0.orig_rax = with_mark(self.0.orig_rax, mark);
            return;
        }
        for (bit, flag) in FLAGS_OF_MARK.into_iter().enumerate() {
            self.0.eflags = self.0.eflags & !(1 << flag) | u64::from(mark >> bit & 1) << flag | MARKED;
        }
    }

    /// The registers already say so.
    pub fn go_on_by_restart(&mut self) {}

    /// Makes a call start afresh, unless a signal handler runs first: one that failed with `EINTR`, or one that would
    /// go on through `restart_syscall` if that `is_forbidden`. Says whether there was one.
    pub fn start_afresh(&mut self, _: Tracee, _: Option<&SystemCall>, is_forbidden: impl Fn() -> bool) -> Result<bool> {
        // A descriptor is gone even if closing it was interrupted.
        let has_failed = self.result() == -i64::from(libc::EINTR) && self.call_number() != libc::SYS_close;
        let changes = self.call_number() >= 0 && (has_failed || self.result() == RESTART_FROM_BLOCK && is_forbidden());
        if changes {
            self.set_result(RESTART_UNLESS_HANDLED);
        }
        Ok(changes)
    }

    fn at(mut self, code: ProcessAddress, stack: ProcessAddress) -> Self {
        (self.0.rip, self.0.rsp, self.0.orig_rax) = (code.0, stack.0, u64::MAX);
        self
    }

    pub fn for_system_call(self, code: ProcessAddress, stack: ProcessAddress, call: SystemCall) -> Self {
        let Self(mut new) = self.at(code, stack);
        new.rax = call.number as u64;
        [new.rdi, new.rsi, new.rdx, new.r10, new.r8, new.r9] = call.arguments;
        Self(new)
    }

    pub fn for_call(
        self,
        code: ProcessAddress,
        stack: ProcessAddress,
        callee: ProcessAddress,
        arguments: [u64; 6],
    ) -> Self {
        let Self(mut new) = self.at(code, stack);
        (new.r11, new.rax, new.eflags) = (callee.0, 0, new.eflags & !DIRECTION_FLAG);
        [new.rdi, new.rsi, new.rdx, new.rcx, new.r8, new.r9] = arguments;
        Self(new)
    }
}

/// How many different marks a call can have.
pub fn mark_count() -> u32 {
    /// Older kernels ignore a number's upper half only in some processes, and an emulated one may not at all.
    static IS_IGNORED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: the call takes no arguments, and changes nothing.
        kernel::is_at_least(5, 14) && unsafe { libc::syscall(1 << 32 | libc::SYS_getpid) } > 0
    });
    if *IS_IGNORED { WIDE_MARKS } else { 1 << FLAGS_OF_MARK.len() }
}

/// Compilers keep nothing in the flags across a system call.
pub fn has_room_for_mark(_: Pid, _number: i64, _after: ProcessAddress, _: &Memory) -> bool {
    true
}

/// The kernel itself ends a wait that is to start afresh, if a handler runs first.
pub fn end_wait_for_signal(_: Tracee, _: Registers) -> Result<bool> {
    Ok(false)
}

/// A system call destroys no state here.
pub fn check_borrowing(_: Tracee) -> Result<()> {
    Ok(())
}

/// Where a C library has the thread's own storage, which starts with its own address.
pub fn thread_storage(_: Tracee, registers: &Registers, memory: &Memory) -> Option<ProcessAddress> {
    Some(ProcessAddress(registers.0.fs_base)).filter(|&base| memory.word(base).is_ok_and(|word| word == base.0))
}

/// The general registers include the thread pointer.
pub fn separate_thread_pointer(_: Tracee) -> Option<u64> {
    None
}
