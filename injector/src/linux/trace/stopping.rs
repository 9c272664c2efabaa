//! Stopping one thread, so that the system call that it is in goes on as if nothing had happened.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::parking::{self, Parked, Position};
use super::seccomp::{self, Filters};
use super::time_out::{self, MarkClock, Sleep, TimeOut};
use super::{Stop, Tracee};
use crate::error::{Error, Result};
use crate::linux::capture::threads::parse_call;
use crate::linux::isa::{self, Registers, SystemCall};
use crate::linux::memory::Memory;
use crate::requests::capture::Place;
use crate::{Pid, ProcessAddress};

/// A thread in an interrupt stop or a group stop, where the kernel has yet to restart its system call.
pub struct Stopped {
    pub tracee: Tracee,
    pub registers: Registers,
    /// Its process is stopped by a signal, so it must not be let run.
    pub is_in_group_stop: bool,
    /// It was seen asleep in a call that `restart_syscall` may continue.
    pub(super) may_use_restart: bool,
    /// The call that it is on its way back from, which the stop may have cut short.
    pub finished_call: Option<SystemCall>,
    /// The stub that it was finishing that call in.
    pub(super) parked: Option<Parked>,
}

impl Stopped {
    /// A stopped thread about whose system call nothing is known.
    pub fn new(tracee: Tracee, registers: Registers) -> Self {
        Self { tracee, registers, is_in_group_stop: false, may_use_restart: false, finished_call: None, parked: None }
    }

    pub fn go_on_traced(&self, options: i32) -> Result<()> {
        self.tracee.set_options(options)?;
        if self.is_in_group_stop { self.tracee.listen() } else { self.tracee.resume(0) }
    }

    pub fn move_to(&mut self, address: ProcessAddress) -> Result<()> {
        self.registers.set_program_counter(address);
        self.tracee.set_registers(&self.registers)
    }

    /// The call that it will issue again when it goes on.
    pub fn interrupted_call(&self, memory: &Memory) -> Option<SystemCall> {
        self.registers.interrupted_call(|at| memory.word(at).ok().map(|word| (word as u32).to_ne_bytes()))
    }
}

/// A thread that has been asked to stop.
pub struct Stopping {
    pub(super) tracee: Tracee,
    /// Shows its call if it has no `sleep`, where the kernel would forget that call at the stop.
    view: Option<CallView>,
    /// The call that it was last seen in.
    call: Option<SystemCall>,
    sleep: Option<Sleep>,
    /// False only if it is known to have no seccomp filter. Finding out takes too long for the pause.
    may_have_filter: bool,
}

impl Stopping {
    pub(super) fn new(tracee: Tracee, sleep: Option<Sleep>) -> Self {
        let view = (isa::FORGETS_SYSTEM_CALLS && sleep.is_none()).then(|| CallView::of(tracee.0)).flatten();
        Self { tracee, view, call: None, sleep, may_have_filter: seccomp::has_filter(tracee.0) }
    }

    pub fn in_call(tracee: Tracee, call: Option<SystemCall>) -> Self {
        Self { tracee, view: None, call, sleep: None, may_have_filter: true }
    }

    pub(super) fn interrupt(&mut self) {
        let view = self.sleep.as_ref().map(|sleep| &sleep.view).or(self.view.as_ref());
        self.call = view.and_then(CallView::call).or(self.call);
        // If it has ended, waiting says so.
        _ = self.tracee.interrupt();
    }

    /// Deals with a stop. `None` means that the thread is on its way to another.
    pub fn advance(&self, stop: Stop) -> Result<Option<Stopped>> {
        let tracee = self.tracee;
        tracee.accept_exec(stop);
        let signal = match stop {
            Stop::Ended(_) => return Err(Error::gone()),
            Stop::Interrupt | Stop::Group => {
                let stopped = match parking::unpark(tracee)? {
                    Position::Outside => self.hide_interruption()?,
                    Position::Unparked(stopped) => *stopped,
                    Position::Leaving => {
                        tracee.resume(0)?;
                        std::thread::sleep(Duration::from_micros(200));
                        return tracee.interrupt().map(|()| None);
                    }
                };
                return Ok(Some(Stopped { is_in_group_stop: stop == Stop::Group, ..stopped }));
            }
            // A traced thread is woken even by a signal that it ignores.
            Stop::Signal(signal) => self.hide_interruption().map(|_| signal)?,
            Stop::SystemCall | Stop::Event(_) => 0,
        };
        tracee.interrupt()?;
        tracee.resume(signal).map(|()| None)
    }

