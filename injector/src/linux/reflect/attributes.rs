//! What the kernel keeps for a process or a thread, and a clone does not get from it.
//!
//! A clone is never a subreaper, has no timers or pending signals, and all its threads are scheduled like the one that
//! made it. The files that stand in for its memfds have no seals. Only timers and signals are read during the pause.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use super::copy_thread::CopyThread;
use super::descriptors::Originals;
use super::fork::{ANSWER, query};
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::process::{self, Process, inner_id};
use crate::linux::trace::{Borrowed, RemoteCalls, Tracee};
use crate::requests::reflect::state::{Timer, TimerKind};
use crate::requests::reflect::{Inheritance, Scheduling, State, Thread};

/// Enough for the 8192 processors that a kernel can be built for.
const AFFINITY_WORDS: usize = 128;
/// So many pending signals of each thread, and of the process, are copied. They count against a limit of its user's.
const MOST_PENDING: usize = 64;
/// The kernel numbers timers in turn, so a high id is reached only by making all before it.
const HIGHEST_TIMER: u64 = 1 << 16;

impl Inheritance {
    /// Notes something that the original has, and a copy cannot be given.
    pub fn add_lack(&mut self, what: &str) {
        let lacks = &mut self.supplement.lacks;
        lacks.extend((!lacks.iter().any(|other| other == what)).then(|| what.to_owned()));
    }

    /// Reads the signals that wait for each of a process's stopped threads, or for any of them.
    pub fn read_signals(&mut self, threads: &[Tracee]) {
        let mut found = [[0u8; size_of::<libc::siginfo_t>()]; MOST_PENDING + 1];
        for (thread, taker) in threads.iter().map(|it| (it, it.0)).chain(threads.first().map(|it| (it, 0))) {
            let request = libc::ptrace_peeksiginfo_args { off: 0, flags: (taker == 0).into(), nr: found.len() as i32 };
            let (request, place) = ((&raw const request).expose_provenance(), found.as_mut_ptr().expose_provenance());
            // SAFETY: the request reads its arguments, and writes no more signals than those allow.
            let count = unsafe { thread.request(libc::PTRACE_PEEKSIGINFO as _, request, place) }.unwrap_or(0) as usize;
            // These act even while they are blocked, and would disturb the making of the copy.
            let is_safe = |it: &&[u8; _]| ![libc::SIGKILL, libc::SIGSTOP, libc::SIGCONT].contains(&it[0].into());
            let signals = found[..count.min(MOST_PENDING)].iter().filter(is_safe);
            self.supplement.signals.extend(signals.map(|signal| (taker, signal.to_vec())));
            if count > MOST_PENDING {
                self.add_lack(&format!("pending signals after the first {MOST_PENDING}"));
            }
        }
    }

    /// Makes the signals pending that waited for the old thread `taker`, or for any if that is 0. A thread may forge
    /// the sender only of a signal to itself, so `ids` are those of `new`: its process's, and its own unless `taker` is 0.
    pub fn restore_signals(&self, new: &CopyThread, taker: Pid, ids: &[u64], warnings: &mut Vec<String>) -> Result<()> {
        let call = if taker == 0 { libc::SYS_rt_sigqueueinfo } else { libc::SYS_rt_tgsigqueueinfo };
        for (_, signal) in self.supplement.signals.iter().filter(|it| it.0 == taker) {
            let number = signal.first().copied().unwrap_or(0).into();
            let outcome = new.try_call(call, &[ids, &[number, new.put(signal)?]].concat())?;
            warnings.extend(outcome.err().map(|_| format!("the copy may not have the pending signal {number}")));
        }
        Ok(())
    }

    pub fn read_attributes(&mut self, state: &State, files: &Originals) {
        // SAFETY: the call takes plain numbers.
        let seals = |file: &File| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
        let seals = files.iter().map(|(&number, file)| (number, seals(file)));
        self.attributes.seals = seals.filter(|(_, seals)| ![-1, libc::F_SEAL_SEAL].contains(seals)).collect();
        // SAFETY: `sysconf` only reads.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u32;
        for &Thread { id, .. } in &state.threads {
            self.attributes.scheduling.extend(scheduling(id, online).map(|scheduling| (id, scheduling)));
            match policy(id) {
                ..=libc::SCHED_OTHER => {}
                low @ (libc::SCHED_BATCH | libc::SCHED_IDLE) => self.supplement.policies.push((id, low)),
                _ => self.add_lack("real-time scheduling, which could starve the original"),
            }
        }
        for descriptor in &state.descriptors {
            match &descriptor.target[..] {
                b"anon_inode:inotify" | b"anon_inode:[fanotify]" => self.add_lack("watches on files"),
                b"anon_inode:[io_uring]" => self.add_lack("io_urings"),
                _ => {}
            }
        }
    }

