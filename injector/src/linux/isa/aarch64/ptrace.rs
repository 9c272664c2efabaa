//! What only AArch64 must ask of a traced thread, to learn what became of its system call.

use crate::error::Result;
use crate::linux::process::{Process, Status};
use crate::linux::signals::signal_set;
use crate::linux::trace::{Tracee, imports};

impl Tracee {
    /// It stops at the entry of its next system call, which is then not made, nor seen by a filter.
    pub(super) fn resume_and_skip_system_call(self, signal: i32) -> Result<()> {
        const EMULATE_SYSTEM_CALL: u32 = 31;
        Ok(self.command(EMULATE_SYSTEM_CALL, signal)?)
    }

    /// The first argument of its latest system call, which the result has replaced in its registers.
    ///
    /// The kernel keeps that, but tells only at a call's entry, which it knows by the stop's signal information.
    pub(super) fn latest_first_argument(self) -> Option<u64> {
        const GET_SYSTEM_CALL_INFORMATION: u32 = 0x420e;
        const AT_FILTER: u8 = 3;
        let describe_stop = |information: &libc::siginfo_t| {
            // SAFETY: the request reads one such structure.
            unsafe {
                self.request(libc::PTRACE_SETSIGINFO as _, 0, std::ptr::from_ref(information).expose_provenance())
            }
        };
        let real = self.signal_information().ok()?;
        let mut pretended = real;
        pretended.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
        describe_stop(&pretended).ok()?;
        // SAFETY: the request writes as many bytes as it is told.
        let call = unsafe { self.fetch::<[u64; 5]>(GET_SYSTEM_CALL_INFORMATION, 40) };
        describe_stop(&real).ok()?;
        let [kind, .., argument] = call.ok()?;
        (kind as u8 == AT_FILTER).then_some(argument)
    }

    /// Whether a handler is the next thing that it will run.
    pub(super) fn has_signal_to_handle(self) -> bool {
        let Ok(status) = Status::of(self.0) else { return false };
        self.next_signals(&status) & status.bits("SigCgt") != 0
    }

    /// Whether a signal that comes while it waits may be handled on an alternate stack, where we would miss the frame.
    pub(super) fn may_hide_frame(self) -> bool {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
        // The last two are the C library's own.
        let others = signal_set(&[SIGBUS, SIGFPE, SIGILL, SIGSEGV, 32, 33]);
        let has_such_stacks = |it: Process| imports::has("sigaltstack", &it.mappings().ok()?, &it.memory().ok()?);
        Status::of(self.0).ok().is_none_or(|status| status.bits("SigCgt") & !status.bits("SigBlk") & !others != 0)
            && Process::open(self.0).ok().and_then(has_such_stacks) != Some(false)
    }
}