    /// Some calls fail with `EINTR` after a mere stop. Others go on through `restart_syscall`, which a filter may
    /// forbid. Both kinds are made to start afresh.
    pub fn hide_interruption(&self) -> Result<Stopped> {
        let (tracee, mut registers) = (self.tracee, self.tracee.registers()?);
        let (place, restart) = (registers.program_counter().0, SystemCall::new(libc::SYS_restart_syscall, &[]));
        let is_forbidden =
            || self.may_have_filter && Filters::of(tracee, false).and_then(|it| it.check(&restart, place)).is_err();
        let is_restarted = registers.start_afresh(tracee, self.call.as_ref(), is_forbidden)?;

        let call = registers.interrupted_call(|at| tracee.peek(at).ok().map(|word| (word as u32).to_ne_bytes()));
        let sleep = self.sleep.as_ref().filter(|sleep| Some(sleep.call) == self.call && self.call == call);
        let starts_afresh = |call: &SystemCall| {
            is_restarted || call.number == isa::IO_PGETEVENTS || sleep.is_some_and(|sleep| sleep.is_on_terminal)
        };
        if let Some(call) = call.filter(starts_afresh) {
            let has_ended = self.keep_deadline(&mut registers, &call, sleep);
            tracee.set_registers(&registers)?;
            // The call's own mask is still in force, and would let in a signal that no longer ends the call.
            if has_ended || isa::FORGETS_SYSTEM_CALLS && is_restarted {
                tracee.set_signal_mask(tracee.signal_mask()?)?;
            }
        }
        Ok(Stopped {
            may_use_restart: !is_restarted && call == self.call && call.is_some_and(|call| call.goes_on_by_restart()),
            finished_call: registers.finished_call(tracee, self.call.as_ref()),
            ..Stopped::new(tracee, registers)
        })
    }

    /// [Marks](time_out) a call that is about to be issued afresh, or says that its time is up and ends it.
    fn keep_deadline(&self, registers: &mut Registers, call: &SystemCall, sleep: Option<&Sleep>) -> bool {
        let Some(limit) = TimeOut::of(self.tracee.0, call, &|at| self.tracee.peek(at).ok()) else { return false };
        let (clock, now) = (MarkClock::new(limit.length, isa::mark_count()), time_out::now());
        let mark = registers.mark().unwrap_or_else(|| clock.mark(sleep.and_then(Sleep::began).unwrap_or(now)));
        let is_over = clock.waited(mark, now) >= limit.length;
        match is_over {
            true => registers.end_call(limit.result.into()),
            false => registers.set_mark(self.tracee, mark),
        }
        is_over
    }

    /// For a thread that is sure to stop soon. An `exec` reported under its id has killed it.
    pub fn wait(&self) -> Result<Stopped> {
        loop {
            let stop = self.tracee.wait();
            if stop == Stop::Event(libc::PTRACE_EVENT_EXEC) {
                return Err(Error::gone());
            } else if let Some(stopped) = self.advance(stop)? {
                return Ok(stopped);
            }
        }
    }
}

/// The call that a thread sleeps in.
pub fn current_call(thread: Pid) -> Option<SystemCall> {
    CallView::of(thread)?.call()
}

/// A thread's `syscall` file.
pub struct CallView(File);

impl CallView {
    pub fn of(thread: Pid) -> Option<Self> {
        File::open(format!("/proc/{thread}/syscall")).ok().map(Self)
    }

    /// Where the thread is, and in which call if any. `None` if it is running.
    pub fn read(&self) -> Option<(Place, Option<SystemCall>)> {
        let mut bytes = [0; 256];
        let size = self.0.read_at(&mut bytes, 0).ok()?;
        let (place, call) = parse_call(str::from_utf8(&bytes[..size]).ok()?, None)?;
        Some((place, call.map(|(number, arguments)| SystemCall { number, arguments })))
    }

    pub fn call(&self) -> Option<SystemCall> {
        self.read()?.1
    }
}