    /// Schedules a new thread like the `old` one, with a warning for what it may not have.
    pub fn restore_scheduling(&self, new: &CopyThread, old: Pid, warnings: &mut Vec<String>) -> Result<()> {
        let found = self.attributes.scheduling.iter().find(|it| it.0 == old);
        let Some((_, Scheduling { nice, affinity, timer_slack })) = found else { return Ok(()) };
        let mask = if affinity.is_empty() { &[u64::MAX; AFFINITY_WORDS][..] } else { affinity };
        // Another machine may have none of those processors.
        _ = new.try_call(libc::SYS_sched_setaffinity, &[0, size_of_val(mask) as u64, new.put_words(mask)?])?;
        if let Some(slack) = *timer_slack {
            _ = new.try_call(libc::SYS_prctl, &[libc::PR_SET_TIMERSLACK as u64, slack])?;
        }
        // In a user namespace it cannot raise its own priority. Our rights may, but only to an ordinary one.
        // SAFETY: the call takes plain numbers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, new.pid() as libc::id_t, 0.max(*nice)) };
        let outcome = new.try_call(libc::SYS_setpriority, &[libc::PRIO_PROCESS as u64, 0, *nice as u64])?;
        warnings.extend(outcome.err().map(|_| format!("the copy may not have a thread's nice value, {nice}")));
        if let Some(&(_, policy)) = self.supplement.policies.iter().find(|it| it.0 == old) {
            let outcome = new.try_call(libc::SYS_sched_setscheduler, &[0, policy as u64, new.put_words(&[0])?])?;
            warnings.extend(outcome.err().map(|_| "the copy may not have a thread's scheduling policy".to_owned()));
        }
        Ok(())
    }
}

/// Negative if the thread has ended.
pub fn policy(thread: Pid) -> i32 {
    // SAFETY: the call takes a plain number.
    unsafe { libc::syscall(libc::SYS_sched_getscheduler, thread) as i32 & !libc::SCHED_RESET_ON_FORK }
}

pub fn nice(thread: Pid) -> Option<i32> {
    // SAFETY: the call takes plain numbers.
    let inverted = Errno::result(unsafe { libc::syscall(libc::SYS_getpriority, libc::PRIO_PROCESS, thread) });
    Some(20 - inverted.ok()? as i32)
}

fn scheduling(thread: Pid, online: u32) -> Option<Scheduling> {
    let mut mask = [0u64; AFFINITY_WORDS];
    // SAFETY: the call writes no more than the size that it is given.
    let size = unsafe { libc::syscall(libc::SYS_sched_getaffinity, thread, size_of_val(&mask), mask.as_mut_ptr()) };
    let is_confined = mask.iter().map(|word| word.count_ones()).sum::<u32>() < online;
    let slack = process::text(thread, "timerslack_ns").unwrap_or_default();
    Some(Scheduling {
        nice: nice(thread)?,
        affinity: mask[..if is_confined { size.max(0) as usize / 8 } else { 0 }].to_vec(),
        timer_slack: slack.trim().parse().ok(),
    })
}

/// The timers that a process may have, not yet read.
pub fn list_timers(process: &Process) -> Vec<Timer> {
    let text = process::text(process.thread, "timers").unwrap_or_default();
    let posix = text.split("ID: ").collect::<Vec<_>>();
    // Each has two fields whose names end in "ID".
    let posix = posix.get(1..).unwrap_or_default().chunks_exact(2).filter_map(|parts| parse_timer(parts[0], parts[1]));
    (0..3).map(TimerKind::Interval).chain(posix).map(|kind| Timer { kind, setting: [0; 4] }).collect()
}

fn parse_timer(fields: &str, clock: &str) -> Option<TimerKind> {
    let [id, _, signal, _, notice, ..] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let ((signal, value), (manner, target)) = (signal.split_once('/')?, notice.split_once('/')?);
    let (notice, thread) = match (manner, target.strip_prefix("tid.")) {
        (_, Some(thread)) => (libc::SIGEV_THREAD_ID, inner_id(thread.parse().ok()?)?),
        ("none", _) => (libc::SIGEV_NONE, 0),
        _ => (libc::SIGEV_SIGNAL, 0),
    };
    let (id, clock, signal) = (id.parse().ok()?, clock.trim().parse().ok()?, signal.parse().ok()?);
    Some(TimerKind::Posix { id, clock, signal, value: u64::from_str_radix(value, 16).ok()?, notice, thread })
}

/// Reads their settings, and drops those that do not exist.
pub fn read_timers(timers: &mut Vec<Timer>, thread: &Borrowed) {
    timers.retain_mut(|timer| {
        let setting = match timer.kind {
            TimerKind::Interval(which) => {
                query(thread, libc::SYS_getitimer, &[which, ANSWER]).filter(|it| *it != [0; 4])
            }
            TimerKind::Posix { id, .. } => query(thread, libc::SYS_timer_gettime, &[id, ANSWER]),
        };
        setting.map(|setting| timer.setting = setting).is_some()
    });
    timers.sort_by_cached_key(|timer| if let TimerKind::Posix { id, .. } = timer.kind { id } else { 0 });
}

/// The thread that it signals must exist.
pub fn restore_timer(copy: &CopyThread, timer: &Timer) -> Result<u64> {
    match timer.kind {
        TimerKind::Interval(which) => copy.call(libc::SYS_setitimer, &[which, copy.put_words(&timer.setting)?]),
        TimerKind::Posix { id, clock, signal, value, notice, thread } => {
            create_timer(
                copy,
                id,
                clock,
                [value, u64::from(signal) | (notice as u64) << 32, thread as u64, 0, 0, 0, 0, 0],
            )?;
            copy.call(libc::SYS_timer_settime, &[id, 0, copy.put_words(&timer.setting)?])
        }
    }
}

fn create_timer(copy: &CopyThread, id: u64, clock: i32, event: [u64; 8]) -> Result<()> {
    let (event, place) = (copy.put_words(&event)?, copy.put_words(&[0])?);
    loop {
        copy.call(libc::SYS_timer_create, &[clock as u64, event, place])?;
        match copy.words(place)? {
            [new] if new == id => return Ok(()),
            [new] if new < id && id <= HIGHEST_TIMER => copy.call(libc::SYS_timer_delete, &[new])?,
            _ => return Err(failure!(Other, "its timer {id} cannot be given the same id")),
        };
    }
}
