//! What the kernel keeps for a process or a thread, and a clone does not get from it.
//!
//! A clone is never a subreaper, and all its threads are scheduled like the one that made it. The files that stand in
//! for its memfds are new, and so have no seals. None of this is read during the pause.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use super::copy_thread::CopyThread;
use super::descriptors::Originals;
use crate::Pid;
use crate::error::Result;
use crate::linux::process;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::Thread;
use crate::requests::reflect::inheritance::{Attributes, Scheduling};

/// Enough for the 8192 processors that a kernel can be built for.
const AFFINITY_WORDS: usize = 128;

impl Attributes {
    pub(crate) fn read(is_subreaper: bool, threads: &[Thread], files: &Originals) -> Self {
        // SAFETY: the call takes plain numbers.
        let seals = |file: &File| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
        let seals = files.iter().map(|(&number, file)| (number, seals(file)));
        // SAFETY: `sysconf` only reads.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u32;
        Self {
            is_subreaper,
            scheduling: threads.iter().filter_map(|it| Some((it.id, scheduling(it.id, online)?))).collect(),
            seals: seals.filter(|(_, seals)| ![-1, libc::F_SEAL_SEAL].contains(seals)).collect(),
        }
    }

    /// Schedules a new thread like the `old` one. Gives a warning if it may not have that priority.
    pub(crate) fn restore_scheduling(&self, new: &CopyThread, old: Pid) -> Result<Option<String>> {
        let Some((_, Scheduling { nice, affinity, timer_slack })) = self.scheduling.iter().find(|it| it.0 == old)
        else {
            return Ok(None);
        };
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
        Ok(outcome.err().map(|_| format!("a thread had the nice value {nice}, which the copy may not have")))
    }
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
