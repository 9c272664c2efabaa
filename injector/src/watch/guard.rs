//! The thread that traces a watched process.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::bell::{Bell, Rope};
use super::{Alarm, Wanted};
use crate::error::{Error, ErrorKind, Result};
use crate::family::privileges;
use crate::process::{Pid, Process, Stat, Status};
use crate::signals;
use crate::trace::{
    Holder, Stop, Stopped, Stopping, Threads, Tracee, patiently, permission, reaping, shown_call, transfer,
};

/// How long the other threads of a dying process are given to stop.
const LONGEST_STOP: Duration = Duration::from_secs(2);

/// The signals that do not end a process by default.
const HARMLESS: [i32; 8] = [
    libc::SIGCHLD,
    libc::SIGCONT,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGSTOP,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

pub struct Guard {
    process: Process,
    wanted: Wanted,
    bell: Bell,
}

impl Guard {
    /// Traces all threads, and lets those run that are `held`.
    pub fn begin(held: &mut Threads, wanted: Wanted) -> Result<(Self, Rope)> {
        signals::block_all();
        let (process, (bell, rope)) = (held.process, Bell::hang()?);
        let exits = if wanted.statuses.is_empty() { 0 } else { libc::PTRACE_O_TRACEEXIT };
        let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC | exits;
        let mut seen = HashSet::new();
        for Stopped { tracee, is_in_group_stop, .. } in held.stopped.drain(..) {
            seen.insert(tracee.0);
            _ = tracee
                .set_options(options)
                .and_then(|()| if is_in_group_stop { tracee.listen() } else { tracee.resume(0) });
        }
        // The threads that a seized one starts are traced by the kernel.
        let is_ours = |thread| {
            Status::of(thread).ok().and_then(|it| it.number("TracerPid")) == Some(nix::unistd::gettid().as_raw().into())
        };
        loop {
            let mut new = process.threads()?;
            new.retain(|&thread| seen.insert(thread));
            if new.is_empty() {
                return Ok((Self { process, wanted, bell }, rope));
            }
            let refuses =
                |&&thread: &&Pid| Tracee(thread).seize(options).is_err() && !is_ours(thread) && is_alive(thread);
            if let Some(&thread) = reaping(&new, || new.iter().find(refuses)) {
                return Err(permission::refusal(thread));
            }
        }
    }

    /// Returns when the bell rings, the process ends, or an alarm has been dealt with.
    pub fn stand(self, alarms: &Sender<Result<(Alarm, Holder)>>) {
        while let Ok(found) = Tracee::any(true) {
            let Some((thread, stop)) = found else { continue };
            // A thread that cannot be dealt with has been killed, and its end is reported next.
            _ = match stop {
                Stop::Ended(_) if [self.bell.0, self.process.id.pid].contains(&thread.0) => return,
                Stop::Ended(_) if Process::find(self.process.id).is_err() => return,
                Stop::Ended(_) => Ok(()),
                Stop::Signal(signal) => match self.crash(thread, signal) {
                    Some(alarm) => return self.hold(alarm, thread, self.stop_all(), alarms),
                    None => self.pass_on(thread, signal),
                },
                Stop::Event(libc::PTRACE_EVENT_EXIT) => match self.exit(thread) {
                    Some((alarm, caller, all)) => return self.hold(alarm, caller, all, alarms),
                    None => thread.resume(0),
                },
                Stop::Event(libc::PTRACE_EVENT_EXEC) if privileges::were_withheld(thread.0) => {
                    let cause = match privileges::start_again(thread) {
                        Ok(()) => "it has started a program that needs privileges, and was let go to get them",
                        Err(_) => "its new program cannot be read or started again, and runs without any privileges",
                    };
                    _ = alarms.send(Err(Error::new(ErrorKind::Denied, format!("{cause}; run regraft as root"))));
                    _ = thread.detach(0);
                    return;
                }
                // `clone` can make processes too.
                _ if !self.has(thread) => thread.detach(0),
                Stop::Group => thread.listen(),
                Stop::Interrupt | Stop::Event(_) | Stop::SystemCall => thread.resume(0),
            }
            .or_else(|_| thread.resume(if let Stop::Signal(signal) = stop { signal } else { 0 }));
        }
    }

    /// A traced thread is woken even by a signal that it ignores, which must not end its call.
    fn pass_on(&self, thread: Tracee, signal: i32) -> Result<()> {
        let stopping = Stopping::in_call(thread, None);
        if !transfer::may_be_unfinished(&stopping.hide_interruption()?) || thread.has_signal_that_matters() {
            return thread.resume(signal);
        }
        thread.interrupt()?;
        thread.resume(signal)?;
        // Any other stop stays for the next round.
        if patiently(LONGEST_STOP, || thread.poll()) != Some(Stop::Interrupt) {
            return Ok(());
        }
        let mut stopped = stopping.wait()?;
        _ = transfer::leave_to_finish(&mut stopped, &self.process, false);
        if stopped.is_in_group_stop { thread.listen() } else { thread.resume(0) }
    }

    fn has(&self, thread: Tracee) -> bool {
        Path::new(&format!("/proc/{}/task/{}", self.process.id.pid, thread.0)).exists()
    }

    /// By now the kernel has taken the handler away from a fault that cannot be handled.
    fn crash(&self, thread: Tracee, signal: i32) -> Option<Alarm> {
        let status = (self.wanted.crashes && !HARMLESS.contains(&signal)).then(|| Status::of(thread.0).ok())??;
        if (status.bits("SigCgt") | status.bits("SigIgn")) >> (signal - 1) & 1 != 0 {
            return None;
        }
        let information = thread.signal_information().ok()?;
        let is_ctrl_c = signal == libc::SIGINT && information.si_code == libc::SI_KERNEL;
        // The first process of a container dies only of its own faults.
        let is_first = status.text("NStgid").is_some_and(|ids| ids.split_whitespace().next_back() == Some("1"));
        if is_ctrl_c || (is_first && information.si_code <= 0) {
            return None;
        }
        // SAFETY: the structure has that size, and the kernel has filled all of it.
        let information: [u8; 128] = unsafe { std::mem::transmute(information) };
        Some(Alarm::Crash { thread: thread.0, signal, information: information.into() })
    }

    /// When one thread exits the whole process, all come to this stop in any order. They also do for an `exec`.
    fn exit(&self, thread: Tracee) -> Option<(Alarm, Tracee, Vec<Tracee>)> {
        let call = |thread: Tracee| Some(shown_call(&File::open(format!("/proc/{}/syscall", thread.0)).ok()?)?.number);
        let status = thread.event_message().ok().map(|word| word as i32).filter(|&word| libc::WIFEXITED(word))?;
        let status = libc::WEXITSTATUS(status) as u8;
        if !self.wanted.statuses.contains(&status) || call(thread) == Some(libc::SYS_exit) {
            return None;
        }
        let all = self.await_stops();
        let caller = all.iter().copied().find(|&thread| call(thread) == Some(libc::SYS_exit_group))?;
        Some((Alarm::Exit { status }, caller, all))
    }

    fn stop_all(&self) -> Vec<Tracee> {
        let threads = self.process.threads().unwrap_or_default().into_iter().map(Tracee);
        threads.filter(|thread| thread.poll().is_none()).for_each(|thread| _ = thread.interrupt());
        self.await_stops()
    }

    /// Gives the threads that are in a stop of any kind. One that was about to take a signal still is.
    fn await_stops(&self) -> Vec<Tracee> {
        let threads = || self.process.threads().unwrap_or_default().into_iter().map(Tracee);
        patiently(LONGEST_STOP, || {
            threads().all(|thread| thread.poll().is_some() || !is_alive(thread.0)).then_some(())
        });
        threads().filter(|thread| thread.poll().is_some_and(|stop| !matches!(stop, Stop::Ended(_)))).collect()
    }

    fn hold(&self, alarm: Alarm, culprit: Tracee, mut all: Vec<Tracee>, alarms: &Sender<Result<(Alarm, Holder)>>) {
        // A request borrows the first thread, and that takes its signal from it.
        all.sort_by_key(|&thread| thread == culprit);
        let mut threads = Threads::none(Process { thread: culprit.0, ..self.process });
        for &tracee in &all {
            _ = tracee.set_options(0);
            threads.stopped.extend(tracee.registers().map(|registers| Stopped::new(tracee, registers)));
        }
        let (holder, jobs) = Holder::new();
        let sent = alarms.send(Ok((alarm.clone(), holder)));
        if sent.is_ok() {
            jobs.serve(&mut threads);
        }
        self.release(&alarm, threads);
        // Dropping a holder that nobody took waits for this.
        drop(jobs);
    }

    fn release(&self, alarm: &Alarm, mut threads: Threads) {
        for Stopped { tracee, .. } in threads.stopped.drain(..).rev() {
            let signal = match (tracee.poll(), alarm) {
                (Some(Stop::Signal(signal)), _) => signal,
                (_, &Alarm::Crash { thread, signal, .. }) if thread == tracee.0 => {
                    // SAFETY: the call takes plain numbers. The thread is stopped, so its id is still its own.
                    unsafe { libc::syscall(libc::SYS_tgkill, self.process.id.pid, thread, signal) };
                    0
                }
                _ => 0,
            };
            _ = tracee.detach(signal);
        }
    }
}

fn is_alive(thread: Pid) -> bool {
    Stat::of(thread).is_ok_and(|stat| !stat.has_ended())
}
