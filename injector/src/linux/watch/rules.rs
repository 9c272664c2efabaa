//! Which stops of a watched thread raise an alarm, and how it goes on from the others.

use std::path::Path;
use std::time::Duration;

use crate::Pid;
use crate::error::Result;
use crate::linux::launch::privileges;
use crate::linux::process::{Process, Status, is_alive};
use crate::linux::signals::{IGNORED_BY_DEFAULT, signal_set};
use crate::linux::trace::transfer::{self, Unfinished};
use crate::linux::trace::{OuterTracer, Stop, Stopped, Stopping, Tracee, current_call, poll_until};
use crate::requests::watch::{Alarm, Wanted};

/// How long a thread is given to stop.
pub const LONGEST_STOP: Duration = Duration::from_secs(2);

/// The signals that do not end a process by default.
const HARMLESS: u64 = IGNORED_BY_DEFAULT | signal_set(&[libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]);

pub struct Rules {
    pub process: Process,
    pub wanted: Wanted,
}

impl OuterTracer for Rules {
    fn options(&self) -> i32 {
        let exits = if self.wanted.statuses.is_empty() { 0 } else { libc::PTRACE_O_TRACEEXIT };
        libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC | exits
    }

    fn awaits(&self, thread: Tracee, stop: Stop) -> bool {
        self.alarm(thread, stop).is_some() || lacks_privileges(thread, stop)
    }

    fn pass(&self, thread: Tracee, stop: Stop) -> Option<Stopped> {
        // A thread that cannot be dealt with has been killed, and its end is reported next.
        _ = match stop {
            Stop::Ended(_) => Ok(()),
            Stop::Signal(signal) => match self.pass_signal(thread, signal) {
                Ok(stalled) => return stalled,
                Err(_) => thread.resume(signal),
            },
            // `clone` can make processes too.
            _ if !self.has(thread) => thread.detach(0),
            Stop::Group => thread.listen().or_else(|_| thread.resume(0)),
            Stop::Interrupt | Stop::Event(_) | Stop::SystemCall => thread.resume(0),
        };
        None
    }
}

impl Rules {
    /// That of an exit is a guess, since the threads come to the same stop for an `exec`.
    pub fn alarm(&self, thread: Tracee, stop: Stop) -> Option<Alarm> {
        match stop {
            Stop::Signal(signal) => self.crash(thread, signal),
            Stop::Event(libc::PTRACE_EVENT_EXIT) => self.exit(thread),
            _ => None,
        }
    }

    /// A traced thread is woken even by a signal that it ignores, which must not end its call.
    fn pass_signal(&self, thread: Tracee, signal: i32) -> Result<Option<Stopped>> {
        let stopping = Stopping::in_call(thread, None);
        if !transfer::may_be_unfinished(&stopping.hide_interruption()?) || thread.has_signal_that_matters() {
            return thread.resume(signal).map(|()| None);
        }
        thread.interrupt()?;
        thread.resume(signal)?;
        // Any other stop stays for the next round.
        if poll_until(LONGEST_STOP, || thread.poll()) != Some(Stop::Interrupt) {
            return Ok(None);
        }
        let mut stopped = stopping.wait()?;
        if Unfinished::of(&stopped, &self.process, false).is_some_and(|rest| rest.park(&mut stopped).is_err()) {
            return Ok(Some(stopped));
        }
        stopped.go_on_traced(self.options()).map(|()| None)
    }

    fn has(&self, thread: Tracee) -> bool {
        Path::new(&format!("/proc/{}/task/{}", self.process.id.pid, thread.0)).exists()
    }

    /// By now the kernel has taken the handler away from a fault that cannot be handled.
    fn crash(&self, thread: Tracee, signal: i32) -> Option<Alarm> {
        let may_kill = HARMLESS & signal_set(&[signal]) == 0;
        let status = (self.wanted.crashes && may_kill).then(|| Status::of(thread.0).ok())??;
        if (status.bits("SigCgt") | status.bits("SigIgn")) >> (signal - 1) & 1 != 0 {
            return None;
        }
        let information = thread.signal_information().ok()?;
        let is_ctrl_c = signal == libc::SIGINT && information.si_code == libc::SI_KERNEL;
        // The first process of a container dies only of its own faults.
        let is_first = status.ids("NStgid").last() == Some(1);
        if is_ctrl_c || (is_first && information.si_code <= 0) {
            return None;
        }
        // SAFETY: the structure has that size, and the kernel has filled all of it.
        let information: [u8; 128] = unsafe { std::mem::transmute(information) };
        Some(Alarm::Crash { thread: thread.0, signal, information: information.into() })
    }

    fn exit(&self, thread: Tracee) -> Option<Alarm> {
        let status = thread.event_message().ok().map(|word| word as i32).filter(|&word| libc::WIFEXITED(word))?;
        let status = libc::WEXITSTATUS(status) as u8;
        // This call ends the process only in its last thread.
        let ends_alone = |thread: Tracee| call_of(thread) == Some(libc::SYS_exit);
        let is_leaving = |&other: &Pid| !is_alive(other) || ends_alone(Tracee(other));
        let is_last = || self.process.threads().is_ok_and(|all| all.iter().all(is_leaving));
        (self.wanted.statuses.contains(&status) && (!ends_alone(thread) || is_last())).then_some(Alarm::Exit { status })
    }
}

/// Whether it has started a program that did not get its privileges, since we trace it.
pub fn lacks_privileges(thread: Tracee, stop: Stop) -> bool {
    stop == Stop::Event(libc::PTRACE_EVENT_EXEC) && privileges::were_withheld(thread.0)
}

pub fn call_of(thread: Tracee) -> Option<i64> {
    Some(current_call(thread.0)?.number)
}
